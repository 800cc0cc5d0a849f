// Package bridgecmd is the command ipc-bridge serve.
package bridgecmd

import (
	"context"
	"os"

	"github.com/coreos/go-systemd/v22/daemon"
	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/host-authority/host-authority/internal/bridge"
	"github.com/host-authority/host-authority/internal/cli/command"
	"github.com/host-authority/host-authority/internal/core/settings"
)

// Command is ipc-bridge serve.
func Command() *cobra.Command {
	var config settings.Settings
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Carry every group's task files to the authority until stopped",
		Long: "Carry every group's task files to the authority until stopped. It finds new groups by itself,\n" +
			"and leaves files where they are while the authority is down.",
		Example: "  ipc-bridge serve",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := config.Resolve(cmd.Flags()); err != nil {
				return err
			}
			program, err := os.Executable()
			if err != nil {
				return err
			}
			switch os.Getenv(roleVariable) {
			case roleRestarter:
				return runRestarter(program)
			case roleSuccessor:
				return serveAsSuccessor(cmd.Context(), &config)
			default:
				return serveFirst(cmd.Context(), &config, program)
			}
		},
	}
	config.BindShared(cmd.Flags())
	return cmd
}

func serve(ctx context.Context, config *settings.Settings) error {
	growDescriptorTable()
	b, err := bridge.Open(config)
	if err != nil {
		return err
	}
	defer b.Close()
	// Every file written from here on is answered. Confinement shuts systemd's socket too.
	_, _ = daemon.SdNotify(true, daemon.SdNotifyReady)
	b.Confine()
	go command.ReturnMemory(ctx)
	return b.Serve(ctx)
}

// growDescriptorTable makes room at once for the directories of 5,000 groups.
// Each time that Linux doubles the table, every open waits some 10 ms, and Go
// starts a thread for each group that waits. Those threads never end.
func growDescriptorTable() {
	const wanted = 16384
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) != nil {
		return
	}
	highest := int(min(wanted, limit.Cur)) - 1
	if last, err := unix.FcntlInt(uintptr(unix.Stderr), unix.F_DUPFD_CLOEXEC, highest); err == nil {
		_ = unix.Close(last)
	}
}
