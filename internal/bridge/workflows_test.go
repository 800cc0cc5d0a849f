package bridge

import (
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protojson"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/wire/ipc"
)

func parseWorkflow(name, id, payload string) (ipc.Request, error) {
	_, request, err := ipc.ParseRequest([]byte(
		`{"type":"tessie_` + name + `_request","requestId":"` + id + `","sessionName":"default","payload":` + payload + `}`,
	))
	return request, err
}

const estimate = `"estimate","vehicle":"Red","distance_km":0.0,"departure":"2027-03-02T09:30:00.123456789-06:00"`

func TestEachOperationOfAWorkflowBecomesItsOwnCall(t *testing.T) {
	queues := map[*queue]bool{}
	for _, c := range [][3]string{
		{"brief", `"summary"`, `{"briefSummary":{}}`},
		{"charge", `"poll"`, `{"chargePoll":{}}`},
		{"charge", `"status"`, `{"chargeStatus":{}}`},
		{"charge", estimate, `{"chargeEstimate":{"vehicle":"Red","departure":"2027-03-02T15:30:00.123456789Z"}}`},
		{"late", `"poll"`, `{"latePoll":{}}`},
		{"late", `"status"`, `{"lateStatus":{}}`},
		{"late", `"prepare","event_id":"e","recipient":"r"`, `{"latePrepare":{"eventId":"e","recipient":"r"}}`},
		{"late", `"cancel","proposal_id":"p"`, `{"lateCancel":{"proposalId":"p"}}`},
	} {
		request, err := parseWorkflow(c[0], ipc.NewID(), `{"schema_version":1,"operation":`+c[1]+`}`)
		expect.OK(t, err)
		// What this end's own client writes means the same.
		file, err := request.Encode()
		expect.OK(t, err)
		_, request, err = ipc.ParseRequest(file)
		expect.OK(t, err)
		call, err := protojson.Marshal(workflowRequest(request.Body.(ipc.Workflow)))
		expect.OK(t, err)
		expect.Equal(t, strings.ReplaceAll(string(call), " ", ""), c[2])
		key, _ := route(request.Body)
		queues[key.queue] = true
	}
	expect.Equal(t, len(queues), 3)
}

func TestAWorkflowsPayloadIsExact(t *testing.T) {
	const head = `{"schema_version":1,"operation":`
	for _, c := range [][2]string{
		{"brief", `"summary"`}, {"brief", `{"operation":"summary"}`}, {"brief", `{"schema_version":true,"operation":"summary"}`},
		{"brief", `{"schema_version":2,"operation":"summary"}`}, {"brief", head + `"poll"}`},
		{"brief", head + `"summary","timezone":"UTC"}`}, {"brief", head + `"summary","vehicle":""}`},
		{"charge", head + `"poll","operation":"poll"}`}, {"charge", head + `"estimate"}`},
		{"charge", head + strings.Replace(estimate, "0.0", "null", 1) + `}`},
		{"charge", head + strings.Replace(estimate, "-06:00", "", 1) + `}`},
		{"late", head + `"prepare","event_id":"e","proposal_id":"p"}`},
	} {
		if request, err := parseWorkflow(c[0], ipc.NewID(), c[1]); err == nil || request.ID == "" {
			t.Errorf("%s %s: got %+v, %v", c[0], c[1], request, err)
		}
	}
	_, err := parseWorkflow("brief", "short", head+`"summary"}`)
	expect.Says(t, err, "32 lowercase hex")
}
