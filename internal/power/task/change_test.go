package task

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/core/state"
	"github.com/host-authority/host-authority/internal/dev/coretest"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

func TestOperations(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		expect.Equal(t, r.do("family", daily("a")), Answer{TaskID: "a", NextRun: "2000-01-01T09:00:00.000Z"}, "schedule")
		r.do("family", Operation{Verb: Pause, TaskID: "a"})
		updated := r.do("family", Operation{Verb: Update, TaskID: "a", Script: new("true"), Zone: new("Asia/Tokyo")})
		expect.Equal(t, updated.NextRun, "2000-01-02T00:00:00.000Z", "the next run in Tokyo")
		expect.Equal(t, r.task("a").Status, Paused, "the status after an update")

		time.Sleep(25 * time.Hour)
		expect.Equal(t, r.do("family", Operation{Verb: Resume, TaskID: "a"}).NextRun, updated.NextRun, "the next run after resume")
		same := Operation{Verb: Update, TaskID: "a", Prompt: new("anew"), Value: new("0 9 * * *")}
		expect.Equal(t, r.do("family", same).NextRun, updated.NextRun, "a waiting run after an edit")

		r.do("family", Operation{Verb: Update, TaskID: "a", Script: new(""), Type: new("interval"), Value: new("60000")})
		r.restart()
		a := r.task("a")
		expect.Equal(t, fmt.Sprintf("%s|%s|%s|%s|%s|%s", a.Prompt, a.Script, a.Zone, a.Context, a.Status, a.NextRun),
			"anew|||isolated|active|2000-01-02T01:01:00.000Z", "the task")
	})
}

func TestOnceKeepsItsWallTimeAndZone(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		expect.Equal(t, r.do("family", scheduling("a", "once", "2027-02-10T18:00:00", "America/Denver")).NextRun, "2027-02-11T01:00:00.000Z", "due")
		expect.Equal(t, r.task("a").Value+" "+r.task("a").Zone, "2027-02-10T18:00:00 America/Denver", "stored")
	})
}

func TestOnlyMainActsOnOtherGroups(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		forGarden := daily("a")
		forGarden.TargetJID = coretest.JID("garden")
		r.refused("family", forGarden, refusal.Denied)
		r.do("main", forGarden)
		expect.Equal(t, r.task("a").Group.Folder, "garden", "the owner")

		for _, verb := range []Verb{Update, Pause, Resume} {
			r.refused("family", Operation{Verb: verb, TaskID: "a", Prompt: new("mine")}, refusal.Denied)
		}
		expect.Equal(t, r.do("family", Operation{Verb: Cancel, TaskID: "a"}).Outcome, Denied, "a stranger's cancellation")
		expect.Equal(t, r.task("a").Prompt, "do a", "the prompt")
		r.do("garden", Operation{Verb: Pause, TaskID: "a"})
		expect.Equal(t, r.do("main", Operation{Verb: Cancel, TaskID: "a"}).Outcome, Removed, "main's cancellation")

		forGarden.TargetJID = "nobody"
		r.refused("family", forGarden, refusal.Denied)
		r.refused("main", forGarden, refusal.InvalidRequest)
		r.refused("stranger", daily("b"), refusal.UnknownGroup)
	})
}

