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
	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// hostEnd is a group's directory, from which a test answers by hand.
type hostEnd struct {
	t              *testing.T
	path           string
	tasks, replies *heldfs.Dir

	mu    sync.Mutex
	taken []ipc.Request
}

func newHostEnd(t *testing.T) *hostEnd {
	h := &hostEnd{t: t, path: t.TempDir()}
	var tasksErr, repliesErr error
	h.tasks, tasksErr = heldfs.Ensure(filepath.Join(h.path, ipc.TasksDir))
	h.replies, repliesErr = heldfs.Ensure(filepath.Join(h.path, ipc.DefaultSession.InputDir()))
	if err := errors.Join(tasksErr, repliesErr); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(h.tasks.Close)
	t.Cleanup(h.replies.Close)
	return h
}

func (h *hostEnd) client() Client { return Client{Dir: h.path} }

// take claims the requests that wait.
func (h *hostEnd) take() (requests []ipc.Request) {
	names, _ := h.tasks.Names()
	for _, name := range names {
		data, _, err := h.tasks.Read(name, heldfs.Rule{MaxBytes: ipc.MaxRequestBytes})
		if err != nil || !strings.HasSuffix(name, ipc.RequestSuffix) || h.tasks.Remove(name) != nil {
			continue
		}
		_, request, err := ipc.ParseRequest(data)
		if err != nil {
			h.t.Errorf("the request %s: %v", data, err)
		}
		requests = append(requests, request)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.taken = append(h.taken, requests...)
	return requests
}

func (h *hostEnd) reply(id, file string) {
	if err := h.replies.Replace(ipc.ReplyName(id), []byte(file)); err != nil {
		h.t.Error(err)
	}
}

// serve answers each request until the test ends.
func (h *hostEnd) serve(answer func(ipc.Request) string) *hostEnd {
	var serving sync.WaitGroup
	serving.Go(func() {
		for ; h.t.Context().Err() == nil; time.Sleep(time.Millisecond) {
			for _, request := range h.take() {
				h.reply(request.ID, answer(request))
			}
		}
	})
	h.t.Cleanup(serving.Wait)
	return h
}

// asked names the requests that were taken, in order.
func (h *hostEnd) asked() string {
	h.mu.Lock()
	defer h.mu.Unlock()
	names := make([]string, len(h.taken))
	for i, request := range h.taken {
		names[i] = strings.TrimPrefix(fmt.Sprintf("%T", request.Body), "ipc.")
		if vehicle, ok := request.Body.(ipc.Vehicle); ok {
			names[i] = vehicle.Path[1:]
		}
	}
	return strings.Join(names, " ")
}

func (h *hostEnd) expectNoLitter() {
	h.t.Helper()
	for _, dir := range []*heldfs.Dir{h.tasks, h.replies} {
		if names, _ := dir.Names(); len(names) > 0 {
			h.t.Errorf("%s still holds %q", dir.Path(), names)
		}
	}
}

func always(file string) func(ipc.Request) string { return func(ipc.Request) string { return file } }

func refusing(code refusal.Code) string {
	return fmt.Sprintf(`{"schema_version":1,"error":{"code":%q,"message":%q}}`, code, code.Message())
}

// expect compares "outcome code", or nothing for success.
func expect(t *testing.T, err error, want string) {
	t.Helper()
	got := ""
	if err != nil {
		got = string(explain(err).Outcome) + " " + explain(err).Code
	}
	if got != want {
		t.Errorf("got %v, want %q", err, want)
	}
}

func second[T any](_ T, err error) error { return err }

var someTask = taskRef{TaskID: "t1"}

const changedReply = `{"schema_version":1,"data":{"task_id":"t1","next_run":null}}`

// waitIn sends a request and waits in a bubble, where time passes at once.
// meanwhile runs once the request is written.
func waitIn(t *testing.T, hasEffect bool, meanwhile func(h *hostEnd, interrupt func())) (waited time.Duration, reports int, err error) {
	h := newHostEnd(t)
	client := Client{Dir: h.path, onProgress: func(string) { reports++ }}
	synctest.Test(t, func(t *testing.T) {
		ctx, interrupt := context.WithCancel(t.Context())
		defer interrupt()
		started := time.Now()
		time.AfterFunc(time.Nanosecond, func() { meanwhile(h, interrupt) })
		_, err = client.ask(ctx, request{body: ipc.PauseTask(someTask), hasEffect: hasEffect, timeout: readTimeout})
		waited = time.Since(started)
	})
	h.expectNoLitter()
	return waited, reports, err
}

func TestWaiting(t *testing.T) {
	for name, c := range map[string]struct {
		effect    bool
		meanwhile func(h *hostEnd, interrupt func())
		want      string
		waited    time.Duration
		reports   int
	}{
		"a reply": {true, func(h *hostEnd, _ func()) {
			time.Sleep(20 * time.Millisecond)
			h.reply(h.take()[0].ID, changedReply)
		}, "", 20 * time.Millisecond, 0},
		"unclaimed is withdrawn":   {true, func(*hostEnd, func()) {}, "failed withdrawn", claimTimeout, 9},
		"a claimed effect":         {true, func(h *hostEnd, _ func()) { h.take() }, "unconfirmed no_reply", readTimeout, 15},
		"a claimed read":           {false, func(h *hostEnd, _ func()) { h.take() }, "failed no_reply", readTimeout, 15},
		"interrupted before claim": {true, func(_ *hostEnd, interrupt func()) { interrupt() }, "failed withdrawn", 0, 0},
		"interrupted after claim":  {true, func(h *hostEnd, interrupt func()) { h.take(); interrupt() }, "unconfirmed no_reply", 0, 0},
	} {
		t.Run(name, func(t *testing.T) {
			waited, reports, err := waitIn(t, c.effect, c.meanwhile)
			expect(t, err, c.want)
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
		h := newHostEnd(t).serve(always(reply))
		expect(t, second(h.client().pause(t.Context(), someTask)), want)
		if h.expectNoLitter(); h.asked() != "PauseTask" {
			t.Errorf("asked %q", h.asked())
		}
	}
}

func TestAPendingControlSaysIfNoChannelCanAsk(t *testing.T) {
	for status, want := range map[string]bool{ipc.WaitsForOwner: false, ipc.WaitsForAbsentOwner: true} {
		h := newHostEnd(t)
		h.serve(func(r ipc.Request) string {
			if err := os.WriteFile(h.replies.Join(ipc.WaitFileName(r.ID)), []byte(status+"\n"), 0o600); err != nil {
				t.Error(err)
			}
			return refusing(refusal.ApprovalPending)
		})
		_, err := h.client().ask(t.Context(), request{body: ipc.Vehicle{Method: "POST", Path: "/"}, timeout: hostTimeout})
		if expect(t, err, "pending approval_pending"); strings.Contains(err.Error(), "no channel") != want {
			t.Errorf("%s: got %v", status, err)
		}
		h.expectNoLitter()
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
	_, _, err := waitIn(t, true, func(h *hostEnd, _ func()) {
		target := filepath.Join(h.path, "elsewhere")
		if err := errors.Join(os.WriteFile(target, []byte(changedReply), 0o600), os.Symlink(target, h.replies.Join(ipc.ReplyName(h.take()[0].ID)))); err != nil {
			t.Error(err)
		}
	})
	expect(t, err, "unconfirmed bad_reply")
}

func TestConcurrentCallsGetTheirOwnReplies(t *testing.T) {
	h := newHostEnd(t).serve(func(r ipc.Request) string {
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
	h := newHostEnd(t).serve(always(changedReply))
	c, ctx := h.client(), t.Context()
	schedule := func(change func(*newTask)) error {
		task := newTask{Definition: taskproof.Definition{Prompt: "p", ScheduleType: "cron", ScheduleValue: "0 7 * * *"}}
		change(&task)
		return second(c.schedule(ctx, task))
	}
	ended, end := context.WithCancel(ctx)
	end()
	for cause, err := range map[string]error{
		"(invalid_schedule): cron \"0 25 * * *\": hour":     schedule(func(t *newTask) { t.ScheduleValue = "0 25 * * *" }),
		"(invalid_timezone): time zone \"Mars\"":            schedule(func(t *newTask) { t.Timezone = "Mars" }),
		"2024-03-05T09:00:00 is in the past":                schedule(func(t *newTask) { t.ScheduleType, t.ScheduleValue = "once", "2024-03-05T09:00:00" }),
		"the present time is " + time.Now().Format("2006-"): second(c.update(ctx, taskUpdate{TaskID: "t1", ScheduleValue: new("2024-03-05T09:00:00Z")})),
		"request id \"../x\"":                               second(c.cancel(ctx, cancellation{TaskID: "t1", RequestID: "../x"})),
		"needs a prompt":                                    schedule(func(t *newTask) { t.Prompt = "" }),
		"not group or isolated":                             schedule(func(t *newTask) { t.ContextMode = "both" }),
		"UTF-8":                                             schedule(func(t *newTask) { t.Prompt = "\xff" }),
		"(too_large)":                                       schedule(func(t *newTask) { t.Prompt = strings.Repeat("a", ipc.MaxRequestBytes) }),
		"changes nothing":                                   second(c.update(ctx, taskUpdate{TaskID: "t1"})),
		"whole number of milliseconds":                      second(c.update(ctx, taskUpdate{TaskID: "t1", ScheduleType: new("interval"), ScheduleValue: new("5")})),
		"time zone \"Venus\"":                               second(c.update(ctx, taskUpdate{TaskID: "t1", Timezone: new("Venus")})),
		"before the request was sent":                       second(c.pause(ended, someTask)),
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
		expect(t, checkSchedule("once", time.Now().UTC().Add(-c.ago).Format(c.layout), c.zone), c.want)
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
		h := newHostEnd(t).serve(receipt(outcome, "t1"))
		if got, err := h.client().cancel(t.Context(), cancellation{TaskID: "t1"}); err == nil || explain(err).Outcome != want || got.Outcome != outcome || h.asked() != "CancelTask" {
			t.Errorf("%s: got %+v, %v after %q", outcome, got, err, h.asked())
		}
	}
	expect(t, second(newHostEnd(t).serve(receipt("cancelled", "t2")).client().cancel(t.Context(), cancellation{TaskID: "t1"})), "unconfirmed bad_reply")
}

func TestAHarnessThatFailsKeepsItsOutput(t *testing.T) {
	for data, want := range map[string]string{`"rc":0`: "", `"rc":3`: "failed harness_exit", `"rc":0,"timed_out":true`: "unconfirmed timed_out"} {
		h := newHostEnd(t).serve(always(`{"schema_version":1,"data":{"stdout":"out",` + data + `}}`))
		result, err := h.client().runHarness(t.Context(), harnessRun{Name: "notes", Subcommand: "show"})
		if expect(t, err, want); result.Stdout != "out" {
			t.Errorf("%s: got %+v", data, result)
		}
	}
}

func TestAnUnknownSessionIsRefused(t *testing.T) {
	t.Setenv("NANOCLAW_SESSION_NAME", "../other")
	expect(t, second(newHostEnd(t).client().listVehicles(t.Context(), struct{}{})), "failed no_channel")
}

func TestAContainerWithNoTasksDirectoryIsDenied(t *testing.T) {
	h := newHostEnd(t)
	if err := os.Remove(h.tasks.Path()); err != nil {
		t.Fatal(err)
	}
	expect(t, second(h.client().listVehicles(t.Context(), struct{}{})), "denied denied")
}
