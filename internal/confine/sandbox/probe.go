package sandbox

import (
	"context"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/base/printable"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

const probeTimeout = 10 * time.Second

var probeArgv = []string{"/bin/sh", "-c", ":"}

// Probe starts the sandbox that Run would, around a program that does nothing.
// Its refusal names the cause and the fix.
func Probe(ctx context.Context, spec Spec) error {
	spec.Argv, spec.Timeout = probeArgv, probeTimeout
	result, err := Run(ctx, spec)
	switch {
	case refusal.CodeOf(err) == refusal.Uncertain: // a probe has no effect to be unsure of
		return refusal.SandboxUnavailable.Wrap(err)
	case err != nil:
		return err
	case result.TimedOut:
		return refusal.SandboxUnavailable.Errorf("the sandbox did not start within %v; "+
			"look for a hung mount among the read paths", probeTimeout)
	case result.RC != 0:
		return refusal.SandboxUnavailable.Errorf("/bin/sh ended with status %d in the sandbox: %s",
			result.RC, oneLine(result.Stderr))
	}
	return nil
}

// ProbeSystem is Probe with nothing but the system and an empty workspace.
func ProbeSystem(ctx context.Context) error {
	workspace, remove, err := EmptyWorkspace()
	if err != nil {
		return refusal.SandboxUnavailable.Wrap(err)
	}
	defer remove()
	return Probe(ctx, Spec{Workspace: workspace})
}

// EmptyWorkspace makes a workspace for runs that are for no group.
func EmptyWorkspace() (workspace *heldfs.Dir, remove func(), err error) {
	path, err := os.MkdirTemp("", "host-authority-workspace-")
	if err != nil {
		return nil, nil, err
	}
	workspace, err = heldfs.Open(path)
	return workspace, func() {
		workspace.Close()
		_ = os.RemoveAll(path) // the system clears away what stays
	}, err
}

// The fixes for what bubblewrap says when it cannot start, most specific first.
var fixes = []struct {
	signs []string
	fix   string
}{
	{
		[]string{"Unknown option", "setuid"},
		"install bubblewrap 0.6.3 or later, not setuid: your distribution's updates may have it, " +
			"and so do conda-forge and https://github.com/containers/bubblewrap/releases",
	},
	{
		[]string{"RTM_NEWADDR", "uid map", "gid map"},
		"AppArmor may be restricting user namespaces, as on Ubuntu 24.04: " +
			"install apparmor-profiles and load its bwrap-userns-restrict profile",
	},
	{
		[]string{"mount proc", "make / slave", "pivot_root", "max_user_namespaces:"},
		"a container is restricting mounts: run the authority on the host, or give Docker " +
			"--security-opt seccomp=unconfined --security-opt apparmor=unconfined " +
			"--security-opt systempaths=unconfined",
	},
	{
		[]string{"namespace"},
		"user namespaces are not allowed: raise the sysctl user.max_user_namespaces, " +
			"or in Docker add --security-opt seccomp=unconfined",
	},
}

// diagnose turns the message of a bubblewrap that could not start into a refusal.
func diagnose(message string) error {
	if strings.Contains(message, "bwrap: execvp ") {
		return refusal.HarnessFailed.Errorf("%s; check that the program is executable, "+
			"and that its interpreter is among the read paths", oneLine(message))
	}
	for _, known := range fixes {
		if slices.ContainsFunc(known.signs, func(sign string) bool { return strings.Contains(message, sign) }) {
			return refusal.SandboxUnavailable.Errorf("%s; %s", oneLine(message), known.fix)
		}
	}
	return refusal.SandboxUnavailable.Errorf("%w: %s", ErrNotStarted, oneLine(message))
}

// oneLine fits a failed program's output into an error message.
func oneLine(stderr string) string {
	return printable.Cut(printable.Line(strings.TrimSpace(stderr)), 400)
}