func TestInvalidInputIsRefusedWithItsCauseAndNeverStored(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		r.do("garden", daily("taken"))
		with := func(change func(*Operation)) Operation {
			op := daily("a")
			change(&op)
			return op
		}
		for cause, c := range map[string]struct {
			op   Operation
			code refusal.Code
		}{
			"never occurs":      {scheduling("a", "cron", "0 0 31 2,4 *", ""), refusal.InvalidSchedule},
			"not cron":          {scheduling("a", "weekly", "1", ""), refusal.InvalidSchedule},
			"whole number":      {scheduling("a", "interval", "90000ms", ""), refusal.InvalidSchedule},
			"not a time":        {scheduling("a", "once", "2030-01-01", ""), refusal.InvalidSchedule},
			"not an IANA":       {scheduling("a", "cron", "@daily", "Mars/Olympus"), refusal.InvalidTimezone},
			"has an offset":     {scheduling("a", "once", "2030-01-01T00:00:00Z", "UTC"), refusal.InvalidTimezone},
			"exists":            {with(func(op *Operation) { op.TaskID = "taken" }), refusal.TaskExists},
			"prompt is empty":   {with(func(op *Operation) { op.Prompt = new("") }), refusal.InvalidRequest},
			"prompt is 65537":   {with(func(op *Operation) { op.Prompt = new(strings.Repeat("x", ipc.MaxTaskTextBytes+1)) }), refusal.TooLarge},
			"the script 65537":  {with(func(op *Operation) { op.Script = new(strings.Repeat("x", ipc.MaxTaskTextBytes+1)) }), refusal.TooLarge},
			"UTF-8":             {with(func(op *Operation) { op.Script = new("\xff") }), refusal.InvalidRequest},
			"context mode":      {with(func(op *Operation) { op.Context = "shared" }), refusal.InvalidRequest},
			"task id":           {with(func(op *Operation) { op.TaskID = "a\x1b[2J" }), refusal.InvalidRequest},
			"continuation":      {with(func(op *Operation) { op.Continuation = "\n" }), refusal.InvalidRequest},
			"no operation":      {Operation{TaskID: "taken"}, refusal.InvalidRequest},
			"no task has":       {Operation{Verb: Pause, TaskID: "b"}, refusal.TaskNotFound},
			"needs 5 fields":    {Operation{Verb: Update, TaskID: "taken", Prompt: new("new"), Value: new("soon")}, refusal.InvalidSchedule},
			"takes no time zon": {Operation{Verb: Update, TaskID: "taken", Type: new("interval"), Value: new("60000"), Zone: new("local")}, refusal.InvalidTimezone},
		} {
			r.refused("main", c.op, c.code)
			events := coretest.Events(t, r.config, audit.Filter{Kind: audit.KindTask})
			if last := events[len(events)-1]; last.Code != c.code || !strings.Contains(last.Reason, cause) {
				t.Errorf("the log says %s: %s, want %q", last.Code, last.Reason, cause)
			}
		}
		r.restart()
		expect.Equal(t, r.sees("main"), "taken ", "the tasks")
		expect.Equal(t, r.task("taken").Prompt+r.task("taken").Value, "do taken0 9 * * *", "the existing task")
	})
}

func TestARequestHappensAtMostOnce(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		early := r.request("family", Operation{Verb: Pause, TaskID: "b"})
		create := r.request("family", daily(""))
		first := expect.Must(r.Change(early, create, create))
		expect.Equal(t, first[2], first[1], "a repeat in one batch")
		cancel := r.request("family", Operation{Verb: Cancel, TaskID: first[1].TaskID})
		receipt := r.send(cancel)
		expect.Equal(t, receipt, Answer{TaskID: first[1].TaskID, Outcome: Removed, ObservedAt: time.UnixMilli(946684800000)}, "the receipt")
		r.do("family", daily("b"))

		time.Sleep(time.Hour)
		r.restart()
		expect.Equal(t, r.send(early), Answer{Refusal: refusal.TaskNotFound, LookedUp: true}, "a repeated refusal")
		expect.Equal(t, r.send(create), first[1], "a repeated schedule")
		expect.Equal(t, r.send(cancel), receipt, "a repeated cancellation")
		expect.Equal(t, r.do("family", cancel.Operation).Outcome, Absent, "a new cancellation")
		cancel.TaskID = "b"
		expect.Equal(t, r.send(cancel), Answer{Refusal: refusal.BindingMismatch, LookedUp: true}, "another request under that id")
		expect.Equal(t, r.sees("family"), "b ", "the tasks")
		expect.Equal(t, r.task("b").Status, Active, "b")

		create.Folder = "garden"
		if other := r.send(create); other.Refusal != "" || other.TaskID == first[1].TaskID {
			t.Errorf("another group with the same request id got %+v", other)
		}
	})
}

