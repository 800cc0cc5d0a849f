package server_test

import (
	"io"
	"log/slog"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/dev/testbed"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

func TestMetricsCountByVerdictAndNameNobody(t *testing.T) {
	t.Parallel()
	h := testbed.New(t)
	sim := h.WithTessie()
	h.MetricsAddr, h.LogLevel = "127.0.0.1:0", slog.LevelInfo
	authority := h.Serve()
	h.AddGroup("owner", "main")
	h.AddGroup("read", "trusted")
	sim.Intercept(func(r simulator.Request) *simulator.Fault {
		return map[string]*simulator.Fault{"POST": {Drop: true}}[r.Method]
	})
	for _, folder := range []string{"owner", "read", "read"} {
		_, _ = h.Agent.Request(t.Context(), &pb.RequestRequest{
			Group: folder, RequestId: ipc.NewID(), Method: "POST", Path: "/" + simulator.OwnedVIN + "/command/lock", Confirmation: new("Red:lock"),
		})
	}
	response, err := http.Get(regexp.MustCompile(`http://\S+`).FindString(authority.Output()))
	expect.OK(t, err)
	defer response.Body.Close()
	metrics, err := io.ReadAll(response.Body)
	expect.OK(t, err)
	expect.Says(t, metrics,
		`authority_calls_total{rpc="Request",verdict="denied"} 2`, `authority_call_seconds_count{rpc="Request",verdict="uncertain"} 1`,
		"authority_queue_depth 0", "authority_pending_approvals 0", "authority_uncertain_commands 1")
	expect.Equal(t, strings.Contains(string(metrics), simulator.OwnedVIN) || strings.Contains(string(metrics), "chat.test"), false)
	expect.Equal(t, authority.Stop(), 0)
}
