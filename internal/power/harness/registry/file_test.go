package registry_test

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/host-authority/host-authority/internal/core/settings"
	"github.com/host-authority/host-authority/internal/dev/coretest"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/sample"
	"github.com/host-authority/host-authority/internal/power/harness/registry"
)

type host struct {
	*settings.Settings
	*sample.Harness
	t         *testing.T
	root      string
	workspace string
}

func newHost(t *testing.T) *host {
	h := &host{Settings: coretest.Settings(t), t: t}
	h.root, h.workspace = filepath.Dir(h.DataDir), filepath.Join(h.DataDir, "workspaces", "family")
	h.Harness = must(sample.Install(filepath.Join(h.root, "tools")))
	h.HarnessRegistry = h.Registry
	expect.OK(h.t, os.MkdirAll(h.workspace, 0o700))
	expect.OK(h.t, os.MkdirAll(h.IPCDir, 0o700))
	return h
}

func (h *host) link(target, dir, name string) string {
	expect.OK(h.t, os.Symlink(target, filepath.Join(dir, name)))
	return filepath.Join(dir, name)
}

func TestUnsafeOrMissingPlacesAreRefused(t *testing.T) {
	const writable = "which agents can write"
	for name, test := range map[string]struct {
		arrange func(*host)
		cause   string
	}{
		"relative registry": {func(h *host) { h.HarnessRegistry = "registry.json" }, "absolute"},
		"missing registry":  {func(h *host) { h.HarnessRegistry += ".gone" }, "no such file"},
		"registry in a workspace": {func(h *host) {
			h.HarnessRegistry = filepath.Join(h.workspace, "r.json")
			expect.OK(h.t, os.Rename(h.Registry, h.HarnessRegistry))
		}, writable},
		"registry by way of the IPC root":             {func(h *host) { h.HarnessRegistry = h.link(h.link(h.Registry, h.IPCDir, "hop"), h.root, "r.json") }, writable},
		"program in a workspace":                      {func(h *host) { h.Entry.Command = must(sample.Install(h.workspace)).Entry.Command }, writable},
		"program by way of a workspace":               {func(h *host) { h.Entry.Command = h.link(h.Venv, h.workspace, "venv") + "/bin/cli-anything-notes" }, writable},
		"program where the sandbox has the workspace": {func(h *host) { h.Entry.Command = "/workspace/harness/tool" }, writable},
		"interpreter in a workspace": {func(h *host) {
			expect.OK(h.t, os.WriteFile(h.Entry.Command, []byte("#!"+h.link("/bin/sh", h.workspace, "sh")+"\n"), 0o700))
		}, writable},
		"files in a workspace":     {func(h *host) { h.Entry.Files = h.workspace }, writable},
		"read path in a workspace": {func(h *host) { h.Entry.ReadPaths = []string{h.workspace} }, writable},
		"read path over the data":  {func(h *host) { h.Entry.ReadPaths = []string{h.DataDir} }, "overlaps"},
		"read path is home": {func(h *host) {
			h.Entry.ReadPaths = []string{h.t.TempDir()}
			h.t.Setenv("HOME", h.Entry.ReadPaths[0])
		}, "home directory"},
		"program among secrets": {func(h *host) {
			h.t.Setenv("HOME", h.root)
			h.Entry.Command = must(sample.Install(filepath.Join(h.root, ".config"))).Entry.Command
		}, "no sandbox may see"},
		"read path among devices": {func(h *host) { h.Entry.ReadPaths = []string{"/dev"} }, "a device"},
		"missing program":         {func(h *host) { h.Entry.Command += ".gone" }, "no such file"},
		"program is no such":      {func(h *host) { h.Entry.Command = h.Script }, "not an executable"},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHost(t)
			must(registry.At(h.Settings, nil).Find(sample.Name))
			test.arrange(h)
			expect.OK(h.t, h.WriteRegistry())
			if _, err := registry.At(h.Settings, nil).Find(sample.Name); err == nil || !strings.Contains(err.Error(), test.cause) {
				t.Errorf("got %v, want %q", err, test.cause)
			}
		})
	}
	h := newHost(t)
	expect.OK(h.t, os.Chmod(h.Registry, 0o666))
	if _, err := registry.At(h.Settings, nil).Load(); err == nil || !strings.Contains(err.Error(), "chmod o-w") {
		t.Errorf("a registry that anyone may write: %v", err)
	}
	if _, err := registry.At(&settings.Settings{}, nil).Load(); !errors.Is(err, registry.ErrOff) {
		t.Errorf("with no path: %v", err)
	}
}

func TestAWheelThatAgentsCanWriteIsLeftOut(t *testing.T) {
	h := newHost(t)
	h.Entry.Wheel = filepath.Join(h.workspace, "a.whl")
	expect.OK(t, h.WriteRegistry())
	file := registry.At(h.Settings, nil)
	listing := must(file.Find(sample.Name))
	expect.Equal(t, listing.Entry.Wheel, "")
	expect.Says(t, fmt.Sprint(listing.Unusable), "agents can write")
	expect.Says(t, fmt.Sprint(file.Add(&h.Entry, true)), "agents can write")
}

