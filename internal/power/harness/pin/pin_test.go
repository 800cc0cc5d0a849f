package pin_test

import (
	"archive/zip"
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/sample"
	"github.com/host-authority/host-authority/internal/power/harness/pin"
	"github.com/host-authority/host-authority/internal/power/harness/program"
	"github.com/host-authority/host-authority/internal/power/harness/registry"
)

func write(path, contents string) error {
	return errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(contents), 0o700))
}

func pack(members ...string) []byte {
	var wheel bytes.Buffer
	archive := zip.NewWriter(&wheel)
	for i := 0; i < len(members); i += 2 {
		expect.Must(expect.Must(archive.Create(members[i])).Write([]byte(members[i+1])))
	}
	expect.Must(0, archive.Close())
	return wheel.Bytes()
}

func verify(entry *registry.Entry) error {
	return pin.Verify(entry, expect.Must(program.Locate(entry.Command, nil)))
}

func TestFillTakesThePinFromTheWheel(t *testing.T) {
	h := expect.Must(sample.Install(t.TempDir()))
	entry := h.Entry
	entry.Name, entry.Package, entry.Version, entry.SHA256 = "", "", "", ""
	expect.Must(0, pin.Fill(&entry))
	h.Entry.InstalledSHA256 = entry.InstalledSHA256
	if diff := cmp.Diff(h.Entry, entry); diff != "" || len(entry.InstalledSHA256) != 64 || verify(&entry) != nil {
		t.Error(diff, entry.InstalledSHA256, verify(&entry))
	}
	expect.OK(t, write(h.Script, "other"))
	if err := pin.Fill(&entry); err == nil {
		t.Error("an altered installation was pinned")
	}
}

func TestFillRefusesAnInstallationForTheUser(t *testing.T) {
	h := expect.Must(sample.Install(t.TempDir()))
	t.Setenv("HOME", h.Venv)
	expect.OK(t, os.Remove(h.Venv+"/pyvenv.cfg"))
	if err := pin.Fill(&h.Entry); err == nil || !strings.Contains(err.Error(), "installed for the user") {
		t.Errorf("got %v", err)
	}
}

func TestVerifyNamesWhatDiffers(t *testing.T) {
	beside := func(h *sample.Harness, name string) string { return filepath.Join(filepath.Dir(h.Script), name) }
	for cause, change := range map[string]func(*sample.Harness) error{
		"not the pinned":           func(h *sample.Harness) error { return write(h.Entry.Wheel, string(pack(metadata...))) },
		"is not a wheel":           func(h *sample.Harness) error { return write(h.Entry.Wheel, "text") },
		"no such file":             func(h *sample.Harness) error { return os.Remove(h.Entry.Wheel) },
		"notes.sh differs":         func(h *sample.Harness) error { return write(h.Script, "other") },
		"notes.sh is missing":      func(h *sample.Harness) error { return os.Remove(h.Script) },
		"x.so is not in":           func(h *sample.Harness) error { return write(beside(h, "x.so"), "") },
		"the installer wrote":      func(h *sample.Harness) error { return write(h.Entry.Command, "#!/bin/sh\n") },
		"since it was added":       func(h *sample.Harness) error { return write(beside(h, "__pycache__/x.pyc"), "") },
		"is not installed":         func(h *sample.Harness) error { return os.RemoveAll(h.Venv + "/lib") },
		"not cli-anything-notes 2": func(h *sample.Harness) error { h.Entry.Version = "2"; return nil },
		"names no wheel":           func(h *sample.Harness) error { h.Entry.Wheel = ""; return nil },
		"not a command of this package": func(h *sample.Harness) error {
			h.Entry.Command += "-other"
			return write(h.Entry.Command, "")
		},
	} {
		h := expect.Must(sample.Install(t.TempDir()))
		expect.OK(t, pin.Fill(&h.Entry))
		expect.OK(t, change(h))
		if err := verify(&h.Entry); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want %q", err, cause)
		}
	}
}

var metadata = []string{"a_b-1.dist-info/METADATA", "Metadata-Version: 2.1\r\nName: A_b\r\nVersion: 1\r\nLicense: two\nlines\n\nText"}

func TestScriptsAndDataAreFoundWhereInstallersPutThem(t *testing.T) {
	root := t.TempDir()
	entry := &registry.Entry{Wheel: root + "/a.whl", Command: root + "/bin/tool"}
	for path, contents := range map[string]string{
		entry.Wheel: string(pack(append(metadata,
			"a_b-1.data/scripts/tool", "#!python\nbody", "a_b-1.data/data/share/x", "x", "a_b-1.data/platlib/y.so", "y", "a_b-1.dist-info/RECORD", "")...)),
		entry.Command: "#!/bin/sh\nbody", root + "/share/x": "x",
		root + "/lib/python3/site-packages/y.so": "y", root + "/lib/python3/site-packages/" + metadata[0]: metadata[1],
	} {
		expect.OK(t, write(path, contents))
	}
	if err := pin.Fill(entry); err != nil || entry.Name != "a-b" {
		t.Fatalf("got %q, %v", entry.Name, err)
	}
	expect.OK(t, write(entry.Command, "#!/bin/sh\nother"))
	if verify(entry) == nil {
		t.Error("an altered script verified")
	}
}

func FuzzWheel(f *testing.F) {
	h := expect.Must(sample.Install(f.TempDir()))
	f.Add(expect.Must(os.ReadFile(h.Entry.Wheel)))
	f.Add(pack(metadata...))
	f.Add(pack(append(metadata, "../outside", "")...))
	f.Add(pack(append(metadata, "c-2.dist-info/METADATA", "Name: c\nVersion: 2")...))
	f.Fuzz(func(t *testing.T, wheel []byte) {
		entry := registry.Entry{Wheel: filepath.Join(t.TempDir(), "a.whl"), Command: h.Entry.Command}
		expect.OK(t, write(entry.Wheel, string(wheel)))
		if err := pin.Fill(&entry); err == nil && (entry.Package != h.Entry.Package || verify(&entry) != nil) {
			t.Fatalf("pinned %+v", entry)
		}
	})
}
