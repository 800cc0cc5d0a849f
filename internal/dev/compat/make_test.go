package compat_test

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"google.golang.org/protobuf/proto"

	"github.com/host-authority/host-authority/internal/core/state"
	"github.com/host-authority/host-authority/internal/dev/coretest"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/sample"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/dev/testbed"
	"github.com/host-authority/host-authority/internal/wire/refusal"
	"github.com/host-authority/host-authority/internal/wire/rpc"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

// maker has the real authority store one of everything.
type maker struct {
	*host
	ctx   context.Context
	calls []exchange
}

// keep makes a call whose answer must stand for good.
func (m *maker) keep(method string, request proto.Message, want refusal.Code) {
	m.t.Helper()
	e := m.call(method, request)
	expect.Equal(m.t, e.Refusal, want)
	m.calls = append(m.calls, e)
}

func (m *maker) done(_ any, err error) {
	m.t.Helper()
	expect.OK(m.t, err)
}

func makeFixture(t *testing.T, dir string) {
	m := &maker{host: newHost(t), ctx: t.Context()}
	harness, err := sample.Install(filepath.Join(m.Root, "harness"))
	expect.OK(t, err)
	m.HarnessRegistry = harness.Registry
	authority := m.Serve()

	m.storeGroups()
	m.storeControls()
	m.storeRuns()
	m.thinLog()
	m.storeTasks()
	m.Run("pause")
	m.keep(pb.AuthorityService_Request_FullMethodName, control("f", "unlock"), refusal.Paused)

	// A rule is in force only for one installation, which a fixture cannot hold.
	expect.OK(t, os.Remove(harness.Registry))
	m.keep(pb.AdminService_ListRules_FullMethodName, &pb.ListRulesRequest{}, "")
	m.keep(pb.AdminService_ListGroups_FullMethodName, &pb.ListGroupsRequest{}, "")
	m.keep(pb.AdminService_ListChats_FullMethodName, &pb.ListChatsRequest{}, "")
	m.keep(pb.AdminService_ListTasks_FullMethodName, &pb.ListTasksRequest{}, "")
	m.keep(pb.AdminService_ListJournal_FullMethodName, &pb.ListJournalRequest{}, "")
	m.keep(pb.AdminService_Timezone_FullMethodName, &pb.TimezoneRequest{}, "")
	m.keep(pb.AuthorityService_Policy_FullMethodName, &pb.PolicyRequest{Group: "control"}, "")
	expect.Equal(t, authority.Stop(), 0)

	// An owner may remove old files. These hold only what filled the log.
	whole := m.logFiles("events-*")
	for _, path := range whole[:len(whole)-1] {
		expect.OK(t, os.Remove(path))
	}
	saved, err := json.Marshal(answers{Log: m.verifyLog(), Calls: m.calls}, jsontext.WithIndent(" "))
	expect.OK(t, err, os.RemoveAll(dir))
	for _, store := range []string{state.AuthorityDir, state.TessieDir} {
		copyPrivately(t, filepath.Join(m.DataDir, store), filepath.Join(dir, dataDir, store))
	}
	expect.OK(t, os.WriteFile(filepath.Join(dir, answersFile), append(saved, '\n'), 0o600))
}

func (m *maker) storeGroups() {
	m.done(m.Admin.AddGroup(m.ctx, &pb.AddGroupRequest{Group: &pb.Group{
		Folder: "owner", Jid: coretest.JID("owner"), Tier: "main", Name: "Zuhause ⌂", ContainerConfigJson: `{"timeout":60000}`, RequiresTrigger: new(false),
	}}))
	m.AddGroup("control", "trusted")
	m.AddGroup("read", "trusted")
	m.AddGroup("gone", "trusted")
	m.Run("group", "remove", "gone")
	m.keep(pb.AuthorityService_Policy_FullMethodName, &pb.PolicyRequest{Group: "gone"}, refusal.UnknownGroup)
	m.done(m.Admin.ReportChats(m.ctx, &pb.ReportChatsRequest{Chats: []*pb.Chat{
		{Jid: coretest.JID("owner"), Name: "Home", LastActivity: "2026-01-01T18:00:00.000Z"},
		{Jid: coretest.JID("club"), Name: "Book club", LastActivity: "2026-01-02T09:00:00.000Z"},
	}}))
	m.Run("timezone", "America/Denver")
}

func control(digit, action string) *pb.RequestRequest {
	return &pb.RequestRequest{
		Group: "control", RequestId: strings.Repeat(digit, 32),
		Method: "POST", Path: "/" + simulator.OwnedVIN + "/command/" + action, Confirmation: new("Red:" + action),
	}
}

// storeControls leaves two receipts, an intent, and an intent that the owner resolved.
func (m *maker) storeControls() {
	const method = pb.AuthorityService_Request_FullMethodName
	fail := func(fault *simulator.Fault) {
		m.sim.Intercept(func(request simulator.Request) *simulator.Fault {
			if request.Method == "POST" {
				return fault
			}
			return nil
		})
	}
	m.keep(method, control("a", "lock"), "")
	m.keep(method, control("a", "unlock"), refusal.BindingMismatch)
	fail(&simulator.Fault{Status: 503})
	m.keep(method, control("b", "start_climate"), "")
	fail(&simulator.Fault{Drop: true})
	m.keep(method, control("c", "flash"), refusal.Uncertain)
	journal, err := m.Admin.ListJournal(m.ctx, &pb.ListJournalRequest{Unresolved: true})
	expect.OK(m.t, err)
	m.Run("journal", "resolve", journal.GetEntries()[0].GetId(), "the lights did flash")
	m.keep(method, control("d", "stop_climate"), refusal.Uncertain)
}

