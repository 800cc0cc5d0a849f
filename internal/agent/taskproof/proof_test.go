package taskproof

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/schedule"
)

var foreignRow = row3.with("id", `"t2"`, "groupFolder", `"work"`)

func TestVisibility(t *testing.T) {
	both := v3(row3, foreignRow)
	for what, c := range map[string]struct {
		container *container
		tasks     int
		want      Reason
	}{
		"main sees all":             {trusted(both).set("NANOCLAW_IS_MAIN", "1"), 2, accepted},
		"trusted sees its own":      {trusted(v3(row3)), 1, accepted},
		"empty is complete":         {trusted(v3()), 0, accepted},
		"no role is not main":       {trusted(both).set("NANOCLAW_IS_MAIN", ""), 1, accepted},
		"trusted is shown too much": {trusted(both), 0, Scope},
		"so is a legacy array":      {trusted(array(row1.with("groupFolder", `"work"`))), 0, Scope},
		"another group's envelope":  {trusted(v3()).set("NANOCLAW_GROUP_FOLDER", "work", "NANOCLAW_IS_MAIN", "1"), 0, Scope},
		"untrusted has no snapshot": {&container{env: trusted("").env}, 0, Missing},
		"an unknown role":           {trusted(v3()).set("NANOCLAW_IS_MAIN", "yes"), 0, NoContext},
		"a bad folder":              {trusted(array()).set("NANOCLAW_GROUP_FOLDER", "../x"), 0, NoContext},
		"no context":                {trusted(array()).set("NANOCLAW_GROUP_FOLDER", ""), 0, NoContext},
	} {
		tasks, err := c.container.reader().List(time.Time{})
		if expectReason(t, what, err, c.want); len(tasks) != c.tasks {
			t.Errorf("%s: %d tasks, want %d", what, len(tasks), c.tasks)
		}
	}
}

func TestPrecheckFindsItsFolderInTheGroupSnapshot(t *testing.T) {
	lookUp := func(groups object, readOnly bool) error {
		c := trusted(v3(row3, foreignRow))
		c.env, c.groups = object{"NANOCLAW_CHAT_JID": "f@chat"}, file{data: []byte(groups.String()), readOnly: readOnly}
		return c.reader().Watcher(intended, before)
	}
	expectReason(t, "registered", lookUp(groups1, true), accepted)
	expectReason(t, "writable", lookUp(groups1, false), Writable)
	expectReason(t, "no version", lookUp(groups1.with("schema_version", ""), true), Unsupported)
	expectReason(t, "only a scratch entry", lookUp(groups1.with("groups", "[]", "f@chat", group1.String()), true), NoContext)
	expectReason(t, "unregistered", lookUp(groups1.with("groups", array(group1.with("isRegistered", "false"))), true), NoContext)
	expectReason(t, "twice", lookUp(groups1.with("groups", array(group1, group1.with("folder", `"work"`))), true), NoContext)
}

func TestFreshness(t *testing.T) {
	later := published.Add(time.Minute)
	future := envelope3().with("generated_at", strconv.Quote(schedule.Format(time.Now().Add(time.Hour)))).String()
	for what, c := range map[string]struct {
		snapshot        string
		modified, since time.Time
		want            Reason
	}{
		"same instant":         {v3(), published, published, accepted},
		"same millisecond":     {v3(), published, published.Add(999 * time.Microsecond), accepted},
		"coarse file clock":    {v3(), published.Add(-heldfs.ClockTick), published, accepted},
		"old envelope":         {v3(), later, published.Add(time.Millisecond), Stale},
		"old version 2":        {v2(), later, published.Add(time.Millisecond), Stale},
		"old file":             {v3(), published.Add(-heldfs.ClockTick - 1), published, Stale},
		"new array":            {"[]", later, later, accepted},
		"old array":            {"[]", published, later, Stale},
		"envelope from future": {future, published, before, Stale},
		"file from future":     {"[]", time.Now().Add(time.Hour), before, Stale},
		"no operation":         {v3(), published, time.Time{}, Stale},
	} {
		container := trusted(c.snapshot)
		container.tasks.modified = c.modified
		expectReason(t, what, container.reader().Absent("t1", c.since), c.want)
	}
}

