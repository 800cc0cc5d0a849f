package server

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/base/hostpath"
	"github.com/host-authority/host-authority/internal/core/settings"
	"github.com/host-authority/host-authority/internal/core/state"
	"github.com/host-authority/host-authority/internal/wire/rpc"
)

// runDir is the locked directory of the two sockets.
type runDir struct {
	lock         io.Closer
	agent, admin net.Listener
}

func openRunDir(stores *state.Stores, config *settings.Settings) (*runDir, error) {
	if err := rpc.CheckPath(config.AgentSocket()); err != nil {
		return nil, err
	}
	dir, err := heldfs.Ensure(config.RunDir)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	for _, mounted := range []*heldfs.Dir{stores.Data, stores.IPC} {
		if hostpath.Within(dir.Path(), mounted.Path()) {
			return nil, fmt.Errorf("the sockets would lie in %s, which containers can see; set AUTHORITY_RUN_DIR to a directory outside it", mounted.Path())
		}
	}
	// Others may look, since each socket's own directory is private; whoever
	// could write here could put a socket of their own in our place.
	info, err := dir.Stat()
	if err != nil {
		return nil, err
	}
	if int(info.UID) != os.Geteuid() || info.Mode&0o002 != 0 {
		return nil, fmt.Errorf("other users can change %s; set AUTHORITY_RUN_DIR to a directory of your own", dir.Path())
	}

	run := &runDir{}
	if run.lock, err = dir.Lock("lock"); err != nil {
		return nil, fmt.Errorf("another authority may be using the sockets in %s: %w", dir.Path(), err)
	}
	if run.agent, err = listen(dir, config.AgentSocket()); err == nil {
		run.admin, err = listen(dir, config.AdminSocket())
	}
	if err != nil {
		run.close()
		return nil, err
	}
	return run, nil
}

func listen(run *heldfs.Dir, socket string) (net.Listener, error) {
	dir, err := run.EnsureDir(filepath.Base(filepath.Dir(socket)), 0o700)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	if err := dir.Verify(0o700); err != nil {
		return nil, err
	}
	if err := reclaim(dir, socket); err != nil {
		return nil, err
	}
	listener, err := net.Listen("unix", socket)
	if err != nil {
		return nil, err
	}
	if err := os.Chmod(socket, 0o600); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}

// reclaim removes a socket that a killed authority left, and nothing else.
func reclaim(dir *heldfs.Dir, socket string) error {
	info, err := dir.Lstat(settings.SocketName)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case info.Mode.Type() != fs.ModeSocket:
		return fmt.Errorf("%s exists and is not a socket; move it away, or set AUTHORITY_RUN_DIR", socket)
	}
	if conn, err := net.Dial("unix", socket); err == nil {
		_ = conn.Close()
		return fmt.Errorf("another process is listening on %s", socket)
	}
	return dir.Remove(settings.SocketName)
}

func (r *runDir) close() {
	for _, open := range []io.Closer{r.agent, r.admin, r.lock} {
		if open != nil {
			_ = open.Close() // the servers close the listeners they were given
		}
	}
}
