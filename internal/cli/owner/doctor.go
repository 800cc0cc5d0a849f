package owner

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/cli/command"
	"github.com/host-authority/host-authority/internal/core/gate"
	"github.com/host-authority/host-authority/internal/core/state"
	"github.com/host-authority/host-authority/internal/wire/rpc"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

const healthTimeout = 5 * time.Second

func (a *app) doctorCommand() *cobra.Command {
	return command.WithJSON(&cobra.Command{
		Use: "doctor", Short: "Find what is wrong, and say how to fix it",
		Long: "Walk the path that requests take, with no effect, and say what is wrong and how to fix it.\n" +
			"A running authority is examined with its own settings, and a stopped one with this command's.\n" +
			"The exit code is 1 if any check fails.",
		Example: "  authority doctor", Args: cobra.NoArgs, RunE: a.doctor,
	})
}

func (a *app) diagnose(cmd *cobra.Command) []*pb.Finding {
	sockets, examinable := a.checkSockets(cmd.Context())
	findings := []*pb.Finding{sockets}
	diagnose := a.withAdmin(func(cmd *cobra.Command, _ []string, admin pb.AdminServiceClient) error {
		response, err := admin.Diagnose(cmd.Context(), &pb.DiagnoseRequest{})
		findings = append(findings, response.GetFindings()...)
		return err
	})
	if examinable {
		if err := diagnose(cmd, nil); err != nil {
			findings = append(findings, failure("stores", err, a.fixForStores(err)))
		}
	}
	return findings
}

func hasFailed(f *pb.Finding) bool { return f.GetResult() == string(gate.Fail) }

func (a *app) doctor(cmd *cobra.Command, _ []string) error {
	findings := a.diagnose(cmd)
	if command.WantsJSON(cmd) {
		if err := command.JSON(cmd, findings); err != nil {
			return err
		}
	} else {
		printFindings(cmd, findings)
	}
	if slices.ContainsFunc(findings, hasFailed) {
		return &command.Exit{Code: 1}
	}
	return nil
}

func (a *app) fixForStores(err error) string {
	switch {
	case a.initialized() != nil:
		return "Run authority setup, or authority init."
	case errors.Is(err, state.ErrLost):
		return "See Recovery in the manual's Operations page."
	case errors.Is(err, heldfs.ErrLocked):
		return "Stop the authority process that holds the data directory, and start it again."
	}
	return gate.StoresFix
}

func failure(check string, err error, fix string) *pb.Finding {
	detail := strings.ToValidUTF8(status.Convert(err).Message(), "?")
	return &pb.Finding{Check: check, Result: string(gate.Fail), Detail: detail, Fix: fix}
}

// checkSockets also tells whether the rest can be examined: through the admin
// socket, or directly because nothing listens on it.
func (a *app) checkSockets(ctx context.Context) (_ *pb.Finding, examinable bool) {
	config, err := a.listening()
	if err != nil {
		return failure("sockets", err, "Set AUTHORITY_RUN_DIR to a short path of your own."), false
	}
	if config == nil {
		return failure("sockets", fmt.Errorf("no authority is listening on %s", a.served().AdminSocket()),
			"Run authority setup, or start authority serve and ipc-bridge serve. "+
				"If they run, set DATA_DIR as it is set for them."), true
	}
	adminErr := checkSocket(ctx, config.AdminSocket())
	if err := errors.Join(adminErr, checkSocket(ctx, config.AgentSocket())); err != nil {
		return failure("sockets", err, "Restart the authority, as the user who runs this command."), adminErr == nil
	}
	return &pb.Finding{Check: "sockets", Result: string(gate.OK), Detail: "both answer in " + config.RunDir}, true
}

func checkSocket(ctx context.Context, socket string) error {
	conn, err := rpc.Dial(socket)
	if err != nil {
		return err
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(ctx, healthTimeout)
	defer cancel()
	if _, err := healthpb.NewHealthClient(conn).Check(ctx, &healthpb.HealthCheckRequest{}); err != nil {
		return fmt.Errorf("%s does not answer: %s", socket, status.Convert(err).Message())
	}
	return nil
}

func printFindings(cmd *cobra.Command, findings []*pb.Finding) {
	width := 0
	for _, f := range findings {
		width = max(width, len(f.GetCheck()))
	}
	margin := "\n" + strings.Repeat(" ", len("FAIL  ")+width+len("  "))
	for _, f := range findings {
		result, text := f.GetResult(), f.GetDetail()
		if f.GetFix() != "" {
			result, text = strings.ToUpper(result), text+"\nFix: "+f.GetFix()
		}
		command.Printf(cmd, "%-4s  %-*s  %s\n", result, width, f.GetCheck(), strings.ReplaceAll(text, "\n", margin))
	}
}