func TestDiscovery(t *testing.T) {
	later := published.Add(time.Hour)
	for what, c := range map[string]struct {
		snapshot string
		writable bool
		since    time.Time
		want     Declaration
		hold     Reason
	}{
		"empty version 3":   {v3(), false, before, Declaration{true, Capabilities{FloatingOnce: true}}, accepted},
		"version 2":         {v2(row2), false, before, Declaration{}, accepted},
		"any array":         {`[{"id":7}]`, true, later, Declaration{}, accepted},
		"half an array":     {`[{"id":7}`, false, before, Declaration{}, Malformed},
		"writable":          {v3(), true, before, Declaration{}, Writable},
		"stale":             {v3(), false, later, Declaration{}, Stale},
		"stale version 2":   {v2(), false, later, Declaration{}, Stale},
		"one bad row":       {v3(row3.with("status", "")), false, before, Declaration{}, Malformed},
		"another group's":   {envelope3().with("group_folder", `"work"`).String(), false, before, Declaration{}, Scope},
		"a future envelope": {envelope3().with("schema_version", "4").String(), false, before, Declaration{}, Unsupported},
	} {
		container := trusted(c.snapshot)
		container.tasks.readOnly = !c.writable
		got, err := container.reader().Discover(c.since)
		if expectReason(t, what, err, c.hold); (err == nil) != (got != nil) || got != nil && *got != c.want {
			t.Errorf("%s: got %+v, want %+v", what, got, c.want)
		}
	}
}

func TestWritableSnapshotsProveNothing(t *testing.T) {
	for _, snapshot := range []string{v3(row3), v2(row2), array(row1)} {
		c := trusted(snapshot)
		c.tasks.readOnly = false
		expectReason(t, "created", c.reader().Created(intended, before), Writable)
		expectReason(t, "absent", c.reader().Absent("t9", before), Writable)
		expectReason(t, "list", expect.ErrorOf(c.reader().List(before)), Writable)
	}
}

func TestCreationAndWatcherBinding(t *testing.T) {
	for snapshot, want := range map[string]Reason{
		v3(row3):    accepted,
		v2(row2):    accepted,
		array(row1): accepted,
		array(row0.with("context_mode", `"isolated"`)): Unusable,
		v3():                                               NotFound,
		v3(row3.with("groupFolder", `"work"`)):             Scope,
		v3(row3.with("status", `"paused"`)):                Mismatch,
		v3(row3.with("status", `"completed"`)):             Mismatch,
		v3(row3.with("status", `"cancelled"`)):             Unusable,
		v3(row3.with("prompt", `"check "`)):                Mismatch,
		v3(row3.with("script", "")):                        Mismatch,
		v3(row3.with("context_mode", `"group"`)):           Mismatch,
		v3(row3.with("schedule_value", `"060000"`)):        Mismatch,
		v3(row3.with("schedule_value", `"60000.0"`)):       Unusable,
		v3(row3, foreignRow.with("next_run", `"soon"`)):    Malformed,
		v3(row3, foreignRow.with("status", `"cancelled"`)): accepted,
	} {
		r := trusted(snapshot).set("NANOCLAW_IS_MAIN", "1").reader()
		expectReason(t, "created: "+snapshot, r.Created(intended, before), want)
		expectReason(t, "watcher: "+snapshot, r.Watcher(intended, before), want)
	}

	other := intended
	other.ScheduleType = "cron"
	expectReason(t, "another type", trusted(v3(row3)).reader().Created(other, before), Mismatch)
	expectReason(t, "stale", trusted(v3(row3)).reader().Watcher(intended, published.Add(time.Second)), Stale)

	shared, bare := intended, intended
	shared.ContextMode, bare.Script = "group", ""
	for snapshot, intent := range map[string]Intent{v3(row3.with("context_mode", `"group"`)): shared, v3(row3.with("script", "null")): bare} {
		expectReason(t, "created", trusted(snapshot).reader().Created(intent, before), accepted)
		expectReason(t, "no watcher", trusted(snapshot).reader().Watcher(intent, before), Mismatch)
	}
}

