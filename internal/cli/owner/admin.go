package owner

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/core/state"
	"github.com/host-authority/host-authority/internal/server"
	"github.com/host-authority/host-authority/internal/wire/rpc"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

type (
	runFunc   = func(cmd *cobra.Command, args []string) error
	adminFunc = func(cmd *cobra.Command, args []string, admin pb.AdminServiceClient) error
)

// serving reports whether anything listens on the admin socket.
func (a *app) serving() (bool, error) {
	if err := rpc.CheckPath(a.AdminSocket()); err != nil {
		return false, err
	}
	conn, err := net.Dial("unix", a.AdminSocket())
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ECONNREFUSED) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	return true, conn.Close()
}

// withServer runs a command against the running authority.
func (a *app) withServer(run adminFunc) runFunc {
	return a.connect(run, func(*cobra.Command, []string) error {
		return fmt.Errorf("no authority is listening on %s; start one with authority serve, or set AUTHORITY_RUN_DIR", a.AdminSocket())
	})
}

// withAdmin is withServer, except that while no authority runs it opens the
// data directory itself. That holds the lock, so run must not wait for anyone.
func (a *app) withAdmin(run adminFunc) runFunc {
	return a.connect(run, func(cmd *cobra.Command, args []string) (err error) {
		if err := a.initialised(); err != nil {
			return err
		}
		authority, err := server.Open(&a.Settings)
		if errors.Is(err, heldfs.ErrLocked) {
			return fmt.Errorf("%w\nit does not listen in %s; set AUTHORITY_RUN_DIR as it is set for that one", err, a.RunDir)
		}
		if err != nil {
			return err
		}
		defer func() { err = cmp.Or(err, authority.Close()) }()
		conn, done, err := authority.ServeInProcess(cmd.Context())
		if err != nil {
			return err
		}
		defer done()
		return run(cmd, args, pb.NewAdminServiceClient(conn))
	})
}

func (a *app) connect(run adminFunc, otherwise runFunc) runFunc {
	return func(cmd *cobra.Command, args []string) error {
		serving, err := a.serving()
		if err != nil {
			return err
		}
		if !serving {
			return otherwise(cmd, args)
		}
		conn, err := rpc.Dial(a.AdminSocket())
		if err != nil {
			return err
		}
		defer conn.Close()
		return run(cmd, args, pb.NewAdminServiceClient(conn))
	}
}

// initialised keeps a mistyped DATA_DIR from quietly becoming a second store.
func (a *app) initialised() error {
	_, err := os.Lstat(filepath.Join(a.DataDir, state.AuthorityDir))
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s holds no authority; run authority init, or set DATA_DIR", a.DataDir)
	}
	return err
}
