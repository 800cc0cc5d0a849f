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

// harmless is the program of a probe.
var harmless = []string{"/bin/sh", "-c", ":"}

// Probe starts the sandbox that Run would, around a program that does nothing.
// Its refusal names the cause and the fix.
func Probe(ctx context.Context, spec Spec) error {
	spec.Argv, spec.Timeout = harmless, probeTimeout
	result, err := Run(ctx, spec)
	switch {
	case refusal.CodeOf(err) == refusal.Uncertain: // a probe has no effect to be unsure of
		return refusal.SandboxUnavailable.Wrap(err)
	case err != nil:
		return err
	case result.TimedOut:
		return refusal.SandboxUnavailable.Errorf("the sandbox did not start within %v; look for a hung mount among the read paths", probeTimeout)
	case result.RC != 0:
		return refusal.SandboxUnavailable.Errorf("/bin/sh ended with status %d in the sandbox: %s", result.RC, complaint(result.Stderr))
	}
	return nil
}

// ProbeSystem is Probe for bubblewrap with nothing but the system in it.
func ProbeSystem(ctx context.Context) error {
	args, err := BaseArguments(Spec{})
	if err != nil {
		return refusal.SandboxUnavailable.Wrap(err)
	}
	var said head
	_, err = Bubblewrap{Args: slices.Concat(args, []string{"--"}, harmless), Stderr: &said}.Run(ctx)
	if errors.Is(err, ErrNotStarted) {
		return diagnose(string(said.kept))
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
		"AppArmor may be restricting user namespaces, as on Ubuntu 24.04: install apparmor-profiles and load its bwrap-userns-restrict profile",
	},
	{
		[]string{"mount proc", "make / slave", "pivot_root", "max_user_namespaces:"},
		"a container is restricting mounts: run the authority on the host, or give Docker --security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined",
	},
	{
		[]string{"namespace"},
		"user namespaces are not allowed: raise the sysctl user.max_user_namespaces, or in Docker add --security-opt seccomp=unconfined",
	},
}

// diagnose turns the message of a bubblewrap that gave up into a refusal.
func diagnose(said string) error {
	if strings.Contains(said, "bwrap: execvp ") {
		return refusal.HarnessFailed.Errorf("%s; check that the program is executable, and that its interpreter is among the read paths", complaint(said))
	}
	for _, known := range fixes {
		if slices.ContainsFunc(known.signs, func(sign string) bool { return strings.Contains(said, sign) }) {
			return refusal.SandboxUnavailable.Errorf("%s; %s", complaint(said), known.fix)
		}
	}
	return refusal.SandboxUnavailable.Errorf("%w: %s", ErrNotStarted, complaint(said))
}

// complaint fits what a failed program said into an error message.
func complaint(stderr string) string {
	return printable.Cut(printable.Line(strings.TrimSpace(stderr)), 400)
}