func TestOnlyMainProvesCreationForAnotherGroup(t *testing.T) {
	intent, c := intended, trusted(v3(row3, foreignRow)).set("NANOCLAW_IS_MAIN", "1")
	intent.ID, intent.Folder = "t2", "work"
	expectReason(t, "main", c.reader().Created(intent, before), accepted)
	expectReason(t, "a watcher is its own", c.reader().Watcher(intent, before), Scope)
	expectReason(t, "no role", c.set("NANOCLAW_IS_MAIN", "").reader().Created(intent, before), Scope)
	intent.ID = "t1"
	expectReason(t, "not the intended group", c.reader().Created(intent, before), Scope)
}

func TestZoneProof(t *testing.T) {
	intent := intended
	intent.ScheduleType, intent.ScheduleValue, intent.Timezone = "cron", "0 9 * * *", "local"
	for snapshot, want := range map[string]Reason{
		v3(scheduled(row3, "cron", "0 9 * * *", "local")):    accepted,
		v2(scheduled(row2, "cron", "0 9 * * *", "local")):    accepted,
		array(scheduled(row1, "cron", "0 9 * * *", "local")): Unusable,
		v3(scheduled(row3, "cron", "0 9 * * *", "UTC")):      Mismatch,
		v3(scheduled(row3, "cron", "0 9 * * *", "")):         Mismatch,
	} {
		expectReason(t, snapshot, trusted(snapshot).reader().Created(intent, before), want)
	}
}

func TestAOnceInTheHostsZoneIsPresentButUnproved(t *testing.T) {
	intent := intended
	intent.ScheduleType, intent.ScheduleValue = "once", "2025-06-01T09:00:00"
	err := trusted(v3(scheduled(row3, "once", intent.ScheduleValue, ""))).reader().Created(intent, before)
	if expectReason(t, "created", err, Unusable); !strings.Contains(fmt.Sprint(err), "update it with a time zone") {
		t.Errorf("the hold names no way out: %v", err)
	}
}

func TestBufferPromptIsShownAndProvesNothing(t *testing.T) {
	r := trusted(v3(row3.with("prompt", `{"type":"Buffer","data":[99,104,101,99,107]}`))).reader()
	if tasks, err := r.List(before); err != nil || tasks[0].Prompt != "check" {
		t.Fatalf("listed %+v, %v", tasks, err)
	}
	expectReason(t, "created", r.Created(intended, before), Malformed)
	expectReason(t, "absent", r.Absent("t9", before), Malformed)
}

func TestAbsence(t *testing.T) {
	another := row3.with("id", `"t2"`)
	for snapshot, want := range map[string]Reason{
		v3():                                   accepted,
		v2():                                   accepted,
		array(row0.with("id", `"t2"`)):         accepted,
		v3(row3):                               Present,
		array(row0):                            Present,
		v3(row3.with("status", `"cancelled"`)): Present,
		v3(row3.with("groupFolder", `"work"`)): Present,
		v3(scheduled(row3, "once", "2025-06-01", "")):    Present,
		v3(scheduled(another, "once", "2025-06-01", "")): accepted,
		v3(another.with("prompt", "")):                   Malformed,
	} {
		expectReason(t, snapshot, trusted(snapshot).set("NANOCLAW_IS_MAIN", "1").reader().Absent("t1", before), want)
	}
	expectReason(t, "no id", trusted(v3()).reader().Absent("", before), Mismatch)
}

var receipt1 = object{"schema_version": "1", "request_id": `"r1"`, "task_id": `"t1"`, "outcome": `"cancelled"`, "observed_at": strconv.Quote(schedule.Format(published))}

func receiptOf(taskID, outcome string, observedAt time.Time) ipc.Receipt {
	return ipc.Receipt{SchemaVersion: 1, RequestID: "r1", TaskID: taskID, Outcome: outcome, ObservedAt: schedule.Format(observedAt)}
}

