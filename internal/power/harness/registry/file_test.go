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
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/sample"
	"github.com/host-authority/host-authority/internal/power/harness/registry"
)

func TestUnsafeOrMissingPlacesAreRefused(t *testing.T) {
	const writable = "which agents can write"
	for name, test := range map[string]struct {
		arrange func(*rig)
		cause   string
	}{
		"relative registry": {func(r *rig) { r.HarnessRegistry = "registry.json" }, "absolute"},
		"missing registry":  {func(r *rig) { r.HarnessRegistry += ".gone" }, "no such file"},
		"registry in a workspace": {func(r *rig) {
			r.HarnessRegistry = filepath.Join(r.workspace, "r.json")
			expect.OK(r.t, os.Rename(r.Registry, r.HarnessRegistry))
		}, writable},
		"registry by way of the IPC root": {func(r *rig) {
			r.HarnessRegistry = expect.Symlink(r.t, filepath.Join(r.root, "r.json"), expect.Symlink(r.t, filepath.Join(r.IPCDir, "hop"), r.Registry))
		}, writable},
		"program in a workspace": {func(r *rig) { r.Entry.Command = expect.Must(sample.Install(r.workspace)).Entry.Command }, writable},
		"program by way of a workspace": {func(r *rig) {
			r.Entry.Command = expect.Symlink(r.t, filepath.Join(r.workspace, "venv"), r.Venv) + "/bin/cli-anything-notes"
		}, writable},
		"program where the sandbox has the workspace": {func(r *rig) { r.Entry.Command = "/workspace/harness/tool" }, writable},
		"interpreter in a workspace": {func(r *rig) {
			expect.OK(r.t, os.WriteFile(r.Entry.Command, []byte("#!"+expect.Symlink(r.t, filepath.Join(r.workspace, "sh"), "/bin/sh")+"\n"), 0o700))
		}, writable},
		"files in a workspace":     {func(r *rig) { r.Entry.Files = r.workspace }, writable},
		"read path in a workspace": {func(r *rig) { r.Entry.ReadPaths = []string{r.workspace} }, writable},
		"read path over the data":  {func(r *rig) { r.Entry.ReadPaths = []string{r.DataDir} }, "overlaps"},
		"read path is home": {func(r *rig) {
			r.Entry.ReadPaths = []string{r.t.TempDir()}
			r.t.Setenv("HOME", r.Entry.ReadPaths[0])
		}, "home directory"},
		"program among secrets": {func(r *rig) {
			r.t.Setenv("HOME", r.root)
			r.Entry.Command = expect.Must(sample.Install(filepath.Join(r.root, ".config"))).Entry.Command
		}, "no sandbox may see"},
		"read path among devices": {func(r *rig) { r.Entry.ReadPaths = []string{"/dev"} }, "a device"},
		"missing program":         {func(r *rig) { r.Entry.Command += ".gone" }, "no such file"},
		"program is no such":      {func(r *rig) { r.Entry.Command = r.Script }, "not an executable"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			expect.Must(registry.At(r.Settings, nil).Find(sample.Name))
			test.arrange(r)
			expect.OK(r.t, r.WriteRegistry())
			if _, err := registry.At(r.Settings, nil).Find(sample.Name); err == nil || !strings.Contains(err.Error(), test.cause) {
				t.Errorf("got %v, want %q", err, test.cause)
			}
		})
	}
	r := newRig(t)
	expect.OK(r.t, os.Chmod(r.Registry, 0o666))
	if _, err := registry.At(r.Settings, nil).Load(); err == nil || !strings.Contains(err.Error(), "chmod o-w") {
		t.Errorf("a registry that anyone may write: %v", err)
	}
	if _, err := registry.At(&settings.Settings{}, nil).Load(); !errors.Is(err, registry.ErrOff) {
		t.Errorf("with no path: %v", err)
	}
}

func TestAWheelThatAgentsCanWriteIsLeftOut(t *testing.T) {
	r := newRig(t)
	r.Entry.Wheel = filepath.Join(r.workspace, "a.whl")
	expect.OK(t, r.WriteRegistry())
	file := registry.At(r.Settings, nil)
	listing := expect.Must(file.Find(sample.Name))
	expect.Equal(t, listing.Entry.Wheel, "")
	expect.Says(t, fmt.Sprint(listing.Unusable), "agents can write")
	expect.Says(t, fmt.Sprint(file.Add(&r.Entry, true)), "agents can write")
}

