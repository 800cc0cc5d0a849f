package compat_test

import (
	"context"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/host-authority/host-authority/internal/dev/coretest"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/sample"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/wire/refusal"
	"github.com/host-authority/host-authority/internal/workflow"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

// addHarness leaves a registry that the owner's command wrote.
func (m *maker) addHarness() *sample.Harness {
	harness, err := sample.Install(filepath.Dir(m.HarnessRegistry))
	expect.OK(m.t, err)
	m.Run("harness", "add", "--replace", "--wheel", harness.Entry.Wheel, "--command", harness.Entry.Command,
		"--subcommand", "add", "--subcommand", "echo", "--subcommand", "fail", "--global-flag=--json")
	m.Run("harness", "set", sample.Name, "--memory", "512", "--processes", "64")
	return harness
}

// storeUsage changes the harness's program to one that has help, and has that read. Its
// rule lapses, as it must wherever the fixture is opened: a rule is for one installation.
func (m *maker) storeUsage(harness *sample.Harness) {
	const script = `case $1 in
--help) printf 'Usage: notes COMMAND\n\nOptions:\n  --json  Print JSON.\n\nCommands:\n'
	printf '  %s  One of three.\n' add echo fail ;;
*) printf 'Usage: notes %s TEXT\n' "$1" ;;
esac`
	expect.OK(m.t, os.WriteFile(harness.Script, []byte(script), 0o600))
	m.Run("harness", "set", sample.Name, "--read-help")
}

// storeGroups adds to the main group, and leaves earlier policies beside the one in force.
func (m *maker) storeGroups() {
	m.done(m.Admin.AddGroup(m.ctx, &pb.AddGroupRequest{Group: &pb.Group{
		Folder: "control", Jid: coretest.JID("control"), Tier: "trusted", Name: "Zuhause ⌂",
		ContainerConfigJson: `{"timeout":60000}`, RequiresTrigger: new(false),
	}}))
	m.AddGroup("read", "trusted")
	m.AddGroup("guests", "untrusted")
	m.AddGroup("gone", "trusted")
	m.Run("group", "remove", "gone")
	m.keep(pb.AuthorityService_Policy_FullMethodName, &pb.PolicyRequest{Group: "gone"}, refusal.UnknownGroup)
	m.done(m.Admin.ReportChats(m.ctx, &pb.ReportChatsRequest{Chats: []*pb.Chat{
		{Jid: coretest.JID("owner"), Name: "Home", LastActivity: "2026-01-01T18:00:00.000Z"},
		{Jid: coretest.JID("club"), Name: "Book club", LastActivity: "2026-01-02T09:00:00.000Z"},
	}}))
	m.Run("timezone", "America/Denver")
	m.Run("policy", "grant", "control", "control")
	m.Run("policy", "grant", "read", "read")
}

func (m *maker) storeRules() {
	m.Run("rules", "add", "allow", "--group", "control", "--control", "lock", "--vehicle", "Red", "--per-hour", "4")
	m.Run("rules", "add", "deny", "--control", "honk", "--for", "36500d")
	m.Run("rules", "add", "ask", "--group", "read", "--control", "flash")
}

// storeCharging leaves a raised limit, and its notice.
func (m *maker) storeCharging(home *time.Location) {
	const venue = "9 Mill Rd, Elgin"
	m.google.AddPlace(venue, 100)
	noon := workflow.HourOf(time.Now().In(home), 1, 12)
	leave := noon.Add(-100 * time.Minute)
	end := noon.Add(time.Hour)
	m.google.Put(
		simulator.Event{ID: "mill", Location: venue, Start: noon, End: end},
		simulator.DriveBlock("out", "meeting_outbound", "mill", simulator.HomeAddress, venue, leave, noon),
		simulator.DriveBlock("back", "meeting_return", "mill", venue, simulator.HomeAddress, end, end.Add(2*time.Hour)),
	)
	m.done(m.Agent.RunWorkflow(m.ctx, &pb.RunWorkflowRequest{
		Group: "owner", Operation: &pb.RunWorkflowRequest_ChargePoll{ChargePoll: &pb.NoArguments{}},
	}))
	expect.Equal(m.t, m.sim.Car(simulator.OwnedVIN).ChargeLimit, 90)
}

// storeLateness leaves a used proposal, a notice, an email and a hold.
func (m *maker) storeLateness() {
	gmail := m.sim.ServeGmail(m.google)
	m.SetSecret("gmail", m.google.AuthorizedUser())
	m.garage.LateForMeeting(m.google, simulator.OwnedVIN, 18*time.Minute)
	m.approveProposal(simulator.MeetingID)
	poll := &pb.RunWorkflowRequest{
		Group: "owner", Operation: &pb.RunWorkflowRequest_LatePoll{LatePoll: &pb.NoArguments{}},
	}
	m.done(m.Agent.RunWorkflow(m.ctx, poll))
	expect.Equal(m.t, len(gmail.Sent()), 1)
	m.google.Calendar.Intercept(func(simulator.Request) *simulator.Fault {
		return &simulator.Fault{Status: http.StatusForbidden}
	})
	expect.Equal(m.t, m.call(pb.AuthorityService_RunWorkflow_FullMethodName, poll).Refusal != "", true)
	m.google.Calendar.Intercept(nil)
}

// storeProposal leaves a yes that has not been used.
func (m *maker) storeProposal() {
	start := time.Now().Add(2 * time.Hour).Truncate(time.Minute)
	m.google.Put(
		simulator.Event{
			ID: "dinner", Title: "Dinner", Location: simulator.MeetingVenue, Start: start, End: start.Add(time.Hour),
			Guests: []simulator.Guest{
				{Email: simulator.OwnerEmail, Response: "accepted"}, {Email: simulator.MeetingGuest},
			},
		},
		simulator.DriveBlock("drive2", "meeting_outbound", "dinner",
			simulator.HomeAddress, simulator.MeetingVenue, start.Add(-30*time.Minute), start),
	)
	m.approveProposal("dinner")
}

func (m *maker) approveProposal(eventID string) {
	prepare := &pb.LatePrepare{EventId: eventID, Recipient: simulator.MeetingGuest}
	m.done(m.Agent.RunWorkflow(m.ctx, &pb.RunWorkflowRequest{
		Group: "owner", Operation: &pb.RunWorkflowRequest_LatePrepare{LatePrepare: prepare},
	}))
	asked, err := m.Admin.ListApprovals(m.ctx, &pb.ListApprovalsRequest{})
	expect.OK(m.t, err)
	m.awaitNotices()
	m.Run("approvals", "approve", asked.GetApprovals()[0].GetId())
}

// awaitNotices lets the phone take every notice, since one that waits reads differently a day later.
func (m *maker) awaitNotices() {
	expect.Eventually(m.t, "no notice is under way", func() bool {
		list, err := m.Admin.ListNotices(m.ctx, &pb.ListNoticesRequest{})
		return err == nil && !slices.ContainsFunc(list.GetNotices(), func(n *pb.Notice) bool {
			return n.GetState() == "waiting" || n.GetState() == "uncertain"
		})
	})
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
	answers := map[string]pb.Answer{
		"echo": pb.Answer_ANSWER_ALWAYS, "fail": pb.Answer_ANSWER_ONCE, "add": pb.Answer_ANSWER_DENY,
	}
	go func() {
		for next, err := approvals.Recv(); err == nil; next, err = approvals.Recv() {
			if asked := next.GetApproval(); asked.GetState() == "pending" {
				answer := &pb.AnswerApprovalRequest{Id: asked.GetId(), Answer: answers[asked.GetSubcommand()]}
				_, _ = m.Admin.AnswerApproval(m.ctx, answer) // keep sees a failure
			}
		}
	}()
	run := func(id, subcommand string, want refusal.Code, args ...string) {
		request := &pb.RunHarnessRequest{
			Group: "control", RequestId: id, Name: sample.Name,
			Subcommand: subcommand, Args: args, GlobalFlags: []string{"--json"},
		}
		m.keep(pb.AuthorityService_RunHarness_FullMethodName, request, want)
	}
	run("ran", "echo", "", "grüß", "dich")
	run("ran", "echo", refusal.BindingMismatch, "another")
	run("failed", "fail", "", "3", "no such page")
	run("declined", "add", refusal.ApprovalDenied, "a note")
}

// storeTasks leaves a task in each status, a run of each outcome, a claim, and an answer
// to each operation.
func (m *maker) storeTasks() {
	schedule := func(id, kind, value, zone string, want refusal.Code) {
		m.keep(pb.AuthorityService_ScheduleTask_FullMethodName, &pb.ScheduleTaskRequest{
			Group: "read", RequestId: "schedule-" + id, TaskId: id, Prompt: "water the plants 🌱",
			ScheduleType: kind, ScheduleValue: value, Timezone: zone,
		}, want)
	}
	schedule("daily", "cron", "0 9 * * *", "local", "")
	schedule("hourly", "interval", "3600000", "", "")
	schedule("later", "once", "2999-02-10T18:00:00", "Asia/Tokyo", "")
	schedule("dropped", "cron", "0 0 1 * *", "", "")
	schedule("never", "cron", "0 0 30 2 *", "", refusal.InvalidSchedule)
	m.keep(pb.AuthorityService_UpdateTask_FullMethodName,
		&pb.UpdateTaskRequest{Group: "owner", RequestId: "update", TaskId: "daily", Script: new("exit 0")}, "")
	m.keep(pb.AuthorityService_PauseTask_FullMethodName,
		&pb.PauseTaskRequest{Group: "read", RequestId: "pause", TaskId: "hourly"}, "")
	m.keep(pb.AuthorityService_ResumeTask_FullMethodName,
		&pb.ResumeTaskRequest{Group: "read", RequestId: "resume", TaskId: "later"}, "")
	m.keep(pb.AuthorityService_CancelTask_FullMethodName,
		&pb.CancelTaskRequest{Group: "read", RequestId: "cancel", TaskId: "dropped"}, "")
	m.keep(pb.AuthorityService_CancelTask_FullMethodName,
		&pb.CancelTaskRequest{Group: "control", RequestId: "cancel", TaskId: "daily"}, "")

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
		if outcome == "unreported" {
			m.keep(pb.AuthorityService_ClaimOccurrence_FullMethodName, &pb.ClaimOccurrenceRequest{
				Group: "read", RequestId: "claim", TaskId: outcome, ScheduledFor: run.GetScheduledFor(),
			}, "")
			break
		}
		m.done(m.Admin.ReportDispatch(m.ctx, &pb.ReportDispatchRequest{
			DispatchId: run.GetDispatchId(), Succeeded: outcome == "succeeded",
			Detail: "it " + outcome, Output: "a line",
		}))
	}
	leave()
	expect.Eventually(m.t, "the runner is gone", func() bool {
		status, err := m.Admin.Status(m.ctx, &pb.StatusRequest{})
		return err == nil && status.GetUncertainRuns() == 1
	})
}