func TestBindingsNeverChange(t *testing.T) {
	op := daily("a")
	// printf '{"verb":"schedule","task_id":"a","prompt":"do a","schedule_type":"cron","schedule_value":"0 9 * * *","timezone":""}' | sha256sum
	expect.Equal(t, fmt.Sprintf("%x", expect.Must(op.bind())), "e49ab8f38ee5f845c8ccef4629032ff641b21bd70ecb298befea96f0047f3014", "the binding")
}

func TestOldAnswersAreForgottenButNeverRepeated(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		old, plugins := r.request("family", daily("a")), r.request("family", daily("undated"))
		plugins.Undated = true
		r.send(old)
		r.send(plugins)
		expect.OK(r.t, r.Remove("undated"))
		r.do("family", Operation{Verb: Cancel, TaskID: "a"})
		time.Sleep(time.Second)
		r.sql(`WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < ?)
			INSERT INTO task_answers SELECT ?, 'flood' || i, ?, x'00', '', '', '', '', 0 FROM n`,
			KeptAnswers-1, int64(r.core.Groups.ByFolder("family").ID), time.Now().UnixNano())
		r.restart()
		r.do("family", daily("b"))

		expect.Equal(t, r.send(old).Refusal, refusal.Uncertain, "a forgotten request")
		plugins.WrittenAt = time.Now()
		expect.Equal(t, r.send(plugins).TaskID, "undated", "a request with no date")
		expect.Equal(t, r.sees("family"), "b ", "the tasks")
		expect.OK(r.t, r.core.DB.Read(func(tx *state.Tx) error {
			kept, _, err := state.Value[int64](tx, "SELECT count(*) FROM task_answers")
			expect.Equal(t, kept, KeptAnswers+1, "the answers kept")
			return err
		}))
		old.Folder = "garden"
		expect.Equal(t, r.send(old).Refusal, "", "another group's request of that age")
	})
}

func TestAGroupsBytesAreLimited(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		var requests []Request
		longest := strings.Repeat("\x01", ipc.MaxTaskTextBytes) // each takes six bytes in a snapshot
		for i := range MaxChanges + 1 {
			op := daily(fmt.Sprint("big", i))
			op.Prompt = &longest
			requests = append(requests, r.request("garden", op))
		}
		_, err := r.Change(requests...)
		expect.Equal(t, refusal.CodeOf(err), refusal.TooLarge, "too long a batch")
		const fit = MaxGroupBytes / (6 * ipc.MaxTaskTextBytes)
		answers := expect.Must(r.Change(requests[:fit+1]...))
		expect.Equal(t, answers[fit-1].Refusal, "", "the last that fits")
		expect.Equal(t, answers[fit].Refusal, refusal.TaskLimit, "the next")
		r.refused("garden", Operation{Verb: Update, TaskID: "big0", Script: requests[0].Prompt}, refusal.TaskLimit)
		r.do("garden", Operation{Verb: Update, TaskID: "big0", Prompt: new("small")})
		r.do("garden", requests[fit].Operation)
	})
}

func TestAGroupsTasksAreLimited(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		r.sql(`WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < ?)
			INSERT INTO tasks SELECT NULL, 't' || i, ?, 'cron', '@daily', '', 'group', 'paused', '', NULL, NULL, 0, 'main', '', '', NULL, '', '', 'p', '', NULL FROM n`,
			MaxGroupTasks-1, int64(r.core.Groups.ByFolder("family").ID))
		r.restart()
		answers := expect.Must(r.Change(r.request("family", daily("last")), r.request("family", daily("extra")),
			r.request("family", Operation{Verb: Cancel, TaskID: "t1"}), r.request("family", daily("extra")), r.request("main", daily("other"))))
		expect.Equal(t, fmt.Sprint(answers[0].Refusal, answers[1].Refusal, answers[3].Refusal, answers[4].Refusal), string(refusal.TaskLimit), "the refusals")
		expect.Equal(t, answers[1].Refusal, refusal.TaskLimit, "the one past the limit")
	})
}