func TestEditAppliesAtOnce(t *testing.T) {
	r := newRig(t)
	file := registry.At(r.Settings, nil)
	expect.Must(file.Find(sample.Name))
	expect.OK(r.t, os.WriteFile(r.Registry, []byte("{"), 0o600))
	if _, err := file.Find(sample.Name); err == nil {
		t.Error("a broken file still has the harness")
	}
	r.Entry.Version = "2"
	expect.OK(r.t, r.WriteRegistry())
	if got := expect.Must(file.Find(sample.Name)).Entry.Version; got != "2" {
		t.Errorf("version %s", got)
	}
}

func TestEachNewFileIsReportedBeforeItIsUsed(t *testing.T) {
	r := newRig(t)
	var seen []string
	var failure error
	file := registry.At(r.Settings, func(digest string) error {
		seen = append(seen, digest)
		return failure
	})
	digest := func() string { return fmt.Sprintf("%x", sha256.Sum256(expect.Must(os.ReadFile(r.Registry)))) }
	sound := digest()
	if found, loaded := expect.Must(file.Find(sample.Name)), expect.Must(file.Load())[0]; found.FileDigest != sound || loaded.FileDigest != sound {
		t.Errorf("got %s and %s, want %s", found.FileDigest, loaded.FileDigest, sound)
	}
	expect.OK(t, os.WriteFile(r.Registry, []byte("{"), 0o600))
	broken := digest()
	if _, err := file.Load(); err == nil {
		t.Error("a broken file was loaded")
	}
	expect.OK(t, r.WriteRegistry())
	failure = errors.New("the log is full")
	if _, err := file.Find(sample.Name); !errors.Is(err, failure) {
		t.Errorf("an unreported file gave %v", err)
	}
	failure = nil
	expect.Must(file.Find(sample.Name))
	if want := []string{sound, broken, sound, sound}; !slices.Equal(seen, want) {
		t.Errorf("got %q, want %q", seen, want)
	}
}

func TestRequestOutlastsAnEdit(t *testing.T) {
	r := newRig(t)
	file := registry.At(r.Settings, nil)
	saved := expect.Must(os.ReadFile(r.Registry))
	for range 300 {
		expect.OK(t, os.WriteFile(r.Registry+".new", saved, 0o600))
		renamed := make(chan error, 1)
		go func() { renamed <- os.Rename(r.Registry+".new", r.Registry) }()
		for range 2 {
			expect.Must(file.Find(sample.Name))
		}
		expect.OK(t, <-renamed)
	}
}

func TestProtectedHasEveryWayToTheProgram(t *testing.T) {
	r := newRig(t)
	r.Entry.Command = expect.Symlink(r.t, filepath.Join(r.root, "linked"), r.Entry.Command)
	r.Entry.ReadPaths = []string{filepath.Join(r.root, "not", "yet")}
	expect.OK(r.t, r.WriteRegistry())
	r.HarnessRegistry = expect.Symlink(r.t, filepath.Join(r.root, "r.json"), r.Registry)
	protected := registry.Protected(r.Settings)
	for _, path := range []string{r.Entry.Command, r.Venv, r.Entry.Wheel, r.Entry.ReadPaths[0], r.Registry + ".usage"} {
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
	r := newRig(t)
	file := registry.At(r.Settings, nil)
	expect.OK(r.t, os.WriteFile(r.Registry, []byte("\uFEFF"+`{"note": "mine", "version": 1, "harnesses": [{"name": "half-done", "name": "\ud83c"}]}`), 0o600))
	var adding sync.WaitGroup
	for i := range 8 {
		adding.Go(func() {
			entry := r.Entry
			entry.Name = fmt.Sprint("a", i)
			if err := registry.At(r.Settings, nil).Add(&entry, false); err != nil {
				t.Error(err)
			}
		})
	}
	adding.Wait()
	expect.OK(r.t, file.Add(&r.Entry, false))
	saved := string(expect.Must(os.ReadFile(r.Registry)))
	if len(expect.Must(file.Load())) != 10 || !strings.Contains(saved, `"note": "mine"`) || !strings.Contains(saved, "half-done") || !strings.Contains(saved, `"\ud83c"`) {
		t.Errorf("wrote %s", saved)
	}

	r.Entry.Version = "2"
	bad := r.Entry
	bad.Subcommands = []string{"a;b"}
	if file.Add(&r.Entry, false) == nil || file.Add(&bad, true) == nil || string(expect.Must(os.ReadFile(r.Registry))) != saved {
		t.Error("a repeated name or a bad entry was written")
	}
	expect.OK(r.t, file.Add(&r.Entry, true))
	if got := expect.Must(file.Find(sample.Name)).Entry.Version; got != "2" {
		t.Errorf("version %s", got)
	}

	expect.OK(r.t, os.WriteFile(r.Registry, []byte("{broken"), 0o600))
	if file.Add(&r.Entry, true) == nil || string(expect.Must(os.ReadFile(r.Registry))) != "{broken" {
		t.Error("a broken registry was overwritten")
	}
}
