package sandbox

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// SystemPath is the PATH inside a sandbox.
const SystemPath = "/usr/local/bin:/usr/bin:/bin"

// keyList names the keys in the user's keyrings, in any namespace.
const keyList = "/proc/keys"

const (
	sharedMemoryBytes = 64 << 20
	tmpBytes          = 256 << 20
)

// Throwaway space is memory, so each part of it is bounded.
var throwawaySpace = []struct {
	path  string
	bytes int64
}{{"/dev/shm", sharedMemoryBytes}, {"/tmp", tmpBytes}, {Home, homeBytes}}

// Environment is all that a harness inherits. Bubblewrap gets the same and no
// more, because its own environment can be read from inside, at /proc/1/environ.
func (spec Spec) Environment() []string { return spec.environment(Home, "/tmp") }

func (spec Spec) environment(home, tmp string) []string {
	variables := []string{
		"PATH=" + cmp.Or(spec.Path, SystemPath), "HOME=" + home, "TMPDIR=" + tmp,
		"LANG=C.UTF-8", "TERM=dumb", "NO_COLOR=1", "PYTHONNOUSERSITE=1", "PYTHONDONTWRITEBYTECODE=1",
	}
	if spec.Zone != "" {
		variables = append(variables, "TZ="+spec.Zone)
	}
	return variables
}

// Arguments returns bubblewrap's arguments for spec. They expect the workspace
// as descriptor 3, and the home directory, if spec has one, as descriptor 4.
func Arguments(spec Spec) ([]string, error) {
	v, err := spec.view(systemPaths())
	return spec.arguments(v), err
}

func (spec Spec) arguments(v view) []string {
	// check: workspace-by-descriptor, sandbox-root-read-only
	workspace := []string{"--bind-fd", "3", WorkspacePath, "--chdir", WorkspacePath, "--remount-ro", "/", "--"}
	return slices.Concat(spec.baseArguments(v), workspace, spec.Argv)
}

// BaseArguments cuts bubblewrap off from the host, and gives it throwaway space
// and all that spec lets it read. The caller adds what is writable.
func BaseArguments(spec Spec) ([]string, error) {
	v, err := spec.view(systemPaths())
	return spec.baseArguments(v), err
}

func (spec Spec) baseArguments(v view) []string {
	args := []string{
		// check: no-nested-user-namespace, no-capabilities
		"--unshare-all", "--unshare-user", "--disable-userns", "--cap-drop", "ALL",
		"--die-with-parent", "--new-session", "--hostname", "sandbox", // check: own-session
		"--proc", "/proc", "--remount-ro", "/proc", "--dev", "/dev",
	}
	for _, space := range throwawaySpace {
		if space.path == Home && spec.Home != nil {
			args = append(args, "--bind-fd", "4", Home)
		} else {
			args = append(args, "--size", strconv.FormatInt(space.bytes, 10), "--tmpfs", space.path)
		}
	}
	args = append(args, "--remount-ro", "/dev")
	if _, err := os.Stat(keyList); err == nil {
		args = append(args, "--ro-bind", os.DevNull, keyList)
	}
	if spec.Network { // check: network-closed
		args = append(args, "--share-net")
	}
	for _, path := range v.shown {
		args = append(args, "--ro-bind", path, path) // check: shown-paths-read-only
	}
	for _, link := range v.symlinks() {
		args = append(args, "--symlink", link.Target, link.Path)
	}
	return append(args, maskArguments(v.masked)...) // check: hidden-paths-masked
}

// maskArguments hides the paths. The kernel drops a mask over a file when the host
// replaces that file, so the file's directory is covered, and its other entries shown again.
func maskArguments(masked []string) (args []string) {
	var covered, dirMasks []string
	for _, path := range masked {
		if info, err := os.Stat(path); err == nil && info.IsDir() {
			dirMasks = append(dirMasks, "--tmpfs", path, "--remount-ro", path)
		} else {
			covered = append(covered, filepath.Dir(path))
		}
	}
	for _, dir := range slices.Compact(slices.Sorted(slices.Values(covered))) { // outer ones first
		args = append(args, "--tmpfs", dir)
		entries, _ := os.ReadDir(dir) // what cannot be listed is not shown
		for _, entry := range entries {
			path := filepath.Join(dir, entry.Name())
			if target, err := os.Readlink(path); err == nil {
				args = append(args, "--symlink", target, path)
			} else if entry.IsDir() || !slices.Contains(masked, path) { // check: hidden-file-stays-hidden-when-replaced
				args = append(args, "--ro-bind-try", path, path)
			}
		}
		args = append(args, "--remount-ro", dir)
	}
	return append(args, dirMasks...)
}

func runInBubblewrap(ctx context.Context, spec Spec, stdout, stderr io.Writer) (int, error) {
	v, err := spec.view(systemPaths())
	if err != nil {
		return 0, refusal.HarnessFailed.Wrap(err)
	}
	if v.reachesInto(Home) {
		// Bubblewrap would make its mount points among what an earlier run left, links included.
		spec.Home = nil
	}
	var message outputBuffer
	run := Bubblewrap{
		Args: spec.arguments(v), Env: spec.Environment(), Network: spec.Network, limits: spec.limits(),
		Stdout: stdout, Stderr: io.MultiWriter(stderr, &message),
	}
	for _, dir := range []*heldfs.Dir{spec.Workspace, spec.Home} {
		if dir == nil {
			continue
		}
		file, err := duplicate(dir)
		if err != nil {
			return 0, refusal.HarnessFailed.Wrap(err)
		}
		defer file.Close()
		run.Files = append(run.Files, file)
	}
	rc, err := run.Run(ctx)
	if errors.Is(err, ErrNotStarted) {
		return 0, diagnose(string(message.kept))
	}
	return rc, err
}

func duplicate(dir *heldfs.Dir) (file *os.File, err error) {
	err = dir.Control("dup", func(fd int) error {
		copied, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
		file = os.NewFile(uintptr(copied), dir.Path())
		return err
	})
	return file, err
}
