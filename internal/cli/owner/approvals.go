package owner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"
	"google.golang.org/protobuf/proto"

	"github.com/host-authority/host-authority/internal/base/printable"
	"github.com/host-authority/host-authority/internal/cli/command"
	"github.com/host-authority/host-authority/internal/core/approval"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

func (a *app) approvalsCommand() *cobra.Command {
	var always bool
	approve := &cobra.Command{
		Use: "approve ID", Short: "Allow a pending request",
		Example: "  authority approvals approve k3vq7xw2ma", Args: cobra.ExactArgs(1),
		RunE: a.withServer(func(cmd *cobra.Command, args []string, admin pb.AdminServiceClient) error {
			if err := showProposal(cmd, admin, args[0]); err != nil {
				return err
			}
			if always {
				return printAnswer(cmd, admin, args[0], pb.Answer_ANSWER_ALWAYS)
			}
			return printAnswer(cmd, admin, args[0], pb.Answer_ANSWER_ONCE)
		}),
	}
	approve.Flags().BoolVar(&always, "always", false,
		"also allow this group the same subcommand, or the same control of the same vehicle, from now on")
	deny := &cobra.Command{
		Use: "deny ID", Short: "Refuse a pending request",
		Example: "  authority approvals deny k3vq7xw2ma", Args: cobra.ExactArgs(1),
		RunE: a.withServer(func(cmd *cobra.Command, args []string, admin pb.AdminServiceClient) error {
			return printAnswer(cmd, admin, args[0], pb.Answer_ANSWER_DENY)
		}),
	}
	list := command.WithJSON(&cobra.Command{
		Use: "list", Short: "List the requests that wait for you", Example: "  authority approvals list",
		Args: cobra.NoArgs,
		RunE: a.withServer(listApprovals),
	})
	watch := command.WithJSON(&cobra.Command{
		Use: "watch", Short: "Print each request as it arrives and as it ends",
		Example: "  authority approvals watch --json", Args: cobra.NoArgs,
		RunE: a.withServer(watchApprovals),
	})
	cmd := command.Heading("approvals", "Answer agents' requests, as they arrive", list, watch, approve, deny)
	cmd.Example = "  authority approvals\n" + cmd.Example
	cmd.Args, cmd.RunE = cobra.NoArgs, a.withServer(runDialog)
	return cmd
}

// showProposal prints the request with that id if it is a lasting one, and at a terminal asks once more.
// An agent can hand the owner such an id in a chat, with a false account of what it is for.
func showProposal(cmd *cobra.Command, admin pb.AdminServiceClient, id string) error {
	response, err := admin.ListApprovals(cmd.Context(), &pb.ListApprovalsRequest{})
	for _, a := range response.GetApprovals() {
		if a.GetId() != id || !a.GetLasting() {
			continue
		}
		columns, _ := screenSize()
		owner := prompter{cmd: cmd}
		owner.say("%s", strings.Join(questionRows(a, columns), "\n"))
		if term.IsTerminal(int(os.Stdin.Fd())) && !owner.confirm("Approve?", false) {
			return errors.New("it was not approved")
		}
	}
	return err
}

func printAnswer(cmd *cobra.Command, admin pb.AdminServiceClient, id string, answer pb.Answer) error {
	request := &pb.AnswerApprovalRequest{Id: id, Answer: answer, Via: "authority approvals " + cmd.Name()}
	response, err := admin.AnswerApproval(cmd.Context(), request)
	if err == nil {
		command.Printf(cmd, "%s\n", ending(response.GetApproval()))
	}
	return err
}

// ending says what became of an approval.
func ending(a *pb.Approval) string { return fmt.Sprintf("Request %s: %s", a.GetId(), a.GetEnding()) }