// A deferred foreign key that is left broken makes COMMIT itself fail.
func (r *rig) failCommits() (mend func()) {
	r.sql("CREATE TABLE trap (id INTEGER REFERENCES groups (id) DEFERRABLE INITIALLY DEFERRED)")
	r.sql("CREATE TRIGGER on_delete AFTER DELETE ON tasks BEGIN INSERT INTO trap VALUES (-1); END")
	r.sql("CREATE TRIGGER on_update AFTER UPDATE ON tasks BEGIN INSERT INTO trap VALUES (-1); END")
	r.sql("CREATE TRIGGER on_claim AFTER INSERT ON task_claims BEGIN INSERT INTO trap VALUES (-1); END")
	return func() {
		r.sql("DROP TRIGGER on_claim")
		r.sql("DROP TRIGGER on_delete")
		r.sql("DROP TRIGGER on_update")
	}
}

func TestCancellationUnderFaults(t *testing.T) {
	for name, c := range map[string]struct {
		spoil func(*rig) (mend func())
		want  Outcome
	}{
		"commit": {(*rig).failCommits, Uncertain},
		"write": {func(r *rig) func() {
			r.sql("PRAGMA query_only = ON")
			return func() { r.sql("PRAGMA query_only = OFF") }
		}, Failed},
		"loosened store": {func(r *rig) func() {
			expect.OK(r.t, os.Chmod(r.core.Stores.Authority.Path(), 0o755))
			return func() { expect.OK(r.t, os.Chmod(r.core.Stores.Authority.Path(), 0o700)) }
		}, Failed},
	} {
		t.Run(name, func(t *testing.T) {
			onFakeClock(t, func(t *testing.T, r *rig) {
				r.do("family", daily("a"))
				r.do("family", daily("gone"))
				earlier := r.request("family", Operation{Verb: Cancel, TaskID: "gone"})
				done := r.send(earlier)

				mend := c.spoil(r)
				time.Sleep(time.Second)
				cancel := r.request("family", Operation{Verb: Cancel, TaskID: "a"})
				answers := expect.Must(r.Change(cancel, earlier, r.request("family", daily("b"))))
				expect.Equal(t, answers[0].Outcome, c.want, "the outcome")
				expect.Equal(t, answers[1], done, "a cancellation that did happen")
				expect.Equal(t, outcomes[answers[2].Refusal], c.want, "a schedule's refusal")
				expect.Equal(t, answers[2].LookedUp, name != "loosened store", "whether its id was looked up")
				// Nothing is published from stores that may have been tampered with.
				expect.Equal(t, r.snapshot("family").GeneratedAt.Equal(answers[0].ObservedAt), name != "loosened store", "whether the snapshot is fresh")

				expect.Equal(t, r.sees("family")+r.sees("main"), "a a ", "the snapshots")
				expect.Equal(t, len(expect.Must(filepath.Glob(r.path("*", ".tmp-*")))), 0, "the drafts left")

				mend()
				time.Sleep(catchUpDelay)
				synctest.Wait()
				expect.Equal(t, r.snapshot("family").GeneratedAt.Before(answers[0].ObservedAt), false, "whether it is still stale")
				r.do("garden", daily("c"))
				expect.Equal(t, r.sees("main"), "a c ", "main's next snapshot")
				expect.Equal(t, r.send(cancel), answers[0], "a repeat")
				r.restart()
				expect.Equal(t, r.send(cancel), answers[0], "a repeat after a restart")
				expect.Equal(t, r.sees("family"), "a ", "the tasks")
			})
		})
	}
}

func TestNoEffectWithoutADurableRecord(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		r.do("family", scheduling("due", "once", "1999-01-01T00:00:00Z", ""))
		// Appending to a log that lost its name succeeds, and only the sync notices.
		for _, name := range expect.Must(r.core.Stores.Authority.Names()) {
			if strings.HasPrefix(name, "events") {
				expect.OK(r.t, r.core.Stores.Authority.Remove(name))
			}
		}
		r.refused("family", daily("a"), refusal.Storage)
		r.nothingFor(r.connect(1), time.Minute)
		expect.Equal(t, len(expect.Must(r.List(""))), 1, "the tasks")
		expect.Equal(t, r.task("due").Status, Active, "the due task")
	})
}