func TestReceipts(t *testing.T) {
	got, err := ParseReceipt([]byte(receipt1.String()), "r1", "t1")
	if want := receiptOf("t1", OutcomeCancelled, published); err != nil || got != want {
		t.Fatalf("got %+v, %v", got, err)
	}
	for key, values := range map[string][]string{
		"schema_version": {"", "2", `"1"`},
		"request_id":     {"", `"r2"`},
		"task_id":        {"", `"t2"`},
		"outcome":        {"", `"queued"`},
		"observed_at":    {"", `"2025-03-09T05:30:00"`, `"2025-03-09T05:30:00+01:00"`},
		"sixth":          {"null"},
	} {
		for _, value := range values {
			expectReason(t, key+" = "+value, expect.ErrorOf(ParseReceipt([]byte(receipt1.with(key, value).String()), "r1", "t1")), BadReceipt)
		}
	}
}

func TestCancellation(t *testing.T) {
	gone, there := trusted(v3()).reader(), trusted(v3(row3)).reader()
	receipt := func(outcome string) ipc.Receipt { return receiptOf("t1", outcome, published) }
	for outcome, want := range map[string]struct{ cancelled, again Reason }{
		OutcomeCancelled: {accepted, BadReceipt},
		OutcomeAbsent:    {accepted, BadReceipt},
		OutcomeFailed:    {BadReceipt, accepted},
		OutcomeDenied:    {BadReceipt, BadReceipt},
		OutcomeUncertain: {BadReceipt, BadReceipt},
	} {
		expectReason(t, outcome+": cancelled", gone.Cancelled(receipt(outcome)), want.cancelled)
		expectReason(t, outcome+": again", there.MayCancelAgain(receipt(outcome), intended), want.again)
	}
	expectReason(t, "a receipt alone", there.Cancelled(receipt(OutcomeCancelled)), Present)

	expectReason(t, "a receipt with no time", gone.Cancelled(ipc.Receipt{TaskID: "t1", Outcome: OutcomeCancelled}), Stale)

	newer := published.Add(time.Millisecond)
	expectReason(t, "older than the receipt", gone.Cancelled(receiptOf("t1", OutcomeCancelled, newer)), Stale)
	expectReason(t, "again, older than the receipt", there.MayCancelAgain(receiptOf("t1", OutcomeFailed, newer), intended), Stale)
	expectReason(t, "again, another task's receipt", there.MayCancelAgain(receiptOf("t2", OutcomeFailed, published), intended), BadReceipt)
	for snapshot, want := range map[string]Reason{
		v3(row3.with("status", `"paused"`)):    accepted,
		v3(row3.with("status", `"completed"`)): accepted,
		v3(row3.with("status", `"cancelled"`)): Unusable,
		v3(row3.with("prompt", `"another"`)):   Mismatch,
		v3(row3.with("groupFolder", `"work"`)): Scope,
		v3():                                   NotFound,
	} {
		r := trusted(snapshot).set("NANOCLAW_IS_MAIN", "1").reader()
		expectReason(t, "again: "+snapshot, r.MayCancelAgain(receipt(OutcomeFailed), intended), want)
	}
}

var (
	occurrence1 = object{"taskId": `"t1"`, "scheduledFor": `"2025-03-09T05:30:00.000Z"`}
	dispatch1   = occurrence1.with("schema_version", "1", "timezone", `"America/Denver"`)
)

func dispatchedTo(snapshot, occurrence, dispatch string) Reader {
	return trusted(snapshot).set("NANOCLAW_TASK_OCCURRENCE", occurrence, "NANOCLAW_TASK_DISPATCH", dispatch).reader()
}

