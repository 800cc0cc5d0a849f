package server

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"sync/atomic"

	"google.golang.org/grpc"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/base/hostpath"
	"github.com/host-authority/host-authority/internal/core/settings"
	"github.com/host-authority/host-authority/internal/core/state"
	"github.com/host-authority/host-authority/internal/wire/rpc"
)

// sockets is the locked run directory with its two listeners.
type sockets struct {
	agent, admin net.Listener
	lock         io.Closer
	// files is the two socket files as they were made, by path.
	files map[string]fs.FileInfo
	// ended is set once a server no longer accepts connections on them.
	ended atomic.Bool
}

func openSockets(stores *state.Stores, config *settings.Settings) (*sockets, error) {
	if err := rpc.CheckPath(config.AgentSocket()); err != nil {
		return nil, err
	}
	dir, err := heldfs.Ensure(config.RunDir)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	if err := checkRunDir(dir, stores); err != nil {
		return nil, err
	}
	s := &sockets{files: map[string]fs.FileInfo{}}
	if s.lock, err = dir.Lock("lock"); err != nil {
		return nil, fmt.Errorf("another authority may be using the sockets in %s: %w", dir.Path(), err)
	}
	if s.agent, err = s.listen(dir, config.AgentSocket()); err == nil {
		s.admin, err = s.listen(dir, config.AdminSocket())
	}
	if err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

func checkRunDir(dir *heldfs.Dir, stores *state.Stores) error {
	for _, mounted := range []*heldfs.Dir{stores.Data, stores.IPC()} {
		if hostpath.Within(dir.Path(), mounted.Path()) {
			return fmt.Errorf("the sockets would lie in %s, which containers can see; "+
				"set AUTHORITY_RUN_DIR to a directory outside it", mounted.Path())
		}
	}
	// Others may look, since each socket's own directory is private. Whoever
	// could write here could put a socket of their own in our place.
	info, err := dir.Stat()
	if err == nil && (int(info.UID) != os.Geteuid() || info.Mode&0o002 != 0) {
		return fmt.Errorf("other users can change %s; set AUTHORITY_RUN_DIR to a directory of your own", dir.Path())
	}
	return err
}

func (s *sockets) listen(run *heldfs.Dir, socket string) (net.Listener, error) {
	dir, err := run.EnsureDir(filepath.Base(filepath.Dir(socket)), 0o700)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	if err := dir.Verify(0o700); err != nil {
		return nil, err
	}
	if err := removeStaleSocket(dir, socket); err != nil {
		return nil, err
	}
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: socket})
	if err != nil {
		return nil, err
	}
	listener.SetUnlinkOnClose(false) // by then the path may be another authority's
	if err = os.Chmod(socket, 0o600); err == nil {
		s.files[socket], err = os.Lstat(socket)
	}
	if err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}

// removeStaleSocket removes a socket that a killed authority left, and nothing else.
func removeStaleSocket(dir *heldfs.Dir, socket string) error {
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

// serve has the servers accept connections until close, or until they fail to.
func (s *sockets) serve(agent, admin *grpc.Server) {
	for server, listener := range map[*grpc.Server]net.Listener{agent: s.agent, admin: s.admin} {
		go func() {
			_ = server.Serve(listener)
			s.ended.Store(true)
		}()
	}
}

// reachable reports whether both paths still lead to our servers.
func (s *sockets) reachable() bool {
	for path := range s.files {
		if !s.owns(path) {
			return false
		}
	}
	return !s.ended.Load()
}

func (s *sockets) owns(path string) bool {
	now, err := os.Lstat(path)
	return err == nil && os.SameFile(now, s.files[path])
}

// close stops listening. Connections that were accepted go on.
func (s *sockets) close() {
	for path := range s.files {
		if s.owns(path) {
			_ = os.Remove(path)
		}
	}
	clear(s.files)
	s.ended.Store(true)
	for _, open := range []io.Closer{s.agent, s.admin, s.lock} {
		if open != nil {
			_ = open.Close() // a server that has stopped closed its listener already
		}
	}
}
