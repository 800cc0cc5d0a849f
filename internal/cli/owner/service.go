package owner

import (
	"errors"

	"github.com/coreos/go-systemd/v22/daemon"
	"github.com/spf13/cobra"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/cli/command"
	"github.com/host-authority/host-authority/internal/core"
	"github.com/host-authority/host-authority/internal/server"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

func (a *app) serveCommand() *cobra.Command {
	return &cobra.Command{
		Use: "serve", Short: "Answer on the two sockets until stopped",
		Long:    "Answer on the two sockets until stopped. A control that has started is finished first.",
		Example: "  TASKS_ENABLED=true authority serve",
		Args:    cobra.NoArgs, RunE: a.serve,
	}
}

func (a *app) pauseCommand() *cobra.Command {
	return &cobra.Command{
		Use: "pause", Short: "Stop every new control, harness run and task run, across restarts",
		Example: "  authority pause", Args: cobra.NoArgs, RunE: a.withAdmin(pause),
	}
}

func (a *app) initCommand() *cobra.Command {
	var acceptLoss, restored bool
	cmd := &cobra.Command{
		Use: "init", Short: "Make the data directory; safe to repeat", Example: "  authority init", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if acceptLoss {
				return a.declareRestore(cmd, core.AcceptingLoss)
			}
			if restored {
				return a.declareRestore(cmd, core.Restored)
			}
			if err := a.initialize(); err != nil {
				return err
			}
			command.Printf(cmd, "%s is ready.\n", a.DataDir)
			return nil
		},
	}
	cmd.Flags().BoolVar(&acceptLoss, "accept-loss", false,
		"make a lost store anew, pause, and set aside the files of forgotten groups")
	cmd.Flags().BoolVar(&restored, "restored", false,
		"pause and repeat nothing, after a snapshot of the disk was rolled back")
	return cmd
}

func (a *app) initialize() error {
	c, err := core.Open(a.served(), core.Changing)
	if errors.Is(err, heldfs.ErrLocked) {
		return nil // whoever holds the lock has initialized the directory
	}
	if err != nil {
		return err
	}
	return errors.Join(c.Stores.VerifyIPC(), c.Log.Sync(), c.Close())
}

func (a *app) declareRestore(cmd *cobra.Command, purpose core.Purpose) error {
	// Opening would make a lost store anew under the service, and only then fail to lock.
	if core.IsServing(a.DataDir) {
		return errors.New("stop the authority first")
	}
	c, err := core.Open(a.served(), purpose)
	if err != nil {
		return err
	}
	if err := errors.Join(c.Groups.Tidy(), c.Close()); err != nil {
		return err
	}
	command.Printf(cmd, "%s is ready, and paused. Run authority status to see what to check.\n", a.DataDir)
	return nil
}

func (a *app) serve(cmd *cobra.Command, _ []string) error {
	authority, err := server.Open(&a.Settings, core.Serving)
	if err != nil {
		return err
	}
	authority.WarnOfRestore()
	go command.ReturnMemory(cmd.Context())
	err = authority.Serve(cmd.Context(), func() {
		// Outside systemd this does nothing; inside, a failure shows as a start that times out.
		_, _ = daemon.SdNotify(true, daemon.SdNotifyReady)
	})
	return errors.Join(err, authority.Close())
}

func pause(cmd *cobra.Command, _ []string, admin pb.AdminServiceClient) error {
	if _, err := admin.SetPaused(cmd.Context(), &pb.SetPausedRequest{Paused: true}); err != nil {
		return err
	}
	command.Printf(cmd, "Paused: no new control, harness run or task run starts until authority resume.\n")
	return nil
}

func (a *app) resumeCommand() *cobra.Command {
	var request pb.SetPausedRequest
	cmd := &cobra.Command{
		Use: "resume", Short: "End a pause", Example: "  authority resume", Args: cobra.NoArgs,
		RunE: a.withAdmin(func(cmd *cobra.Command, _ []string, admin pb.AdminServiceClient) error {
			response, err := admin.SetPaused(cmd.Context(), &request)
			if err != nil {
				return err
			}
			command.Printf(cmd, "Resumed.\n")
			if advice := response.GetRestoreAdvice(); advice != "" {
				command.Printf(cmd, "%s\n", advice)
			}
			return nil
		}),
	}
	cmd.Flags().BoolVar(&request.OnlyMoved, "moved", false,
		"what was taken for a restore was a move of the data directory")
	return cmd
}
