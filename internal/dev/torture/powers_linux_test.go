package torture_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/host-authority/host-authority/internal/dev/coretest"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/sample"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/dev/testbed"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

// enableTessie gives the groups in folders control of a simulated car.
func enableTessie(t *testing.T, h *testbed.Host, folders ...string) *simulator.Simulator {
	t.Helper()
	sim := h.Simulator()
	h.TessieEnabled = true

	var chats []string
	for _, folder := range folders {
		chats = append(chats, fmt.Sprintf("%q", coretest.JID(folder)))
	}
	policy := fmt.Sprintf(`{"schema_version":2,"vehicle_selection":"explicit","owner_chats":[%s],"control_chats":[],"read_chats":[],
		"vehicles":[{"vin":%q,"alias":"Red","shared":false}],"default_vehicle":null,"low_battery_percent":null}`,
		strings.Join(chats, ","), simulator.OwnedVIN)
	file := filepath.Join(h.Root, "policy.json")
	expect.OK(t, os.WriteFile(file, []byte(policy), 0o600))
	h.Run("init")
	h.Run("policy", "install", file)
	return sim
}

// runApproved asks for a run and gives the owner's answer if it is asked for.
func runApproved(ctx context.Context, h *testbed.Host, request *pb.RunHarnessRequest, answer pb.Answer) (*pb.RunHarnessResponse, error) {
	ctx, leave := context.WithCancel(ctx)
	defer leave()
	go func() {
		approvals, err := h.Admin.WatchApprovals(ctx, &pb.WatchApprovalsRequest{})
		for err == nil {
			var next *pb.WatchApprovalsResponse
			if next, err = approvals.Recv(); next.GetApproval().GetState() == "pending" {
				_, err = h.Admin.AnswerApproval(ctx, &pb.AnswerApprovalRequest{Id: next.GetApproval().GetId(), Answer: answer})
			}
		}
		leave() // nobody is left to answer
	}()
	return h.Agent.RunHarness(ctx, request)
}

// grantRule lets the folder's group add notes without being asked.
func grantRule(t *testing.T, h *testbed.Host, folder string) {
	t.Helper()
	request := &pb.RunHarnessRequest{Group: folder, RequestId: "grant", Name: sample.Name, Subcommand: "add", Args: []string{"granted"}}
	expect.OK(t, expect.ErrorOf(runApproved(t.Context(), h, request, pb.Answer_ANSWER_ALWAYS)))
}