func TestEditAppliesAtOnce(t *testing.T) {
	h := newHost(t)
	file := registry.At(h.Settings, nil)
	must(file.Find(sample.Name))
	expect.OK(h.t, os.WriteFile(h.Registry, []byte("{"), 0o600))
	if _, err := file.Find(sample.Name); err == nil {
		t.Error("a broken file still has the harness")
	}
	h.Entry.Version = "2"
	expect.OK(h.t, h.WriteRegistry())
	if got := must(file.Find(sample.Name)).Entry.Version; got != "2" {
		t.Errorf("version %s", got)
	}
}

func TestEachNewFileIsReportedBeforeItIsUsed(t *testing.T) {
	h := newHost(t)
	var seen []string
	var failure error
	file := registry.At(h.Settings, func(digest string) error {
		seen = append(seen, digest)
		return failure
	})
	digest := func() string { return fmt.Sprintf("%x", sha256.Sum256(must(os.ReadFile(h.Registry)))) }
	sound := digest()
	if found, loaded := must(file.Find(sample.Name)), must(file.Load())[0]; found.FileDigest != sound || loaded.FileDigest != sound {
		t.Errorf("got %s and %s, want %s", found.FileDigest, loaded.FileDigest, sound)
	}
	expect.OK(t, os.WriteFile(h.Registry, []byte("{"), 0o600))
	broken := digest()
	if _, err := file.Load(); err == nil {
		t.Error("a broken file was loaded")
	}
	expect.OK(t, h.WriteRegistry())
	failure = errors.New("the log is full")
	if _, err := file.Find(sample.Name); !errors.Is(err, failure) {
		t.Errorf("an unreported file gave %v", err)
	}
	failure = nil
	must(file.Find(sample.Name))
	if want := []string{sound, broken, sound, sound}; !slices.Equal(seen, want) {
		t.Errorf("got %q, want %q", seen, want)
	}
}

func TestRequestOutlastsAnEdit(t *testing.T) {
	h := newHost(t)
	file := registry.At(h.Settings, nil)
	saved := must(os.ReadFile(h.Registry))
	for range 300 {
		expect.OK(t, os.WriteFile(h.Registry+".new", saved, 0o600))
		renamed := make(chan error, 1)
		go func() { renamed <- os.Rename(h.Registry+".new", h.Registry) }()
		for range 2 {
			must(file.Find(sample.Name))
		}
		expect.OK(t, <-renamed)
	}
}

func TestProtectedHasEveryWayToTheProgram(t *testing.T) {
	h := newHost(t)
	h.Entry.Command = h.link(h.Entry.Command, h.root, "linked")
	h.Entry.ReadPaths = []string{filepath.Join(h.root, "not", "yet")}
	expect.OK(h.t, h.WriteRegistry())
	h.HarnessRegistry = h.link(h.Registry, h.root, "r.json")
	protected := registry.Protected(h.Settings)
	for _, path := range []string{h.Entry.Command, h.Venv, h.Entry.Wheel, h.Entry.ReadPaths[0], h.Registry + ".usage"} {
		if !slices.Contains(protected, path) {
			t.Errorf("%s is not in %q", path, protected)
		}
	}
}

func TestSplitKeepsGroupsTogether(t *testing.T) {
	whole := &registry.Entry{Name: "a"}
	for i := range 70 {
		whole.Subcommands = append(whole.Subcommands, fmt.Sprintf("group%d leaf%d", i/10, i))
	}
	var got []string
	for _, part := range registry.Split(whole) {
		got = append(got, fmt.Sprint(part.Name, " of ", part.Harness(), ": ", len(part.Subcommands)))
	}
	expect.Equal(t, got, []string{"a of a: 30", "a-2 of a: 30", "a-3 of a: 10"})
}

func TestAddKeepsWhatTheOwnerWrote(t *testing.T) {
	h := newHost(t)
	file := registry.At(h.Settings, nil)
	expect.OK(h.t, os.WriteFile(h.Registry, []byte("\uFEFF"+`{"note": "mine", "version": 1, "harnesses": [{"name": "half-done", "name": "\ud83c"}]}`), 0o600))
	var adding sync.WaitGroup
	for i := range 8 {
		adding.Go(func() {
			entry := h.Entry
			entry.Name = fmt.Sprint("a", i)
			if err := registry.At(h.Settings, nil).Add(&entry, false); err != nil {
				t.Error(err)
			}
		})
	}
	adding.Wait()
	expect.OK(h.t, file.Add(&h.Entry, false))
	saved := string(must(os.ReadFile(h.Registry)))
	if len(must(file.Load())) != 10 || !strings.Contains(saved, `"note": "mine"`) || !strings.Contains(saved, "half-done") || !strings.Contains(saved, `"\ud83c"`) {
		t.Errorf("wrote %s", saved)
	}

	h.Entry.Version = "2"
	bad := h.Entry
	bad.Subcommands = []string{"a;b"}
	if file.Add(&h.Entry, false) == nil || file.Add(&bad, true) == nil || string(must(os.ReadFile(h.Registry))) != saved {
		t.Error("a repeated name or a bad entry was written")
	}
	expect.OK(h.t, file.Add(&h.Entry, true))
	if got := must(file.Find(sample.Name)).Entry.Version; got != "2" {
		t.Errorf("version %s", got)
	}

	expect.OK(h.t, os.WriteFile(h.Registry, []byte("{broken"), 0o600))
	if file.Add(&h.Entry, true) == nil || string(must(os.ReadFile(h.Registry))) != "{broken" {
		t.Error("a broken registry was overwritten")
	}
}
