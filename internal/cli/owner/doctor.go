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
	"github.com/host-authority/host-authority/internal/server/doctor"
	"github.com/host-authority/host-authority/internal/wire/rpc"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

const healthPatience = 5 * time.Second

func (a *app) doctorCommands() []*cobra.Command {
	return []*cobra.Command{command.WithJSON(&cobra.Command{
		Use: "doctor", Short: "Find what is wrong, and say how to fix it",
		Long: "Walk the path that requests take, with no effect, and say what is wrong and how to fix it.\n" +
			"A running authority is examined with its own settings, and a stopped one with this command's.\n" +
			"The exit code is 1 if any check fails.",
		Example: "  authority doctor", Args: cobra.NoArgs, RunE: a.doctor,
	}), a.statusCommand()}
}

func (a *app) doctor(cmd *cobra.Command, args []string) error {
	sockets, examinable := a.checkSockets(cmd.Context())
	findings := []*pb.Finding{sockets}
	diagnose := a.withAdmin(func(cmd *cobra.Command, _ []string, admin pb.AdminServiceClient) error {
		response, err := admin.Diagnose(cmd.Context(), &pb.DiagnoseRequest{})
		findings = append(findings, response.GetFindings()...)
		return err
	})
	if examinable {
		if err := diagnose(cmd, args); err != nil {
			findings = append(findings, failure("stores", err, a.fixForStores(err)))
		}
	}

	if command.WantsJSON(cmd) {
		if err := command.JSON(cmd, findings); err != nil {
			return err
		}
	} else {
		printFindings(cmd, findings)
	}
	if slices.ContainsFunc(findings, func(f *pb.Finding) bool { return f.GetResult() == string(doctor.Fail) }) {
		return &command.Exit{Code: 1}
	}
	return nil
}

func (a *app) fixForStores(err error) string {
	switch {
	case a.initialised() != nil:
		return "Run authority init."
	case errors.Is(err, heldfs.ErrLocked):
		return "An authority runs with other sockets. Set AUTHORITY_RUN_DIR as it is set for that one."
	}
	return doctor.StoresFix
}

func failure(check string, err error, fix string) *pb.Finding {
	return &pb.Finding{Check: check, Result: string(doctor.Fail), Detail: strings.ToValidUTF8(status.Convert(err).Message(), "?"), Fix: fix}
}

// checkSockets also tells whether the rest can be examined: through the admin
// socket, or directly because nothing listens on it.
func (a *app) checkSockets(ctx context.Context) (_ *pb.Finding, examinable bool) {
	switch serving, err := a.serving(); {
	case err != nil:
		return failure("sockets", err, "Set AUTHORITY_RUN_DIR to a short path of your own, the same for every command."), false
	case !serving:
		return failure("sockets", fmt.Errorf("no authority is listening on %s", a.AdminSocket()),
			"Start authority serve, and ipc-bridge serve. If they run, set AUTHORITY_RUN_DIR as it is set for them."), true
	}
	adminErr := checkSocket(ctx, a.AdminSocket())
	if err := errors.Join(adminErr, checkSocket(ctx, a.AgentSocket())); err != nil {
		return failure("sockets", err, "Restart the authority, as the user who runs this command."), adminErr == nil
	}
	return &pb.Finding{Check: "sockets", Result: string(doctor.OK), Detail: "both answer in " + a.RunDir}, true
}

func checkSocket(ctx context.Context, socket string) error {
	conn, err := rpc.Dial(socket)
	if err != nil {
		return err
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(ctx, healthPatience)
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
