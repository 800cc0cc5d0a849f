package install

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"github.com/host-authority/host-authority/internal/core/settings"
	"github.com/host-authority/host-authority/internal/core/state"
)

// StartInBackground starts both programs in sessions of their own, with logs in
// the private store. It returns once the authority listens, with the command
// that stops them.
func StartInBackground(ctx context.Context, authority string, config *settings.Settings) (stop string, err error) {
	service, log, err := detach(authority, config)
	if err != nil {
		return "", err
	}
	ended := make(chan struct{})
	go func() {
		_ = service.Wait() // its log says why
		close(ended)
	}()
	for !listens(ctx, config.AdminSocket()) {
		select {
		case <-ended:
			return "", fmt.Errorf("the authority did not start; see %s", log)
		case <-ctx.Done():
			return "", ctx.Err()
		case <-time.After(10 * time.Millisecond):
		}
	}
	bridge, _, err := detach(BridgeBeside(authority), config)
	if err != nil {
		return "", err
	}
	return "kill " + strconv.Itoa(service.Process.Pid) + " " + strconv.Itoa(bridge.Process.Pid), nil
}

func listens(ctx context.Context, socket string) bool {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", socket)
	return err == nil && conn.Close() == nil
}

// detach gives the program no setting but the file, as a service manager would.
func detach(program string, config *settings.Settings) (*exec.Cmd, string, error) {
	path := filepath.Join(config.DataDir, state.AuthorityDir, filepath.Base(program)+".log")
	log, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND|syscall.O_NOFOLLOW, 0o600)
	if err != nil {
		return nil, "", err
	}
	defer log.Close()
	cmd := exec.Command(program, "serve") //nolint:noctx // it outlives this command
	cmd.Env = []string{"XDG_CONFIG_HOME=" + config.ConfigHome()}
	for _, name := range []string{"HOME", "PATH", "XDG_RUNTIME_DIR", "SSL_CERT_DIR"} {
		cmd.Env = append(cmd.Env, name+"="+os.Getenv(name))
	}
	cmd.Dir, cmd.Stdout, cmd.Stderr = "/", log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	return cmd, path, cmd.Start()
}