// revokeWhileWaiting starts request, which waits for the scheduler, and lets it go on once revoke has taken hold.
func (r *rig) revokeWhileWaiting(request, revoke func(), revoked func() bool) {
	var both sync.WaitGroup
	r.mu.Lock()
	both.Go(request)
	both.Go(revoke)
	for !revoked() {
		time.Sleep(time.Millisecond)
	}
	r.mu.Unlock()
	both.Wait()
}

func TestIdentityMustHoldAtTheCommit(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.do("family", daily("a"))
	r.revokeWhileWaiting(
		func() { r.refused("main", Operation{Verb: Pause, TaskID: "a"}, refusal.Denied) },
		func() { r.setTier("main", group.Trusted) },
		func() bool { return r.core.Groups.ByFolder("main").Tier == group.Trusted })
	expect.Equal(t, r.sees("main"), "", "the former main's snapshot")
	r.revokeWhileWaiting(
		func() { r.refused("garden", daily("b"), refusal.UnknownGroup) },
		func() { expect.Equal(t, r.core.Groups.Remove("garden"), nil, "the removal") },
		func() bool { return r.core.Groups.ByFolder("garden") == nil })
}

func TestAnUntrustedGroupCanAskForNothing(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		earlier := r.request("family", daily("a"))
		r.send(earlier)
		r.setTier("family", group.Untrusted)
		expect.Equal(t, r.send(earlier), Answer{Refusal: refusal.Denied}, "a repeat")
		expect.Equal(t, r.try("family", daily("b")), Answer{Refusal: refusal.Denied}, "a schedule")
		for _, verb := range []Verb{Update, Pause, Resume, Cancel} {
			expect.Equal(t, r.try("family", Operation{Verb: verb, TaskID: "a"}), Answer{Refusal: refusal.Denied}, string(verb))
		}
		forOpen := overdue("c")
		forOpen.TargetJID = coretest.JID("open")
		r.do("main", forOpen)
		expect.Equal(t, r.next(r.connect(1)).Task.Group.Folder, "open", "the group of the task that main scheduled")
	})
}

func TestAnUnreadableLedgerIsNoLookup(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		r.do("family", daily("a"))
		cancel := r.request("family", Operation{Verb: Cancel, TaskID: "a"})
		receipt := r.send(cancel)
		r.sql("ALTER TABLE task_answers RENAME TO hidden")
		expect.Equal(t, r.try("family", daily("b")), Answer{Refusal: refusal.Uncertain}, "a schedule")
		expect.Equal(t, r.send(cancel).Outcome, Uncertain, "a repeated cancellation")
		r.sql("ALTER TABLE hidden RENAME TO task_answers")
		expect.Equal(t, r.send(cancel), receipt, "the repeat once the ledger is back")
	})
}

func TestANewRegistrationInheritsNothing(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		old := r.request("family", daily("a"))
		r.send(old)
		expect.OK(r.t, r.core.Groups.Remove("family"))
		coretest.AddGroup(t, r.core, "family", group.Trusted)
		expect.Equal(t, r.sees("family")+r.sees("main"), "", "the snapshots")
		expect.Equal(t, r.send(old).Refusal, refusal.UnknownGroup, "the old chat's request")
		old.WrittenAt, old.Operation = time.Now(), daily("b")
		expect.Equal(t, r.send(old).Refusal, "", "the old chat's request id")
	})
}

func TestConcurrentCallersEachGetTheirOwnAnswer(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	var callers sync.WaitGroup
	for i := range 8 {
		callers.Go(func() {
			id := fmt.Sprint("t", i)
			expect.Equal(t, r.try("family", daily(id)).TaskID, id, "a caller's own answer")
			expect.Equal(t, strings.Contains(expect.ReadFile(r.t, r.path("family", ipc.TaskSnapshot)), `"`+id+`"`), true, "whether it is shown by then")
		})
	}
	callers.Wait()
}

