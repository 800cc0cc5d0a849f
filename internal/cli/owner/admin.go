package owner

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/core"
	"github.com/host-authority/host-authority/internal/core/settings"
	"github.com/host-authority/host-authority/internal/core/state"
	"github.com/host-authority/host-authority/internal/server"
	"github.com/host-authority/host-authority/internal/wire/rpc"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

type (
	runFunc   = func(cmd *cobra.Command, args []string) error
	adminFunc = func(cmd *cobra.Command, args []string, admin pb.AdminServiceClient) error
)

const (
	// serviceTimeout outlasts a stopping service that is finishing a control.
	serviceTimeout = 130 * time.Second
	// quietWait is how long a command waits for the service before it says so.
	quietWait    = 2 * time.Second
	pollInterval = 5 * time.Millisecond
)

// withAdmin runs a command against the service or, while none runs, against the
// data directory itself.
func (a *app) withAdmin(run adminFunc) runFunc { return a.connect(run, true) }

// withServer runs a command that needs the service.
func (a *app) withServer(run adminFunc) runFunc { return a.connect(run, false) }

func (a *app) connect(run adminFunc, worksOffline bool) runFunc {
	return func(cmd *cobra.Command, args []string) error {
		conn := &adminConn{app: a, cmd: cmd, worksOffline: worksOffline}
		defer conn.close()
		return run(cmd, args, pb.NewAdminServiceClient(conn))
	}
}

// adminConn is a grpc.ClientConnInterface that finds the authority anew for each
// call. Between calls it holds no lock, however long a command prints or asks.
type adminConn struct {
	app          *app
	cmd          *cobra.Command
	worksOffline bool

	mu      sync.Mutex
	service *grpc.ClientConn
}

// Invoke implements grpc.ClientConnInterface.
func (c *adminConn) Invoke(
	ctx context.Context, method string, request, response any, options ...grpc.CallOption,
) error {
	online := func(service *grpc.ClientConn) error {
		return service.Invoke(ctx, method, request, response, options...)
	}
	if !c.worksOffline {
		return c.reach(ctx, online, c.app.refuseOffline)
	}
	return c.reach(ctx, online, func() error {
		if err := c.app.initialized(); err != nil {
			return err
		}
		return server.CallOffline(ctx, c.app.served(), method, request.(proto.Message), response.(proto.Message))
	})
}

// NewStream implements grpc.ClientConnInterface.
func (c *adminConn) NewStream(
	ctx context.Context, description *grpc.StreamDesc, method string, options ...grpc.CallOption,
) (stream grpc.ClientStream, err error) {
	err = c.reach(ctx, func(service *grpc.ClientConn) error {
		stream, err = service.NewStream(ctx, description, method, options...)
		return err
	}, c.app.refuseOffline)
	return stream, err
}

// reach makes a call to the service if it listens, and offline if not. It waits
// for a service that is starting or stopping, and for another command.
func (c *adminConn) reach(ctx context.Context, online func(*grpc.ClientConn) error, offline func() error) error {
	started := time.Now()
	sayWaiting := sync.OnceFunc(func() {
		c.cmd.PrintErrln("authority: waiting for the service, which is starting or stopping")
	})
	for {
		service, err := c.dial()
		if err != nil {
			return err
		}
		if service != nil {
			err = online(service)
		} else {
			err = offline()
		}
		undecided := status.Code(err) == codes.Unavailable && rpc.RefusalCode(err) == ""
		if !undecided && !errors.Is(err, heldfs.ErrLocked) || time.Since(started) > serviceTimeout || ctx.Err() != nil {
			return err
		}
		if time.Since(started) > quietWait {
			sayWaiting()
		}
		c.close()
		time.Sleep(pollInterval)
	}
}

// dial returns the connection to the service, or nil if none listens.
func (c *adminConn) dial() (*grpc.ClientConn, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.service != nil {
		return c.service, nil
	}
	config, err := c.app.listening()
	if config != nil {
		c.service, err = rpc.Dial(config.AdminSocket())
	}
	return c.service, err
}

func (c *adminConn) close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.service != nil {
		_ = c.service.Close()
		c.service = nil
	}
}

// served is the settings with the directories that the service last had.
func (a *app) served() *settings.Settings { return core.LastServed(a.Settings) }

// listening returns the settings whose admin socket answers, or nil. They are
// those of the service that holds this data directory, or else this command's.
func (a *app) listening() (*settings.Settings, error) {
	config := &a.Settings
	if served := a.served(); served.RunDir != a.RunDir && core.IsServing(a.DataDir) {
		config = served
	}
	if err := rpc.CheckPath(config.AdminSocket()); err != nil {
		return nil, err
	}
	conn, err := net.Dial("unix", config.AdminSocket())
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) || errors.Is(err, syscall.ECONNREFUSED) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return config, conn.Close()
}

func (a *app) refuseOffline() error {
	if core.IsServing(a.DataDir) {
		return fmt.Errorf("the service does not listen on %s, and %s %w",
			a.served().AdminSocket(), a.DataDir, heldfs.ErrLocked)
	}
	return fmt.Errorf("no authority is listening on %s; start one with authority serve, or set DATA_DIR",
		a.AdminSocket())
}

// initialized keeps a mistyped DATA_DIR from quietly becoming a second store.
func (a *app) initialized() error {
	for _, name := range []string{state.AuthorityDir, state.WorkspacesDir} {
		if _, err := os.Lstat(filepath.Join(a.DataDir, name)); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return fmt.Errorf("%s holds no authority; run authority init, or set DATA_DIR", a.DataDir)
}