func listApprovals(cmd *cobra.Command, _ []string, admin pb.AdminServiceClient) error {
	response, err := admin.ListApprovals(cmd.Context(), &pb.ListApprovalsRequest{})
	if err != nil {
		return err
	}
	table := command.Table{
		Header: "ID\tGROUP\tOF\tPIN\tNETWORK\tEXPIRES\tCALL",
		Empty:  "Nothing waits for you. Run authority approvals to answer questions as they come.",
	}
	err = command.List(cmd, response.GetApprovals(), table, func(a *pb.Approval) []string {
		return slices.Concat([]string{a.GetId(), a.GetGroup()}, subjectCells(a),
			[]string{command.Time(a.GetExpiresAt().AsTime()), strings.Join(callWords(a), " ")})
	})
	for _, a := range response.GetApprovals() {
		if a.GetLasting() && !command.WantsJSON(cmd) { // no row has room for all that a yes would allow
			columns, _ := screenSize()
			command.Printf(cmd, "%s", strings.Join(questionRows(a, columns), "\n"))
		}
	}
	return err
}

// subjectCells names the vehicle, or the harness with its pin and its network.
func subjectCells(a *pb.Approval) []string {
	if a.GetHarness() == "" {
		return []string{cmp.Or(a.GetVehicle(), "-"), "-", "-"}
	}
	pin, network := "verified", "closed"
	if a.GetPinFault() != "" {
		pin = "NOT VERIFIED"
	}
	if a.GetNetwork() {
		network = "OPEN"
	}
	return []string{a.GetHarness() + " " + a.GetVersion(), pin, network}
}

func callWords(a *pb.Approval) []string {
	if a.GetLasting() {
		return []string{a.GetSummary()}
	}
	words := append(quoteEach(a.GetGlobalFlags()), a.GetSubcommand()+a.GetAction())
	words = append(words, quoteEach(a.GetArgs())...)
	for _, name := range slices.Sorted(maps.Keys(a.GetParameters())) {
		words = append(words, name+"="+printable.Quote(a.GetParameters()[name]))
	}
	return words
}

func quoteEach(texts []string) (quoted []string) {
	for _, text := range texts {
		quoted = append(quoted, printable.Quote(text))
	}
	return quoted
}

func watchApprovals(cmd *cobra.Command, _ []string, admin pb.AdminServiceClient) error {
	return followApprovals(cmd.Context(), admin, func(a *pb.Approval) error {
		switch {
		case command.WantsJSON(cmd):
			return command.JSONLine(cmd, a)
		case isPending(a):
			columns, _ := screenSize()
			command.Printf(cmd, "%s\n", strings.Join(questionRows(a, columns), "\n"))
		default:
			command.Printf(cmd, "\n%s\n", ending(a))
		}
		return nil
	})
}

func isPending(a *pb.Approval) bool { return a.GetState() == string(approval.Pending) }

// reconnectInterval is how often a watcher looks for a service that has stopped.
const reconnectInterval = 250 * time.Millisecond

// followApprovals tells of each approval until ctx ends, which is no error. Once
// it has reached the service, it outlasts any restart of it.
func followApprovals(ctx context.Context, admin pb.AdminServiceClient, tell func(*pb.Approval) error) error {
	var open []*pb.Approval
	for reached := false; ; time.Sleep(reconnectInterval) {
		stream, err := admin.WatchApprovals(ctx, &pb.WatchApprovalsRequest{})
		if err != nil && !reached && ctx.Err() == nil {
			return err
		}
		reached = true
		for err == nil {
			var response *pb.WatchApprovalsResponse
			if response, err = stream.Recv(); err != nil {
				break
			}
			a := response.GetApproval()
			open = slices.DeleteFunc(open, func(other *pb.Approval) bool { return other.GetId() == a.GetId() })
			if isPending(a) {
				open = append(open, a)
			}
			if err := tell(a); err != nil {
				return err
			}
		}
		if ctx.Err() != nil {
			return nil //nolint:nilerr // the owner interrupted
		}
		// A service that stops takes its questions with it.
		for _, a := range open {
			a = proto.CloneOf(a)
			a.State, a.Ending = string(approval.Withdrawn), "withdrawn, because the authority stopped; nothing ran."
			if a.GetLasting() {
				a.Ending = "set aside until the authority is back."
			}
			if err := tell(a); err != nil {
				return err
			}
		}
		open = nil
	}
}
