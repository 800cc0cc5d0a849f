package torture_test

import (
	"context"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"

	"github.com/host-authority/host-authority/internal/bridge"
	"github.com/host-authority/host-authority/internal/core/state"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/sample"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/dev/testbed"
	"github.com/host-authority/host-authority/internal/dev/workflowtest"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/refusal"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

const (
	killsSubject          = "real kills"
	longKills, shortKills = 1000, 12
	// A poll can take longer than the time between two kills, so those wait for an overdue request.
	overdueAfter = 2 * time.Second
)

// load is agents that keep asking through task files, a runner and an owner with a phone, on a real disk.
type load struct {
	*testbed.Host
	t       *testing.T
	sim     *simulator.Simulator
	replies atomic.Int64
	// overdue counts the requests that have waited for longer than overdueAfter.
	overdue atomic.Int64
	household

	mu sync.Mutex
	// These say, by request id, whether the effect was acknowledged or left uncertain.
	controls, runs map[string]bool
}

func TestRealKills(t *testing.T) {
	t.Parallel()
	folders := []string{"family", "work"}
	l := &load{Host: testbed.New(t), t: t, controls: map[string]bool{}, runs: map[string]bool{}}
	l.TasksEnabled, l.sim = true, l.WithTessie()
	l.enableWorkflows()
	l.WithHarness()
	processes := map[string]*testbed.Process{"authority": l.Serve(), "ipc-bridge": l.Bridge()}

	for _, folder := range append(folders, asking) {
		l.AddGroup(folder, "trusted")
		l.Run("policy", "grant", folder, "owner")
	}
	l.Run("rules", "add", "ask", "--group", asking, "--control", "share")
	l.bot = l.PairPhone()
	// Kills can leave every message uncertain, so one meeting goes first to show that an email can be sent.
	if l.runLate(workflowtest.Main); len(l.gmail.Sent()) != 1 {
		t.Fatal("no email is sent even without a kill")
	}

	ctx, stop := context.WithCancel(t.Context())
	var agents sync.WaitGroup
	defer agents.Wait()
	defer stop()
	keepUp := func(folder string, works ...func(folder string)) {
		for _, work := range works {
			agents.Go(func() {
				for ctx.Err() == nil && !t.Failed() {
					work(folder)
				}
			})
		}
	}
	for _, folder := range folders {
		grantRule(t, l.Host, folder)
		keepUp(folder, l.control, l.control, l.read, l.run, l.changeTasks)
	}
	keepUp(asking, l.askTheOwner)
	keepUp(workflowtest.Main, l.charge, l.runLate)
	go l.answerCards(t.Context())
	agents.Go(func() { l.runDueTasks(ctx, folders[0]) })

	kills, random := shortKills, random(t)
	if *long {
		kills = longKills
	}
	for range kills {
		// Now and then no reply is awaited, so that a kill lands in a start.
		enough := l.replies.Load() + max(0, random.Int64N(40)-8)
		expect.Eventually(t, "more replies come", func() bool {
			return l.replies.Load() >= enough && l.overdue.Load() == 0 || t.Failed()
		})
		time.Sleep(time.Duration(random.Int64N(int64(15 * time.Millisecond))))
		name := []string{"authority", "ipc-bridge"}[random.IntN(2)]
		if processes[name].Exited() || t.Failed() {
			t.Fatalf("stopping early; %s said: %s", name, processes[name].Output())
		}
		processes[name].Kill()
		processes[name] = l.Start(l.Command(name, "serve"))
		totals.add(killsSubject, "kills of "+name, 1)
	}
	stop()
	agents.Wait()
	expect.Eventually(t, "the authority serves", l.Serving)
	l.charge(workflowtest.Main)
	l.settle(folders)
	l.settleMessages()
}

// ask writes a task file and waits for its reply, which may only be a success
// or one of the tolerated refusals.
func (l *load) ask(folder, id, what string, body ipc.Body, tolerated ...refusal.Code) (reply ipc.RawReply, succeeded bool) {
	timer := time.AfterFunc(overdueAfter, func() { l.overdue.Add(1) })
	defer func() {
		if !timer.Stop() {
			l.overdue.Add(-1)
		}
	}()
	dir := filepath.Join(l.IPCDir, folder)
	draft := filepath.Join(dir, ipc.TasksDir, id)
	file, err := ipc.Request{ID: id, Session: ipc.DefaultSession, Body: body}.Encode()
	if err = errors.Join(err, os.WriteFile(draft, file, 0o600), os.Rename(draft, draft+ipc.RequestSuffix)); err == nil {
		ctx, cancel := context.WithTimeout(l.t.Context(), expect.Patience)
		defer cancel()
		file, err = takeReply(ctx, dir, id, l.t.Failed)
	}
	if err == nil {
		reply, err = ipc.ParseReply(file)
	}
	switch {
	case err != nil:
		l.t.Errorf("no reply to one of the %s: %v", what, err)
		return reply, false
	case reply.Error == nil:
		totals.add(killsSubject, what+" answered", 1)
	case slices.Contains(tolerated, reply.Error.Code):
		totals.add(killsSubject, what+" answered "+string(reply.Error.Code), 1)
	default:
		l.t.Errorf("one of the %s, %s, was refused: %s", what, id, file)
	}
	l.replies.Add(1)
	return reply, reply.Error == nil
}

func (l *load) remember(promises map[string]bool, id string, acknowledged bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	promises[id] = acknowledged
}

func (l *load) control(folder string) {
	id := ipc.NewID()
	_, done := l.ask(folder, id, "controls", testbed.Share(id), refusal.Uncertain)
	l.remember(l.controls, id, done)
}

func (l *load) run(folder string) {
	id := ipc.NewID()
	_, done := l.ask(folder, id, "harness runs", ipc.RunHarness{Name: sample.Name, Subcommand: "add", Args: []string{id}}, refusal.Uncertain)
	l.remember(l.runs, id, done)
}

func (l *load) read(folder string) {
	l.ask(folder, ipc.NewID(), "reads", ipc.Policy{})
	l.ask(folder, ipc.NewID(), "reads", ipc.Vehicle{Method: http.MethodGet, Path: "/" + simulator.OwnedVIN + "/state"})
}

// changeTasks takes a task through its life. Scheduling it twice would be
// refused, and cancelling it twice would find it absent.
func (l *load) changeTasks(folder string) {
	id := ipc.NewID()
	var reply ipc.RawReply
	for _, operation := range []ipc.Body{
		ipc.ScheduleTask{TaskID: id, Prompt: "first", ScheduleType: "interval", ScheduleValue: "86400000"},
		ipc.UpdateTask{TaskID: id, Prompt: new("second")},
		ipc.PauseTask{TaskID: id},
		ipc.ResumeTask{TaskID: id},
		ipc.CancelTask{TaskID: id},
	} {
		reply, _ = l.ask(folder, ipc.NewID(), "task operations", operation)
	}
	if !strings.Contains(string(reply.Data), `"outcome":"cancelled"`) {
		l.t.Errorf("the receipt is %s", reply.Data)
	}
}

// runDueTasks is a runner that always has one more task coming due.
func (l *load) runDueTasks(ctx context.Context, folder string) {
	seen := map[string]bool{}
	for ctx.Err() == nil && !l.t.Failed() {
		due := time.Now().UTC().Format("2006-01-02T15:04:05.000Z")
		l.ask(folder, ipc.NewID(), "task operations", ipc.ScheduleTask{TaskID: "due-" + ipc.NewID(), Prompt: "now", ScheduleType: "once", ScheduleValue: due})
		connected, leave := context.WithTimeout(ctx, 200*time.Millisecond)
		dispatches, err := l.Admin.DispatchTasks(connected, &pb.DispatchTasksRequest{}, grpc.WaitForReady(true))
		for err == nil {
			var dispatch *pb.DispatchTasksResponse
			if dispatch, err = dispatches.Recv(); err != nil {
				break
			}
			id := dispatch.GetTask().GetId()
			if seen[id] {
				l.t.Errorf("task %s was dispatched twice", id)
			}
			seen[id] = true
			_, err = l.Admin.ReportDispatch(connected, &pb.ReportDispatchRequest{DispatchId: dispatch.GetDispatchId(), Succeeded: true})
		}
		leave()
	}
	totals.add(killsSubject, "tasks dispatched", len(seen))
}

// settle compares what the agents were told with what happened, and checks that
// no request or second reply is left over.
func (l *load) settle(folders []string) {
	notes := map[string]int{}
	for _, folder := range folders {
		for _, line := range strings.Fields(string(expect.Must(os.ReadFile(filepath.Join(l.DataDir, state.WorkspacesDir, folder, sample.Book))))) {
			notes[line]++
		}
	}
	l.compare("controls", l.controls, l.sim.Effects, l.sim.Effects("")-l.sim.Effects(setLimit))
	l.compare("harness runs", l.runs, func(id string) int { return notes[id] }, sumOf(notes)-len(folders))

	for _, pattern := range []string{"*/tasks/*", "*/input-*/*", ipc.ErrorsDir + "/*", bridge.SpoolDir + "/*/*"} {
		if left := expect.Must(filepath.Glob(filepath.Join(l.IPCDir, pattern))); len(left) > 0 {
			l.t.Errorf("left over: %q", left)
		}
	}
	for _, task := range expect.Must(l.Admin.ListTasks(l.t.Context(), &pb.ListTasksRequest{})).GetTasks() {
		if task.GetScheduleType() != "once" {
			l.t.Errorf("a cancelled task is back: %v", task)
		}
	}
	l.Run("log", "verify")
}

func (l *load) compare(what string, promises map[string]bool, effectsOf func(id string) int, total int) {
	asked := 0
	for id, acknowledged := range promises {
		effects := effectsOf(id)
		if asked += effects; effects > 1 || acknowledged && effects == 0 {
			l.t.Errorf("one of the %s, %s, had %d effects; acknowledged: %t", what, id, effects, acknowledged)
		}
	}
	if asked != total || total == 0 {
		l.t.Errorf("the %s had %d effects, of which %d were asked for", what, total, asked)
	}
	totals.add(killsSubject, what+" that had their one effect", total)
}

func sumOf(counts map[string]int) (sum int) {
	for _, count := range counts {
		sum += count
	}
	return sum
}
