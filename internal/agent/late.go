package agent

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/host-authority/host-authority/internal/wire/ipc"
)

var lateTool = tool[lateRequest, lateResult]{
	name: "running_late", effect: destructive, openWorld: true, call: Client.late,
	description: "Tell of lateness for a meeting that the owner is driving to. prepare asks the owner, before " +
		"the event, whether one person in it may be emailed; only the owner can say yes. poll has the host " +
		"send what is due, at most two messages for an event, so send none yourself. status counts. " +
		"cancel withdraws a proposal. For the main group only.",
	use: "late", short: "Say that the owner is running late for a meeting", print: printLate,
}

var latePower = withCommands(lateTool, func(in *lateRequest) *string { return &in.Operation },
	[]workflowCommand[lateRequest]{
		{
			"prepare", "Ask the owner whether one person may be emailed if they run late",
			"--event-id 7kq2m0v5 --recipient guest@example.org", bindProposal,
		},
		{"poll", "Have the host send whatever is due", "", nil},
		{"status", "Count the proposals and the last week's messages", "", nil},
		{"cancel", "Withdraw a proposal, even an approved one", "--proposal-id 5f0c2a9be174", bindProposalID},
	})

func bindProposal(cmd *cobra.Command, in *lateRequest) {
	cmd.Flags().StringVar(&in.EventID, "event-id", "", "the event's `id` in the primary calendar")
	cmd.Flags().StringVar(&in.Recipient, "recipient", "", "one `mailbox` that occurs in the event")
	requireFlags(cmd, "event-id", "recipient")
}

func bindProposalID(cmd *cobra.Command, in *lateRequest) {
	cmd.Flags().StringVar(&in.ProposalID, "proposal-id", "", "the `id` that prepare gave")
	requireFlags(cmd, "proposal-id")
}

type lateRequest struct {
	Operation  string `json:"operation" jsonschema:"prepare, poll, status or cancel"`
	EventID    string `json:"event_id,omitempty" jsonschema:"for prepare: the event's id in the primary calendar"`
	Recipient  string `json:"recipient,omitempty" jsonschema:"for prepare: one email address that occurs in the event"`
	ProposalID string `json:"proposal_id,omitempty" jsonschema:"for cancel"`
}

// lateResult has the one member that the operation gives.
type lateResult struct {
	Proposal *ipc.LateProposal `json:"proposal,omitempty"`
	Poll     *ipc.LateCounts   `json:"poll,omitempty"`
	Status   *ipc.LateStatus   `json:"status,omitempty"`
}

func (c Client) late(ctx context.Context, in lateRequest) (_ *lateResult, err error) {
	asked := ipc.Workflow{
		Type: ipc.TypeLate, Operation: in.Operation,
		EventID: in.EventID, Recipient: in.Recipient, ProposalID: in.ProposalID,
	}
	var result lateResult
	switch in.Operation {
	case "prepare", "cancel":
		if in.Operation == "prepare" && (in.EventID == "" || in.Recipient == "") {
			return nil, invalidf("prepare needs an event_id and a recipient")
		}
		if in.Operation == "cancel" && in.ProposalID == "" {
			return nil, invalidf("cancel needs a proposal_id")
		}
		result.Proposal, err = runWorkflow[ipc.LateProposal](ctx, c, asked)
	case "poll":
		result.Poll, err = runWorkflow[ipc.LateCounts](ctx, c, asked)
	case "status":
		result.Status, err = runWorkflow[ipc.LateStatus](ctx, c, asked)
	default:
		err = invalidf("the operation %.40q is not prepare, poll, status or cancel", in.Operation)
	}
	if err != nil {
		return nil, err
	}
	return &result, nil
}

func printLate(cmd *cobra.Command, result *lateResult) error {
	counts := func(c ipc.LateCounts) string {
		return fmt.Sprintf("notices sent: %d, emails sent: %d, uncertain: %d, not sent: %d, events held: %d",
			c.OwnerSent, c.RecipientSent, c.Uncertain, c.Attempts-c.OwnerSent-c.RecipientSent-c.Uncertain, c.Held)
	}
	switch {
	case result.Proposal != nil:
		return printLines(cmd, result.Proposal, strings.TrimSuffix(result.Proposal.Text, "\n"))
	case result.Poll != nil:
		return printLines(cmd, result.Poll, counts(*result.Poll))
	}
	status := result.Status
	return printLines(cmd, status, fmt.Sprintf("proposals pending: %d, approved: %d", status.Pending, status.Approved),
		"in the last week, "+counts(status.LateCounts))
}