func TestATaskCarriesItsAuthorsLowestTier(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		op := daily("a")
		op.TargetJID = coretest.JID("family")
		r.do("main", op)
		r.do("family", Operation{Verb: Update, TaskID: "a", Value: new("@hourly")})
		expect.Equal(t, r.task("a").AuthorTier, group.Main, "after a new schedule")
		r.do("family", Operation{Verb: Update, TaskID: "a", Script: new("true")})
		r.do("main", Operation{Verb: Update, TaskID: "a", Prompt: new("anew")})
		expect.Equal(t, r.task("a").AuthorTier, group.Trusted, "after a trusted group's script")
		r.setTier("family", group.Main)
		expect.Equal(t, r.task("a").AuthorTier, group.Trusted, "after its promotion")
		r.setTier("family", group.Untrusted)
		expect.Equal(t, r.next(r.connect(1)).Task.AuthorTier, group.Untrusted, "the dispatch after its demotion")
	})
}

func TestARemovedAuthorIsNotTrusted(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		op := daily("a")
		op.TargetJID = coretest.JID("family")
		r.do("main", op)
		expect.OK(r.t, r.core.Groups.Remove("main"))
		expect.Equal(t, r.task("a").AuthorTier, group.Untrusted, "once it is removed")
		coretest.AddGroup(t, r.core, "main", group.Main)
		expect.Equal(t, r.task("a").AuthorTier, group.Untrusted, "with another chat in its folder")
	})
}

func TestAllGroupsBytesAreLimited(t *testing.T) {
	onFakeClock(t, func(_ *testing.T, r *rig) {
		// Only the untrusted group is filled, so that no snapshot is large.
		r.setTier("main", group.Trusted)
		r.do("family", daily("a"))
		empty := &Task{ID: "full", Group: r.core.Groups.ByFolder("open"), Type: "cron", Value: "@daily", Context: "group", Status: Paused}
		const escapedSize = len(`\u0001`)
		room := MaxTotalBytes - 2*r.task("a").size() - empty.size()
		r.sql(`INSERT INTO tasks SELECT NULL, 'full', ?, 'cron', '@daily', '', 'group', 'paused', '', NULL, NULL, 0, 'main', '', '', NULL, '', '', ?, '', NULL`,
			empty.Group.ID, strings.Repeat("\x01", room/escapedSize)+strings.Repeat("x", room%escapedSize))
		r.restart()

		r.do("family", daily("b"))
		r.refused("garden", daily("c"), refusal.TaskLimit)
		r.do("family", Operation{Verb: Cancel, TaskID: "a"})
		r.do("garden", daily("c"))
	})
}

func TestAFailedReceiptIsStoredOnceTheDatabaseWorks(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		r.do("family", daily("a"))
		r.sql("PRAGMA query_only = ON")
		cancel := r.request("family", Operation{Verb: Cancel, TaskID: "a"})
		receipt := r.send(cancel)
		expect.Equal(t, receipt.Outcome, Failed, "the outcome")
		r.sql("PRAGMA query_only = OFF")
		awaitUpkeep()
		r.restart()
		expect.Equal(t, r.send(cancel), receipt, "a repeat")
	})
}

func TestAReceiptThatCannotBeRememberedIsUncertain(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		r.do("family", daily("a"))
		r.sql("PRAGMA query_only = ON")
		defer r.sql("PRAGMA query_only = OFF")
		r.mu.Lock()
		for i := range maxUnstored - 1 {
			r.ledger.unstored[requestKey{id: fmt.Sprint(i)}] = record{}
		}
		r.mu.Unlock()
		cancel := Operation{Verb: Cancel, TaskID: "a"}
		expect.Equal(t, r.try("family", cancel).Outcome, Failed, "the last that fits")
		expect.Equal(t, r.try("family", cancel).Outcome, Uncertain, "the next")
	})
}
