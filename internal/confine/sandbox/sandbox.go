// Package sandbox runs a program that can write only its workspace, its home
// and throwaway space, and can read only the system and what was named for it.
//
// It uses bubblewrap on Linux and sandbox-exec on macOS. Where neither can
// confine the program, the program does not run.
package sandbox

import (
	"context"
	"errors"
	"io"
	"runtime"
	"strings"
	"syscall"
	"time"
	"unicode/utf8"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/base/printable"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

const (
	// WorkspacePath is where a harness and its agent both find the workspace.
	WorkspacePath = "/workspace/harness"
	// MaxOutput is the most bytes of each stream that a Result holds.
	MaxOutput = 64 << 10
	// MaxTimeout bounds every run.
	MaxTimeout = 120 * time.Second

	killedStatus = 128 + int(syscall.SIGKILL)
)

// Spec is one run.
type Spec struct {
	// Argv starts with the program's absolute path. The program is shown, with
	// the links that lead to it; whatever else it needs goes in ReadPaths.
	Argv      []string
	Workspace *heldfs.Dir
	// Home, unless nil, is the home directory in place of a throwaway one. The
	// run is stopped if it fails CheckHome.
	Home *heldfs.Dir
	// Path is PATH, by default SystemPath. Zone is TZ, unless it is empty.
	Path, Zone string
	// MemoryMiB and Processes replace the defaults, unless they are zero.
	MemoryMiB, Processes int
	// ReadPaths are shown read-only at their own paths, with the links that lead
	// to them. One that lies inside a hidden path is refused.
	ReadPaths []string
	Network   bool
	// Timeout is MaxTimeout if it is zero or longer than that.
	Timeout time.Duration
	// Hidden paths are never visible, whatever ReadPaths or the system's
	// allowlist covers. The well-known secrets of the home directory always are hidden.
	Hidden []string
}

// Result is what a program that started left behind.
type Result struct {
	RC             int    // 128 plus the signal's number if one ended it
	Stdout, Stderr string // valid UTF-8; a stream that was cut ends in an ellipsis
	Truncated      bool
	TimedOut       bool
}

// Note ends the standard error with a line from the sandbox.
func (r *Result) Note(text string) {
	line := "sandbox: " + text + "\n"
	if r.Stderr != "" && !strings.HasSuffix(r.Stderr, "\n") {
		line = "\n" + line
	}
	r.Truncated = r.Truncated || len(r.Stderr)+len(line) > MaxOutput
	r.Stderr = printable.Cut(r.Stderr, MaxOutput-len(line)) + line
}

var errTimeout = errors.New("the program ran out of time")

// limitError is the limit for which a run was killed.
type limitError struct{ error }

// Run runs the program to its end, or kills it with all that it started.
//
// With refusal.HarnessFailed or refusal.SandboxUnavailable, nothing ran. If ctx
// ends first, the error is its cause and the Result holds the output so far.
func Run(ctx context.Context, spec Spec) (Result, error) {
	if len(spec.Argv) == 0 || strings.ContainsRune(strings.Join(spec.Argv, ""), 0) {
		return Result{}, refusal.HarnessFailed.Errorf("the command is empty or holds a NUL byte")
	}
	if spec.Timeout <= 0 || spec.Timeout > MaxTimeout {
		spec.Timeout = MaxTimeout
	}
	ctx, cancel := context.WithTimeoutCause(ctx, spec.Timeout, errTimeout)
	defer cancel()

	var stdout, stderr outputBuffer
	rc, err := runConfined(ctx, spec, &stdout, &stderr)
	outText, outCut := stdout.text()
	errText, errCut := stderr.text()
	result := Result{RC: rc, Stdout: outText, Stderr: errText, Truncated: outCut || errCut}
	if errors.Is(err, errTimeout) {
		result.TimedOut = true
		return result, nil
	}
	if passed, ok := errors.AsType[limitError](err); ok {
		result.Note("the run was stopped: " + passed.Error())
		return result, nil
	}
	return result, err
}

func runConfined(ctx context.Context, spec Spec, stdout, stderr io.Writer) (int, error) {
	switch runtime.GOOS {
	case "linux":
		return runInBubblewrap(ctx, spec, stdout, stderr)
	case "darwin":
		return runInSeatbelt(ctx, spec, stdout, stderr)
	}
	return 0, refusal.SandboxUnavailable.Errorf("there is no sandbox for %s; run harnesses on Linux or macOS",
		runtime.GOOS)
}

// outputBuffer keeps the start of a stream and drains the rest, so that a program that
// writes too much does not block.
type outputBuffer struct{ kept []byte }

func (b *outputBuffer) Write(p []byte) (int, error) {
	room := MaxOutput + utf8.UTFMax - len(b.kept)
	b.kept = append(b.kept, p[:min(room, len(p))]...)
	return len(p), nil
}

func (b *outputBuffer) text() (text string, cut bool) {
	// Unlike strings.ToValidUTF8 this never shortens the text, which would hide that it was cut.
	text = string([]rune(string(b.kept)))
	return printable.Cut(text, MaxOutput), len(text) > MaxOutput
}