// storeRuns leaves a standing rule, two results and a denial.
func (m *maker) storeRuns() {
	approvals, err := m.Admin.WatchApprovals(m.ctx, &pb.WatchApprovalsRequest{})
	expect.OK(m.t, err)
	answers := map[string]pb.Answer{"echo": pb.Answer_ANSWER_ALWAYS, "fail": pb.Answer_ANSWER_ONCE, "add": pb.Answer_ANSWER_DENY}
	go func() {
		for next, err := approvals.Recv(); err == nil; next, err = approvals.Recv() {
			if asked := next.GetApproval(); asked.GetState() == "pending" {
				_, _ = m.Admin.AnswerApproval(m.ctx, &pb.AnswerApprovalRequest{Id: asked.GetId(), Answer: answers[asked.GetSubcommand()]}) // keep sees a failure
			}
		}
	}()
	run := func(id, subcommand string, want refusal.Code, args ...string) {
		request := &pb.RunHarnessRequest{Group: "control", RequestId: id, Name: sample.Name, Subcommand: subcommand, Args: args, GlobalFlags: []string{"--json"}}
		m.keep(pb.AuthorityService_RunHarness_FullMethodName, request, want)
	}
	run("ran", "echo", "", "grüß", "dich")
	run("ran", "echo", refusal.BindingMismatch, "another")
	run("failed", "fail", "", "3", "no such page")
	run("declined", "add", refusal.ApprovalDenied, "a note")
}

func (m *maker) logFiles(pattern string) []string {
	paths, err := filepath.Glob(filepath.Join(m.DataDir, state.AuthorityDir, pattern))
	expect.OK(m.t, err)
	return paths
}

// thinLog has refusals logged until the first file is thinned, which is also
// when a new one begins.
func (m *maker) thinLog() {
	filler := &pb.RunHarnessRequest{Group: "control", RequestId: "filler", Name: "unlisted", Subcommand: "x", Args: slices.Repeat([]string{strings.Repeat("x", 400)}, 32)}
	for len(m.logFiles("effects-*")) == 0 {
		_, err := m.Agent.RunHarness(m.ctx, filler)
		expect.Equal(m.t, rpc.RefusalCode(err), refusal.Denied)
	}
}

// storeTasks leaves a task in each status, a run of each outcome, and an answer
// to each operation.
func (m *maker) storeTasks() {
	schedule := func(id, kind, value, zone string, want refusal.Code) {
		m.keep(pb.AuthorityService_ScheduleTask_FullMethodName, &pb.ScheduleTaskRequest{
			Group: "read", RequestId: "schedule-" + id, TaskId: id, Prompt: "water the plants 🌱", ScheduleType: kind, ScheduleValue: value, Timezone: zone,
		}, want)
	}
	schedule("daily", "cron", "0 9 * * *", "local", "")
	schedule("hourly", "interval", "3600000", "", "")
	schedule("later", "once", "2999-02-10T18:00:00", "Asia/Tokyo", "")
	schedule("dropped", "cron", "0 0 1 * *", "", "")
	schedule("never", "cron", "0 0 30 2 *", "", refusal.InvalidSchedule)
	m.keep(pb.AuthorityService_UpdateTask_FullMethodName, &pb.UpdateTaskRequest{Group: "owner", RequestId: "update", TaskId: "daily", Script: new("exit 0")}, "")
	m.keep(pb.AuthorityService_PauseTask_FullMethodName, &pb.PauseTaskRequest{Group: "read", RequestId: "pause", TaskId: "hourly"}, "")
	m.keep(pb.AuthorityService_ResumeTask_FullMethodName, &pb.ResumeTaskRequest{Group: "read", RequestId: "resume", TaskId: "later"}, "")
	m.keep(pb.AuthorityService_CancelTask_FullMethodName, &pb.CancelTaskRequest{Group: "read", RequestId: "cancel", TaskId: "dropped"}, "")
	m.keep(pb.AuthorityService_CancelTask_FullMethodName, &pb.CancelTaskRequest{Group: "control", RequestId: "cancel", TaskId: "daily"}, "")

	imported := &pb.ImportTasksRequest{Tasks: []*pb.Task{{
		Id: "imported", Group: "control", Prompt: "an old reminder", ScheduleType: "cron", ScheduleValue: "0 8 * * 1",
		ContextMode: "group", Status: "cancelled", AuthorTier: "trusted", ContinuationCycleId: "cycle-1",
	}}}
	m.done(m.Admin.ImportTasks(m.ctx, imported))
	m.keep(pb.AdminService_ImportTasks_FullMethodName, imported, "")

	ctx, leave := context.WithCancel(m.ctx)
	runs, err := m.Admin.DispatchTasks(ctx, &pb.DispatchTasksRequest{})
	expect.OK(m.t, err)
	for _, outcome := range []string{"succeeded", "failed", "unreported"} {
		schedule(outcome, "once", time.Now().UTC().Format(time.RFC3339), "", "")
		run, err := runs.Recv()
		expect.OK(m.t, err)
		if outcome != "unreported" {
			m.done(m.Admin.ReportDispatch(m.ctx, &pb.ReportDispatchRequest{DispatchId: run.GetDispatchId(), Succeeded: outcome == "succeeded", Detail: "it " + outcome}))
		}
	}
	leave()
	testbed.Eventually(m.t, "the runner is gone", func() bool {
		status, err := m.Admin.Status(m.ctx, &pb.StatusRequest{})
		return err == nil && status.GetUncertainRuns() == 1
	})
}
