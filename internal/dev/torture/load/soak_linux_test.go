package load_test

import (
	"fmt"
	"maps"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/dev/testbed"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/rpc"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

// step is one request of the soak, and how it must end.
type step struct {
	folder string
	body   ipc.Body
	want   string
}

// A round is this many clients that each make these requests. The first writes
// task files, and the others call.
const (
	clients        = 5
	clientRequests = 200
)

// mix is one client's requests. Whatever could be kept by its name has a fresh
// one. The clients take turns at what is slow.
func mix(round, client int) []step {
	fresh := fmt.Sprintf("r%d-c%d", round, client)
	var steps []step
	for _, body := range lifeOfTask(fresh) {
		steps = append(steps, step{"none", body, ok})
	}
	steps = append(steps, step{"control", vehicle("flash"), ok}, step{"owner", vehicle("vehicles"), ok}, step{"read", vehicle("state"), ok},
		step{"read", vehicle(failing), "503"}, step{"none", ipc.PauseTask{TaskID: fresh}, "task_not_found"},
		step{"control", vehicle("battery"), ok}, step{"owner", ipc.ListHarnesses{}, ok})
	if round%clients == client {
		steps = append(steps, [][]step{
			{{"control", notes("echo", fresh), ok}},
			{{"owner", vehicle(dropped), "gateway"}},
			{{"control", with(vehicle("lock"), func(v *ipc.Vehicle) { v.Confirmation = &fresh }), "confirmation"}},
		}[round/clients%3]...)
	}
	// Without a folder there can be no file, so that client's stranger is one with no role.
	stranger := step{fresh, ipc.Policy{}, "unknown_group"}
	if client == 0 {
		stranger = step{"none", ipc.Policy{}, "denied"}
	}
	cheap := []step{
		{"owner", ipc.Policy{}, ok}, {"control", ipc.Policy{}, ok}, {"read", ipc.Policy{}, ok},
		{"read", vehicle("unlock"), "denied"}, {"read", vehicle("location"), "denied"}, {"none", notes("unlisted"), "denied"},
		{"owner", ipc.Vehicle{Method: "GET", Path: "/" + fresh}, "invalid_request"}, stranger,
	}
	for i := 0; len(steps) < clientRequests; i++ {
		steps = append(steps, cheap[i%len(cheap)])
	}
	return steps
}

// Tessie fails one read. The gateway drops the connection of another, which has
// the authority make its route and tunnels anew.
const failing, dropped = "tire_pressure", "drivers"

// soak is a rig under mixed requests.
type soak struct {
	*rig
	rounds     int
	outcomes   map[string]int
	dispatched atomic.Int64
}

func (s *soak) round() {
	s.t.Helper()
	steps, got := make([][]step, clients), make([][]string, clients)
	var calling errgroup.Group
	for client := range clients {
		steps[client] = mix(s.rounds, client)
		if client > 0 {
			calling.Go(func() (err error) {
				got[client], err = s.callAll(steps[client])
				return err
			})
		}
	}
	var ids []string
	for i, step := range steps[0] {
		ids = append(ids, s.Send(step.folder, fmt.Sprintf("%016x%016x", s.rounds, i), step.body))
	}
	for i, step := range steps[0] {
		got[0] = append(got[0], s.collect(step.folder, ids[i]).outcome)
	}
	expect.OK(s.t, calling.Wait())
	for client := range clients {
		for i, step := range steps[client] {
			if s.outcomes[got[client][i]]++; got[client][i] != step.want {
				s.t.Fatalf("round %d, client %d: %+v ended %s", s.rounds, client, step, got[client][i])
			}
		}
	}
	if s.rounds%10 == 0 {
		s.visit(fmt.Sprint("guest", s.rounds))
	}
	s.rounds++
}

// callAll makes the calls over a connection of their own.
func (s *soak) callAll(steps []step) (outcomes []string, err error) {
	conn, err := rpc.Dial(s.AgentSocket())
	if err != nil {
		return nil, err
	}
	for _, step := range steps {
		outcomes = append(outcomes, answerOf(call(s.t.Context(), pb.NewAuthorityServiceClient(conn), step.folder, ipc.NewID(), step.body)).outcome)
	}
	return outcomes, conn.Close()
}

// visit is a group that comes, has a task dispatched, is told no, writes nonsense and goes.
// A group that stayed would reach the limit on questions that get no yes.
func (s *soak) visit(folder string) {
	s.t.Helper()
	s.AddGroup(folder, "trusted")
	before := s.dispatched.Load()
	due := ipc.ScheduleTask{Prompt: "now", ScheduleType: "once", ScheduleValue: time.Now().UTC().Format(time.RFC3339)}
	expect.Equal(s.t, s.byFile(folder, due).outcome, ok)
	expect.Eventually(s.t, "the task is dispatched", func() bool { return s.dispatched.Load() > before })
	expect.Equal(s.t, s.byFile(folder, notes("fail", "1", folder)).outcome, "approval_denied")
	id := ipc.NewID()
	s.WriteTaskFile(folder, id+ipc.RequestSuffix, floods["malformed"](id))
	expect.Equal(s.t, s.collect(folder, id).outcome, "invalid_request")
	_, err := s.Admin.RemoveGroup(s.t.Context(), &pb.RemoveGroupRequest{Folder: folder})
	expect.OK(s.t, err)
}

func (s *soak) standInForRunner() {
	s.t.Helper()
	ctx := s.t.Context()
	runs, err := s.Admin.DispatchTasks(ctx, &pb.DispatchTasksRequest{})
	expect.OK(s.t, err)
	go func() {
		for run, err := runs.Recv(); err == nil; run, err = runs.Recv() {
			if _, err := s.Admin.ReportDispatch(ctx, &pb.ReportDispatchRequest{DispatchId: run.GetDispatchId(), Succeeded: true}); err == nil {
				s.dispatched.Add(1)
			}
		}
	}()
}

// gauges are read between rounds. Idle tunnels are left out of the authority's
// descriptors, since their number is that of the last burst; a limit bounds it.
func (s *soak) gauges() map[string]float64 {
	s.t.Helper()
	descriptors := func(p *testbed.Process) int {
		open, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", p.Process.Pid))
		expect.OK(s.t, err)
		return len(open)
	}
	atMost(s.t, "tunnels", s.sim.OpenTunnels(), 32)
	return map[string]float64{
		"authority descriptors": float64(descriptors(s.authority) - s.sim.OpenTunnels()),
		"authority goroutines":  float64(s.number(s.metrics(), "go_goroutines")),
		"authority MiB":         s.memory(s.authority, "RssAnon"),
		"bridge descriptors":    float64(descriptors(s.bridge)),
		"bridge MiB":            s.memory(s.bridge, "RssAnon"),
	}
}

// lowest runs the rounds and returns the least that each gauge read. What leaks
// raises that floor, and what is only on its way out does not.
func (s *soak) lowest(rounds int) map[string]float64 {
	s.t.Helper()
	floor := map[string]float64{}
	for range rounds {
		s.round()
		for range sized(5, 1) {
			time.Sleep(2 * time.Millisecond)
			for name, value := range s.gauges() {
				if before, known := floor[name]; !known || value < before {
					floor[name] = value
				}
			}
		}
	}
	return floor
}

// bridgeGoroutines ends the bridge, which tells its goroutines in no other way.
// The runtime's own are left out.
func (s *soak) bridgeGoroutines() float64 {
	s.t.Helper()
	expect.OK(s.t, s.bridge.Process.Signal(syscall.SIGQUIT))
	s.bridge.Exit()
	dump := s.bridge.Output()
	expect.Says(s.t, dump, "created by github.com/host-authority/")
	return float64(len(regexp.MustCompile(`(?m)^created by `).FindAllString(dump, -1)) - strings.Count(dump, "\ncreated by runtime."))
}

func TestSoakLeavesBothProgramsFlat(t *testing.T) {
	t.Parallel()
	s := &soak{rig: newRig(t, withMetrics), outcomes: map[string]int{}}
	s.standInForOwner()
	s.standInForRunner()
	s.sim.Intercept(func(request simulator.Request) *simulator.Fault {
		return map[string]*simulator.Fault{failing: {Status: 503}, dropped: {Drop: true}}[path.Base(request.Path)]
	})
	fresh := s.bridgeGoroutines()
	s.startBridge()

	// The first tenth fills the caches. The second is compared with the last.
	run := func(rounds int) {
		for range rounds {
			s.round()
		}
	}
	run(sized(1, scaled(100)))
	early := s.lowest(sized(1, scaled(100)))
	run(sized(0, scaled(700)))
	late := s.lowest(sized(1, scaled(100)))
	peaks := s.peaks()
	early["bridge goroutines"], late["bridge goroutines"] = fresh, s.bridgeGoroutines()

	requests := s.rounds * clients * clientRequests
	count("soak", "%d requests, %d of them by file; each ended as it should: %v", requests, requests/clients, s.outcomes)
	count("soak", "%d controls reached the car; %d groups came, had a task dispatched and went", s.sim.Effects(""), s.dispatched.Load())
	expect.Equal(t, s.sim.Effects(""), s.rounds*clients)
	for _, name := range slices.Sorted(maps.Keys(early)) {
		count("soak", "%s: %.4g early, %.4g at the end", name, early[name], late[name])
		// In the long form 4 MiB is five bytes for each request.
		atMost(t, "growth in "+name, late[name]-early[name], sized(10.0, 4.0))
	}
	count("soak", "%s", peaks)
	expect.Says(t, s.Run("log", "verify"), "The chain holds")
}
