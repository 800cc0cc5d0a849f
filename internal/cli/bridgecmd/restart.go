package bridgecmd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"

	"github.com/host-authority/host-authority/internal/bridge"
	"github.com/host-authority/host-authority/internal/cli/command"
	"github.com/host-authority/host-authority/internal/core/settings"
)

// Landlock ties a process and its children to the directories that existed when
// it confined itself. So before it does, the bridge starts a restarter: a second
// process that is not confined, reads no task file, and sleeps on a pipe.
//
// If a directory is replaced, the bridge writes one byte to the pipe and only
// waits from then on. The restarter starts a successor, which confines itself to
// the new directories, and another whenever that one exits with exitReplaced.
// All of them stop when the pipe closes, so none outlives the first process.
const (
	roleVariable  = "IPC_BRIDGE_ROLE"
	roleRestarter = "restarter"
	roleSuccessor = "successor"
	exitReplaced  = 75
)

// again is this program with the same arguments, in another role.
func again(program, role string) *exec.Cmd {
	cmd := exec.Command(program, os.Args[1:]...) //nolint:noctx // it is this program, and the pipe stops it
	// systemd takes readiness only from the first process.
	cmd.Env = append(os.Environ(), roleVariable+"="+role, "NOTIFY_SOCKET=")
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	return cmd
}

// serveFirst is the process that the owner or a service manager started.
func serveFirst(ctx context.Context, config *settings.Settings, program string) error {
	restarter := again(program, roleRestarter)
	pipe, err := restarter.StdinPipe()
	if err != nil {
		return err
	}
	if err := restarter.Start(); err != nil {
		return fmt.Errorf("cannot start the restarter: %w", err)
	}
	err = serve(ctx, config)
	if !errors.Is(err, bridge.ErrReplaced) {
		_ = pipe.Close()
		_ = restarter.Wait() // it has done nothing
		return err
	}
	_, _ = pipe.Write([]byte{1}) // if the restarter is gone, Wait says why
	context.AfterFunc(ctx, func() { _ = pipe.Close() })
	if restartErr := restarter.Wait(); restartErr != nil {
		return fmt.Errorf("%w, and the bridge that took over failed: %w", err, restartErr)
	}
	return nil
}

func runRestarter(program string) error {
	if n, _ := os.Stdin.Read(make([]byte, 1)); n == 0 {
		return nil
	}
	for {
		successor := again(program, roleSuccessor)
		successor.Stdin = os.Stdin
		err := successor.Run()
		if successor.ProcessState.ExitCode() != exitReplaced {
			return err
		}
	}
}

func serveAsSuccessor(ctx context.Context, config *settings.Settings) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		stop()
	}()
	err := serve(ctx, config)
	if errors.Is(err, bridge.ErrReplaced) {
		return &command.Exit{Code: exitReplaced}
	}
	return err
}
