package sandbox

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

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

// ProbeSystem is Probe for bubblewrap with nothing but the system in it.
func ProbeSystem(ctx context.Context) error {
	args, err := BaseArguments(Spec{})
	if err != nil {
		return refusal.SandboxUnavailable.Wrap(err)
	}
	var message outputBuffer
	_, err = Bubblewrap{Args: slices.Concat(args, []string{"--"}, probeArgv), Stderr: &message}.Run(ctx)
	if errors.Is(err, ErrNotStarted) {
		return diagnose(string(message.kept))
	}
	return err
}

// The fixes for what bubblewrap says when it cannot start, most specific first.
var fixes = []struct {
	signs []string
	fix   string
}{
	{[]string{"Unknown option", "setuid"}, "install bubblewrap 0.10 or later, not setuid"},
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