func TestOncePrecheck(t *testing.T) {
	intent := intended
	intent.ScheduleType, intent.ScheduleValue, intent.Timezone = "once", "2025-03-08T22:30:00", "local"
	row := scheduled(row3, "once", intent.ScheduleValue, "local").with("status", `"completed"`, "next_run", occurrence1["scheduledFor"])
	due := func(snapshot, occurrence, dispatch string) (*Due, error) {
		return dispatchedTo(snapshot, occurrence, dispatch).Due(intent)
	}
	for _, dispatch := range []string{"", dispatch1.with("timezone", `"Asia/Tokyo"`).String()} {
		if got, err := due(v3(row), occurrence1.String(), dispatch); err != nil || *got != (Due{TaskID: "t1", ScheduledFor: "2025-03-09T05:30:00.000Z"}) {
			t.Errorf("got %+v, %v", got, err)
		}
	}
	for snapshot, want := range map[string]Reason{
		v3(row.with("status", `"active"`)):                     Mismatch,
		v3(row.with("next_run", "null")):                       Mismatch,
		v3(row.with("next_run", `"2025-03-09T05:30:00.001Z"`)): Mismatch,
		v3(row.with("schedule_timezone", `"America/Denver"`)):  Mismatch,
		v3(row.with("script", `"false"`)):                      Mismatch,
		v2(row.with("schema_version", "2")):                    Unsupported,
	} {
		expectReason(t, snapshot, expect.ErrorOf(due(snapshot, occurrence1.String(), "")), want)
	}
	for _, occurrence := range []string{
		"", "{", occurrence1.with("taskId", `"t2"`).String(), occurrence1.with("extra", "1").String(),
		occurrence1.with("scheduledFor", `"2025-03-09T05:30:00Z"`).String(),
	} {
		expectReason(t, occurrence, expect.ErrorOf(due(v3(row), occurrence, "")), BadDispatch)
	}
	expectReason(t, "malformed dispatch", expect.ErrorOf(due(v3(row), occurrence1.String(), "{}")), BadDispatch)
	expectReason(t, "published before it was due", expect.ErrorOf(due(v3(row), occurrence1.with("scheduledFor", `"2025-03-09T05:31:00.000Z"`).String(), "")), Stale)
	intent.Timezone = "UTC"
	expectReason(t, "not floating", expect.ErrorOf(due(v3(row.with("schedule_timezone", `"UTC"`)), occurrence1.String(), "")), Mismatch)
}

func TestCronPrecheck(t *testing.T) {
	intent := intended
	intent.ScheduleType, intent.ScheduleValue, intent.Timezone = "cron", "30 22 * * *", "local"
	row := scheduled(row3, "cron", intent.ScheduleValue, "local")
	due := func(snapshot, dispatch string) (*Due, error) {
		return dispatchedTo(snapshot, occurrence1.String(), dispatch).Due(intent)
	}
	for zone, date := range map[string]string{"America/Denver": "2025-03-08", "Asia/Tokyo": "2025-03-09"} {
		got, err := due(v3(row), dispatch1.with("timezone", strconv.Quote(zone)).String())
		if err != nil || *got != (Due{"t1", "2025-03-09T05:30:00.000Z", zone, date}) {
			t.Errorf("%s: got %+v, %v", zone, got, err)
		}
	}
	expectReason(t, "no dispatch", expect.ErrorOf(due(v3(row), "")), BadDispatch)
	for key, values := range map[string][]string{
		"schema_version": {"", "2"},
		"taskId":         {"", `"t2"`},
		"scheduledFor":   {"", `"2025-03-09T05:30:00.001Z"`},
		"timezone":       {"", "null", `""`, `"local"`, `"Local"`, `"Mars/Base"`},
		"extra":          {"1"},
	} {
		for _, value := range values {
			expectReason(t, key+" = "+value, expect.ErrorOf(due(v3(row), dispatch1.with(key, value).String())), BadDispatch)
		}
	}
	expectReason(t, "paused", expect.ErrorOf(due(v3(row.with("status", `"paused"`)), dispatch1.String())), Mismatch)
	expectReason(t, "edited", expect.ErrorOf(due(v3(row.with("schedule_value", `"31 22 * * *"`)), dispatch1.String())), Mismatch)
	expectReason(t, "version 2", expect.ErrorOf(due(v2(row.with("schema_version", "2")), dispatch1.String())), Unsupported)
}
