package sandbox

import (
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// SystemPath is the PATH inside a sandbox.
const SystemPath = "/usr/local/bin:/usr/bin:/bin"

// keyList names the keys in the user's keyrings, in any namespace.
const keyList = "/proc/keys"

// Throwaway space is memory, so each part of it is bounded.
const (
	tmpBytes  = 256 << 20
	homeBytes = 64 << 20
	shmBytes  = 64 << 20
)

// Environment is all that a harness inherits. Bubblewrap gets the same and no
// more, because its own environment can be read from inside, at /proc/1/environ.
func Environment() []string { return environment(Home, "/tmp") }

func environment(home, tmp string) []string {
	return []string{
		"PATH=" + SystemPath, "HOME=" + home, "TMPDIR=" + tmp, "LANG=C.UTF-8", "TERM=dumb", "NO_COLOR=1",
		"PYTHONNOUSERSITE=1", "PYTHONDONTWRITEBYTECODE=1",
	}
}

// Arguments returns bubblewrap's arguments for spec. They expect the workspace as descriptor 3.
func Arguments(spec Spec) ([]string, error) {
	args, err := BaseArguments(spec)
	if err != nil {
		return nil, err
	}
	// check: workspace-by-descriptor, sandbox-root-read-only
	workspace := []string{"--bind-fd", "3", WorkspacePath, "--chdir", WorkspacePath, "--remount-ro", "/", "--"}
	return slices.Concat(args, workspace, spec.Argv), nil
}

// BaseArguments cuts bubblewrap off from the host, and gives it throwaway space
// and all that spec lets it read. The caller adds what is writable.
func BaseArguments(spec Spec) ([]string, error) {
	v, err := spec.view(systemPaths)
	if err != nil {
		return nil, err
	}
	args := []string{
		// check: no-nested-user-namespace, no-capabilities
		"--unshare-all", "--unshare-user", "--disable-userns", "--cap-drop", "ALL",
		"--die-with-parent", "--new-session", "--hostname", "sandbox", // check: dies-with-authority, own-session
		"--proc", "/proc", "--remount-ro", "/proc", "--dev", "/dev",
		"--size", strconv.Itoa(shmBytes), "--tmpfs", "/dev/shm", "--remount-ro", "/dev",
		"--size", strconv.Itoa(tmpBytes), "--tmpfs", "/tmp",
		"--size", strconv.Itoa(homeBytes), "--tmpfs", Home,
	}
	if _, err := os.Stat(keyList); err == nil {
		v.masked = append(v.masked, keyList)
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
	for _, path := range v.masked { // check: hidden-paths-masked
		if info, err := os.Stat(path); err == nil && info.IsDir() {
			args = append(args, "--tmpfs", path, "--remount-ro", path)
		} else {
			args = append(args, "--ro-bind", os.DevNull, path)
		}
	}
	return args, nil
}

func runInBubblewrap(ctx context.Context, spec Spec, stdout, stderr io.Writer) (int, error) {
	args, err := Arguments(spec)
	if err != nil {
		return 0, refusal.HarnessFailed.Wrap(err)
	}
	var workspace int
	err = spec.Workspace.Control("dup", func(fd int) (err error) {
		workspace, err = unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
		return err
	})
	if err != nil {
		return 0, refusal.HarnessFailed.Wrap(err)
	}
	held := os.NewFile(uintptr(workspace), spec.Workspace.Path())
	defer held.Close()

	var message outputBuffer
	rc, err := Bubblewrap{
		Args: args, Env: Environment(), Files: []*os.File{held}, Network: spec.Network,
		Stdout: stdout, Stderr: io.MultiWriter(stderr, &message),
	}.Run(ctx)
	if errors.Is(err, ErrNotStarted) {
		return 0, diagnose(string(message.kept))
	}
	return rc, err
}
