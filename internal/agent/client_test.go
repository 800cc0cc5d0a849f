package agent

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/host-authority/host-authority/internal/agent/taskproof"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

func always(file string) func(ipc.Request) string { return func(ipc.Request) string { return file } }

func refusing(code refusal.Code) string {
	return fmt.Sprintf(`{"schema_version":1,"error":{"code":%q,"message":%q}}`, code, code.Message())
}

// expectOutcome compares "outcome code", or nothing for success.
func expectOutcome(t *testing.T, err error, want string) {
	t.Helper()
	got := ""
	if err != nil {
		got = string(explain(err).Outcome) + " " + explain(err).Code
	}
	if got != want {
		t.Errorf("got %v, want %q", err, want)
	}
}

var someTask = taskRef{TaskID: "t1"}

const changedReply = `{"schema_version":1,"data":{"task_id":"t1","next_run":null}}`

// waitIn sends a request and waits in a bubble, where time passes at once.
// meanwhile runs once the request is written.
func waitIn(t *testing.T, hasEffect bool, meanwhile func(r *rig, interrupt func())) (waited time.Duration, reports int, err error) {
	r := newRig(t)
	client := Client{Dir: r.path, onProgress: func(string) { reports++ }}
	synctest.Test(t, func(t *testing.T) {
		ctx, interrupt := context.WithCancel(t.Context())
		defer interrupt()
		started := time.Now()
		time.AfterFunc(time.Nanosecond, func() { meanwhile(r, interrupt) })
		_, err = client.ask(ctx, request{body: ipc.PauseTask(someTask), hasEffect: hasEffect, timeout: readTimeout})
		waited = time.Since(started)
	})
	r.expectNoLitter()
	return waited, reports, err
}

func TestWaiting(t *testing.T) {
	for name, c := range map[string]struct {
		effect    bool
		meanwhile func(r *rig, interrupt func())
		want      string
		waited    time.Duration
		reports   int
	}{
		"a reply": {true, func(r *rig, _ func()) {
			time.Sleep(20 * time.Millisecond)
			r.reply(r.take()[0].ID, changedReply)
		}, "", 20 * time.Millisecond, 0},
		"unclaimed is withdrawn":   {true, func(*rig, func()) {}, "failed withdrawn", claimTimeout, 9},
		"a claimed effect":         {true, func(r *rig, _ func()) { r.take() }, "unconfirmed no_reply", readTimeout, 15},
		"a claimed read":           {false, func(r *rig, _ func()) { r.take() }, "failed no_reply", readTimeout, 15},
		"interrupted before claim": {true, func(_ *rig, interrupt func()) { interrupt() }, "failed withdrawn", 0, 0},
		"interrupted after claim":  {true, func(r *rig, interrupt func()) { r.take(); interrupt() }, "unconfirmed no_reply", 0, 0},
	} {
		t.Run(name, func(t *testing.T) {
			waited, reports, err := waitIn(t, c.effect, c.meanwhile)
			expectOutcome(t, err, c.want)
			lastPoll := min(c.waited/10+minPoll, maxPoll)
			if waited < c.waited || waited > c.waited+lastPoll || reports != c.reports {
				t.Errorf("waited %v with %d reports, want %v with %d", waited, reports, c.waited, c.reports)
			}
		})
	}
}

func TestRefusalsAndBadReplies(t *testing.T) {
	for reply, want := range map[string]string{
		changedReply:                                          "",
		refusing(refusal.Denied):                              "denied denied",
		refusing(refusal.Disabled):                            "denied disabled",
		refusing(refusal.Paused):                              "denied paused",
		refusing(refusal.UnknownGroup):                        "denied unknown_group",
		refusing(refusal.ApprovalDenied):                      "denied approval_denied",
		refusing(refusal.ApprovalExpired):                     "failed approval_expired",
		refusing(refusal.ApprovalPending):                     "pending approval_pending",
		refusing(refusal.Withdrawn):                           "failed withdrawn",
		refusing(refusal.Expired):                             "failed expired",
		refusing(refusal.Uncertain):                           "unconfirmed uncertain",
		refusing(refusal.JournalVersion):                      "unconfirmed journal_version",
		refusing(refusal.Internal):                            "unconfirmed internal",
		refusing("from_a_newer_host"):                         "unconfirmed from_a_newer_host",
		`{"schema_version":1`:                                 "unconfirmed bad_reply",
		`{"schema_version":2,"data":{}}`:                      "unconfirmed bad_reply",
		`{"schema_version":1,"data":null}`:                    "unconfirmed bad_reply",
		changedReply + strings.Repeat(" ", ipc.MaxReplyBytes): "unconfirmed bad_reply",
	} {
		h := newRig(t).serve(always(reply))
		expectOutcome(t, expect.ErrorOf(h.client().pause(t.Context(), someTask)), want)
		if h.expectNoLitter(); h.asked() != "PauseTask" {
			t.Errorf("asked %q", h.asked())
		}
	}
}

