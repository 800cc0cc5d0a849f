package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/host-authority/host-authority/internal/wire/refusal"
)

const sandboxExec = "/usr/bin/sandbox-exec"

var macSystemPaths = []string{
	"/usr", "/bin", "/sbin", "/System/Library", "/System/Cryptexes", "/System/Volumes/Preboot/Cryptexes",
	"/Library/Apple", "/Library/Fonts", "/Library/Frameworks", "/Library/Developer/CommandLineTools",
	"/var/db/timezone", "/var/db/dyld", "/var/select", "/etc/localtime", "/etc/passwd", "/etc/group", "/etc/hosts",
}

// In a profile the last rule that matches wins.
const (
	seatbeltBase = `(version 1)
(deny default)
(allow process-exec process-fork sysctl-read file-read-metadata)
(allow signal process-info* (target same-sandbox))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo"))
(allow file-read* (literal "/") (literal "/dev/random") (literal "/dev/urandom") (literal "/dev/zero")
  (subpath "/dev/fd"))
(allow file-read* file-write-data (literal "/dev/null"))
`
	// The one Unix socket is the system's name resolver.
	seatbeltNetwork = `(allow network-outbound (remote ip) (literal "/private/var/run/mDNSResponder"))
(allow network-bind network-inbound (local ip))
(allow mach-lookup (global-name "com.apple.trustd.agent") (global-name "com.apple.SystemConfiguration.configd"))
`
)

// seatbeltArguments passes paths as parameters, so none can rewrite the profile.
func seatbeltArguments(spec Spec, v view, scratch string) []string {
	var args []string
	var profile strings.Builder
	profile.WriteString(seatbeltBase)
	rule := func(verdict string, paths ...string) {
		for _, path := range paths {
			name := fmt.Sprint("P", len(args)/2)
			args = append(args, "-D", name+"="+path)
			fmt.Fprintf(&profile, "(%s (subpath (param %q)))\n", verdict, name)
		}
	}
	rule("allow file-read* file-map-executable", v.shown...)
	rule("deny file-read* file-map-executable", v.masked...)
	rule("allow file-read* file-write* file-map-executable", spec.Workspace.Path(), scratch)
	if spec.Home != nil {
		rule("allow file-read* file-write*", spec.Home.Path())
	}
	if spec.Network {
		profile.WriteString(seatbeltNetwork)
	}
	return slices.Concat(args, []string{"-p", profile.String(), "--"}, spec.Argv)
}

func runInSeatbelt(ctx context.Context, spec Spec, stdout, stderr io.Writer) (int, error) {
	v, err := spec.view(macSystemPaths)
	_, detached := spec.Workspace.Attached()
	if err := errors.Join(err, detached); err != nil {
		return 0, refusal.HarnessFailed.Wrap(err)
	}
	scratch, err := os.MkdirTemp("", "host-authority-sandbox-")
	if err == nil {
		defer os.RemoveAll(scratch)
		scratch, err = filepath.EvalSymlinks(scratch)
	}
	if err := errors.Join(err, closeInheritedOnExec()); err != nil {
		return 0, refusal.SandboxUnavailable.Wrap(err)
	}
	cmd := exec.CommandContext(ctx, sandboxExec, seatbeltArguments(spec, v, scratch)...)
	home := scratch
	if spec.Home != nil {
		home = spec.Home.Path()
	}
	cmd.Env, cmd.Dir = spec.environment(home, scratch), spec.Workspace.Path()
	cmd.Stdout, cmd.Stderr = stdout, stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.WaitDelay = killTimeout
	if err := cmd.Start(); err != nil {
		return 0, refusal.SandboxUnavailable.Wrap(err)
	}
	_ = cmd.Wait()   // the status below says more
	_ = cmd.Cancel() // for whatever the program left running

	status, _ := cmd.ProcessState.Sys().(syscall.WaitStatus)
	if !status.Signaled() {
		return status.ExitStatus(), nil
	}
	return 128 + int(status.Signal()), context.Cause(ctx)
}