func TestAPendingControlSaysIfNoChannelCanAsk(t *testing.T) {
	for status, want := range map[string]bool{ipc.WaitsForOwner: false, ipc.WaitsForAbsentOwner: true} {
		r := newRig(t)
		r.serve(func(request ipc.Request) string {
			if err := os.WriteFile(r.replies.Join(ipc.WaitFileName(request.ID)), []byte(status+"\n"), 0o600); err != nil {
				t.Error(err)
			}
			return refusing(refusal.ApprovalPending)
		})
		_, err := r.client().ask(t.Context(), request{body: ipc.Vehicle{Method: "POST", Path: "/"}, timeout: hostTimeout})
		if expectOutcome(t, err, "pending approval_pending"); strings.Contains(err.Error(), "no channel") != want {
			t.Errorf("%s: got %v", status, err)
		}
		r.expectNoLitter()
	}
}

func TestAnErrorSaysItsOutcomeOnce(t *testing.T) {
	for code, want := range map[string]string{"denied": "denied: no", "paused": "denied (paused): no"} {
		if got := denied.errorf(refusal.Code(code), "no").Error(); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestALinkIsNoReply(t *testing.T) {
	_, _, err := waitIn(t, true, func(r *rig, _ func()) {
		target := filepath.Join(r.path, "elsewhere")
		if err := errors.Join(os.WriteFile(target, []byte(changedReply), 0o600), os.Symlink(target, r.replies.Join(ipc.ReplyName(r.take()[0].ID)))); err != nil {
			t.Error(err)
		}
	})
	expectOutcome(t, err, "unconfirmed bad_reply")
}

func TestConcurrentCallsGetTheirOwnReplies(t *testing.T) {
	h := newRig(t).serve(func(r ipc.Request) string {
		return strings.Replace(changedReply, "t1", r.Body.(ipc.PauseTask).TaskID, 1)
	})
	client := h.client()
	var calls sync.WaitGroup
	for i := range 50 {
		calls.Go(func() {
			if got, err := client.pause(t.Context(), taskRef{fmt.Sprint(i)}); err != nil || got.TaskID != fmt.Sprint(i) {
				t.Errorf("call %d got %+v, %v", i, got, err)
			}
		})
	}
	calls.Wait()
	h.expectNoLitter()
}

func TestBadRequestsAreNeverSent(t *testing.T) {
	h := newRig(t).serve(always(changedReply))
	c, ctx := h.client(), t.Context()
	schedule := func(change func(*newTask)) error {
		task := newTask{Definition: taskproof.Definition{Prompt: "p", ScheduleType: "cron", ScheduleValue: "0 7 * * *"}}
		change(&task)
		return expect.ErrorOf(c.schedule(ctx, task))
	}
	ended, end := context.WithCancel(ctx)
	end()
	for cause, err := range map[string]error{
		"(invalid_schedule): cron \"0 25 * * *\": hour":     schedule(func(t *newTask) { t.ScheduleValue = "0 25 * * *" }),
		"(invalid_timezone): time zone \"Mars\"":            schedule(func(t *newTask) { t.Timezone = "Mars" }),
		"2024-03-05T09:00:00 is in the past":                schedule(func(t *newTask) { t.ScheduleType, t.ScheduleValue = "once", "2024-03-05T09:00:00" }),
		"the present time is " + time.Now().Format("2006-"): expect.ErrorOf(c.update(ctx, taskUpdate{TaskID: "t1", ScheduleValue: new("2024-03-05T09:00:00Z")})),
		"request id \"../x\"":                               expect.ErrorOf(c.cancel(ctx, cancellation{TaskID: "t1", RequestID: "../x"})),
		"needs a prompt":                                    schedule(func(t *newTask) { t.Prompt = "" }),
		"not group or isolated":                             schedule(func(t *newTask) { t.ContextMode = "both" }),
		"UTF-8":                                             schedule(func(t *newTask) { t.Prompt = "\xff" }),
		"(too_large)":                                       schedule(func(t *newTask) { t.Prompt = strings.Repeat("a", ipc.MaxRequestBytes) }),
		"changes nothing":                                   expect.ErrorOf(c.update(ctx, taskUpdate{TaskID: "t1"})),
		"whole number of milliseconds":                      expect.ErrorOf(c.update(ctx, taskUpdate{TaskID: "t1", ScheduleType: new("interval"), ScheduleValue: new("5")})),
		"time zone \"Venus\"":                               expect.ErrorOf(c.update(ctx, taskUpdate{TaskID: "t1", Timezone: new("Venus")})),
		"before the request was sent":                       expect.ErrorOf(c.pause(ended, someTask)),
	} {
		if err == nil || explain(err).Outcome != failed || !strings.Contains(explain(err).Error(), cause) {
			t.Errorf("got %v, want a failure with %q", err, cause)
		}
	}
	if h.expectNoLitter(); h.asked() != "" {
		t.Errorf("asked %q", h.asked())
	}
}

func TestOnlyATimeThatIsSurelyLongPastIsRefused(t *testing.T) {
	const wall = "2006-01-02T15:04:05"
	for _, c := range []struct {
		ago          time.Duration
		layout, zone string
		want         string
	}{
		{time.Minute, time.RFC3339, "", ""},
		{time.Hour, time.RFC3339, "", "failed invalid_schedule"},
		{time.Hour, wall, "UTC", "failed invalid_schedule"},
		{time.Hour, wall, "America/Denver", ""},
		{11 * time.Hour, wall, "local", ""},
		{13 * time.Hour, wall, "local", "failed invalid_schedule"},
		{13 * time.Hour, wall, "", "failed invalid_schedule"},
	} {
		expectOutcome(t, checkSchedule("once", time.Now().UTC().Add(-c.ago).Format(c.layout), c.zone), c.want)
	}
}

func TestCancellationOutcomes(t *testing.T) {
	t.Setenv("NANOCLAW_GROUP_FOLDER", "no-such-group")
	receipt := func(outcome, taskID string) func(ipc.Request) string {
		return func(r ipc.Request) string {
			return fmt.Sprintf(`{"schema_version":1,"request_id":%q,"task_id":%q,"outcome":%q,"observed_at":"2025-03-09T05:30:00.000Z"}`, r.ID, taskID, outcome)
		}
	}
	// With no snapshot to agree, a receipt alone is no success.
	for outcome, want := range map[string]outcome{"cancelled": held, "absent": held, "denied": denied, "failed": failed, "uncertain": unconfirmed} {
		h := newRig(t).serve(receipt(outcome, "t1"))
		if got, err := h.client().cancel(t.Context(), cancellation{TaskID: "t1"}); err == nil || explain(err).Outcome != want || got.Outcome != outcome || h.asked() != "CancelTask" {
			t.Errorf("%s: got %+v, %v after %q", outcome, got, err, h.asked())
		}
	}
	expectOutcome(t, expect.ErrorOf(newRig(t).serve(receipt("cancelled", "t2")).client().cancel(t.Context(), cancellation{TaskID: "t1"})), "unconfirmed bad_reply")
}

func TestAHarnessThatFailsKeepsItsOutput(t *testing.T) {
	for data, want := range map[string]string{`"rc":0`: "", `"rc":3`: "failed harness_exit", `"rc":0,"timed_out":true`: "unconfirmed timed_out"} {
		h := newRig(t).serve(always(`{"schema_version":1,"data":{"stdout":"out",` + data + `}}`))
		result, err := h.client().runHarness(t.Context(), harnessRun{Name: "notes", Subcommand: "show"})
		if expectOutcome(t, err, want); result.Stdout != "out" {
			t.Errorf("%s: got %+v", data, result)
		}
	}
}

func TestAnUnknownSessionIsRefused(t *testing.T) {
	t.Setenv("NANOCLAW_SESSION_NAME", "../other")
	expectOutcome(t, expect.ErrorOf(newRig(t).client().listVehicles(t.Context(), struct{}{})), "failed no_channel")
}

func TestAContainerWithNoTasksDirectoryIsDenied(t *testing.T) {
	r := newRig(t)
	expect.OK(t, os.Remove(r.tasks.Path()))
	expectOutcome(t, expect.ErrorOf(r.client().listVehicles(t.Context(), struct{}{})), "denied denied")
}
