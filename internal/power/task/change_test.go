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
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

func TestOperations(t *testing.T) {
	onFakeClock(t, func(t *testing.T, f *fixture) {
		equal(t, "schedule", f.do("family", daily("a")), Answer{TaskID: "a", NextRun: "2000-01-01T09:00:00.000Z"})
		f.do("family", Operation{Verb: Pause, TaskID: "a"})
		updated := f.do("family", Operation{Verb: Update, TaskID: "a", Script: new("true"), Zone: new("Asia/Tokyo")})
		equal(t, "the next run in Tokyo", updated.NextRun, "2000-01-02T00:00:00.000Z")
		equal(t, "the status after an update", f.task("a").Status, Paused)

		time.Sleep(25 * time.Hour)
		equal(t, "the next run after resume", f.do("family", Operation{Verb: Resume, TaskID: "a"}).NextRun, updated.NextRun)
		same := Operation{Verb: Update, TaskID: "a", Prompt: new("anew"), Value: new("0 9 * * *")}
		equal(t, "a waiting run after an edit", f.do("family", same).NextRun, updated.NextRun)

		f.do("family", Operation{Verb: Update, TaskID: "a", Script: new(""), Type: new("interval"), Value: new("60000")})
		f.restart()
		a := f.task("a")
		equal(t, "the task", fmt.Sprintf("%s|%s|%s|%s|%s|%s", a.Prompt, a.Script, a.Zone, a.Context, a.Status, a.NextRun),
			"anew|||isolated|active|2000-01-02T01:01:00.000Z")
	})
}

func TestOnceKeepsItsWallTimeAndZone(t *testing.T) {
	onFakeClock(t, func(t *testing.T, f *fixture) {
		equal(t, "due", f.do("family", scheduling("a", "once", "2027-02-10T18:00:00", "America/Denver")).NextRun, "2027-02-11T01:00:00.000Z")
		equal(t, "stored", f.task("a").Value+" "+f.task("a").Zone, "2027-02-10T18:00:00 America/Denver")
	})
}

func TestOnlyMainActsOnOtherGroups(t *testing.T) {
	onFakeClock(t, func(t *testing.T, f *fixture) {
		forGarden := daily("a")
		forGarden.TargetJID = coretest.JID("garden")
		f.refused("family", forGarden, refusal.Denied)
		f.do("main", forGarden)
		equal(t, "the owner", f.task("a").Group.Folder, "garden")

		for _, verb := range []Verb{Update, Pause, Resume} {
			f.refused("family", Operation{Verb: verb, TaskID: "a", Prompt: new("mine")}, refusal.Denied)
		}
		equal(t, "a stranger's cancellation", f.do("family", Operation{Verb: Cancel, TaskID: "a"}).Outcome, Denied)
		equal(t, "the prompt", f.task("a").Prompt, "do a")
		f.do("garden", Operation{Verb: Pause, TaskID: "a"})
		equal(t, "main's cancellation", f.do("main", Operation{Verb: Cancel, TaskID: "a"}).Outcome, Removed)

		forGarden.TargetJID = "nobody"
		f.refused("family", forGarden, refusal.Denied)
		f.refused("main", forGarden, refusal.InvalidRequest)
		f.refused("stranger", daily("b"), refusal.UnknownGroup)
	})
}

func TestInvalidInputIsRefusedWithItsCauseAndNeverStored(t *testing.T) {
	onFakeClock(t, func(t *testing.T, f *fixture) {
		f.do("garden", daily("taken"))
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
			f.refused("main", c.op, c.code)
			events := coretest.Events(t, f.config, audit.Filter{Kind: audit.KindTask})
			if last := events[len(events)-1]; last.Code != c.code || !strings.Contains(last.Reason, cause) {
				t.Errorf("the log says %s: %s, want %q", last.Code, last.Reason, cause)
			}
		}
		f.restart()
		equal(t, "the tasks", f.sees("main"), "taken ")
		equal(t, "the existing task", f.task("taken").Prompt+f.task("taken").Value, "do taken0 9 * * *")
	})
}

func TestARequestHappensAtMostOnce(t *testing.T) {
	onFakeClock(t, func(t *testing.T, f *fixture) {
		early := f.request("family", Operation{Verb: Pause, TaskID: "b"})
		create := f.request("family", daily(""))
		first := must(f.Change(early, create, create))
		equal(t, "a repeat in one batch", first[2], first[1])
		cancel := f.request("family", Operation{Verb: Cancel, TaskID: first[1].TaskID})
		receipt := f.send(cancel)
		equal(t, "the receipt", receipt, Answer{TaskID: first[1].TaskID, Outcome: Removed, ObservedAt: time.UnixMilli(946684800000)})
		f.do("family", daily("b"))

		time.Sleep(time.Hour)
		f.restart()
		equal(t, "a repeated refusal", f.send(early), Answer{Refusal: refusal.TaskNotFound, LookedUp: true})
		equal(t, "a repeated schedule", f.send(create), first[1])
		equal(t, "a repeated cancellation", f.send(cancel), receipt)
		equal(t, "a new cancellation", f.do("family", cancel.Operation).Outcome, Absent)
		cancel.TaskID = "b"
		equal(t, "another request under that id", f.send(cancel), Answer{Refusal: refusal.BindingMismatch, LookedUp: true})
		equal(t, "the tasks", f.sees("family"), "b ")
		equal(t, "b", f.task("b").Status, Active)

		create.Folder = "garden"
		if other := f.send(create); other.Refusal != "" || other.TaskID == first[1].TaskID {
			t.Errorf("another group with the same request id got %+v", other)
		}
	})
}

func TestBindingsNeverChange(t *testing.T) {
	op := daily("a")
	// printf '{"verb":"schedule","task_id":"a","prompt":"do a","schedule_type":"cron","schedule_value":"0 9 * * *","timezone":""}' | sha256sum
	equal(t, "the binding", fmt.Sprintf("%x", must(op.bind())), "e49ab8f38ee5f845c8ccef4629032ff641b21bd70ecb298befea96f0047f3014")
}

func TestOldAnswersAreForgottenButNeverRepeated(t *testing.T) {
	onFakeClock(t, func(t *testing.T, f *fixture) {
		old, plugins := f.request("family", daily("a")), f.request("family", daily("undated"))
		plugins.Undated = true
		f.send(old)
		f.send(plugins)
		f.ok(f.Remove("undated"))
		f.do("family", Operation{Verb: Cancel, TaskID: "a"})
		time.Sleep(time.Second)
		f.sql(`WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < ?)
			INSERT INTO task_answers SELECT ?, 'flood' || i, ?, x'00', '', '', '', '', 0 FROM n`,
			KeptAnswers-1, int64(f.core.Groups.ByFolder("family").ID), time.Now().UnixNano())
		f.restart()
		f.do("family", daily("b"))

		equal(t, "a forgotten request", f.send(old).Refusal, refusal.Uncertain)
		plugins.WrittenAt = time.Now()
		equal(t, "a request with no date", f.send(plugins).TaskID, "undated")
		equal(t, "the tasks", f.sees("family"), "b ")
		f.ok(f.core.DB.Read(func(tx *state.Tx) error {
			kept, _, err := state.Value[int64](tx, "SELECT count(*) FROM task_answers")
			equal(t, "the answers kept", kept, KeptAnswers+1)
			return err
		}))
		old.Folder = "garden"
		equal(t, "another group's request of that age", f.send(old).Refusal, "")
	})
}

func TestAGroupsBytesAreLimited(t *testing.T) {
	onFakeClock(t, func(t *testing.T, f *fixture) {
		var requests []Request
		longest := strings.Repeat("\x01", ipc.MaxTaskTextBytes) // each takes six bytes in a snapshot
		for i := range MaxChanges + 1 {
			op := daily(fmt.Sprint("big", i))
			op.Prompt = &longest
			requests = append(requests, f.request("garden", op))
		}
		_, err := f.Change(requests...)
		equal(t, "too long a batch", refusal.CodeOf(err), refusal.TooLarge)
		const fit = MaxGroupBytes / (6 * ipc.MaxTaskTextBytes)
		answers := must(f.Change(requests[:fit+1]...))
		equal(t, "the last that fits", answers[fit-1].Refusal, "")
		equal(t, "the next", answers[fit].Refusal, refusal.TaskLimit)
		f.refused("garden", Operation{Verb: Update, TaskID: "big0", Script: requests[0].Prompt}, refusal.TaskLimit)
		f.do("garden", Operation{Verb: Update, TaskID: "big0", Prompt: new("small")})
		f.do("garden", requests[fit].Operation)
	})
}

func TestAGroupsTasksAreLimited(t *testing.T) {
	onFakeClock(t, func(t *testing.T, f *fixture) {
		f.sql(`WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < ?)
			INSERT INTO tasks SELECT NULL, 't' || i, ?, 'cron', '@daily', '', 'group', 'paused', '', NULL, NULL, 0, 'main', '', '', NULL, '', '', 'p', '', NULL FROM n`,
			MaxGroupTasks-1, int64(f.core.Groups.ByFolder("family").ID))
		f.restart()
		answers := must(f.Change(f.request("family", daily("last")), f.request("family", daily("extra")),
			f.request("family", Operation{Verb: Cancel, TaskID: "t1"}), f.request("family", daily("extra")), f.request("main", daily("other"))))
		equal(t, "the refusals", fmt.Sprint(answers[0].Refusal, answers[1].Refusal, answers[3].Refusal, answers[4].Refusal), string(refusal.TaskLimit))
		equal(t, "the one past the limit", answers[1].Refusal, refusal.TaskLimit)
	})
}

// A deferred foreign key that is left broken makes COMMIT itself fail.
func (f *fixture) failCommits() (mend func()) {
	f.sql("CREATE TABLE trap (id INTEGER REFERENCES groups (id) DEFERRABLE INITIALLY DEFERRED)")
	f.sql("CREATE TRIGGER on_delete AFTER DELETE ON tasks BEGIN INSERT INTO trap VALUES (-1); END")
	f.sql("CREATE TRIGGER on_update AFTER UPDATE ON tasks BEGIN INSERT INTO trap VALUES (-1); END")
	f.sql("CREATE TRIGGER on_claim AFTER INSERT ON task_claims BEGIN INSERT INTO trap VALUES (-1); END")
	return func() {
		f.sql("DROP TRIGGER on_claim")
		f.sql("DROP TRIGGER on_delete")
		f.sql("DROP TRIGGER on_update")
	}
}

func TestCancellationUnderFaults(t *testing.T) {
	for name, c := range map[string]struct {
		spoil func(*fixture) (mend func())
		want  Outcome
	}{
		"commit": {(*fixture).failCommits, Uncertain},
		"write": {func(f *fixture) func() {
			f.sql("PRAGMA query_only = ON")
			return func() { f.sql("PRAGMA query_only = OFF") }
		}, Failed},
		"loosened store": {func(f *fixture) func() {
			f.ok(os.Chmod(f.core.Stores.Authority.Path(), 0o755))
			return func() { f.ok(os.Chmod(f.core.Stores.Authority.Path(), 0o700)) }
		}, Failed},
	} {
		t.Run(name, func(t *testing.T) {
			onFakeClock(t, func(t *testing.T, f *fixture) {
				f.do("family", daily("a"))
				f.do("family", daily("gone"))
				earlier := f.request("family", Operation{Verb: Cancel, TaskID: "gone"})
				done := f.send(earlier)

				mend := c.spoil(f)
				time.Sleep(time.Second)
				cancel := f.request("family", Operation{Verb: Cancel, TaskID: "a"})
				answers := must(f.Change(cancel, earlier, f.request("family", daily("b"))))
				equal(t, "the outcome", answers[0].Outcome, c.want)
				equal(t, "a cancellation that did happen", answers[1], done)
				equal(t, "a schedule's refusal", outcomes[answers[2].Refusal], c.want)
				equal(t, "whether its id was looked up", answers[2].LookedUp, name != "loosened store")
				// Nothing is published from stores that may have been tampered with.
				equal(t, "whether the snapshot is fresh", f.snapshot("family").GeneratedAt.Equal(answers[0].ObservedAt), name != "loosened store")

				equal(t, "the snapshots", f.sees("family")+f.sees("main"), "a a ")
				equal(t, "the drafts left", len(must(filepath.Glob(f.path("*", ".tmp-*")))), 0)

				mend()
				time.Sleep(catchUpDelay)
				synctest.Wait()
				equal(t, "whether it is still stale", f.snapshot("family").GeneratedAt.Before(answers[0].ObservedAt), false)
				f.do("garden", daily("c"))
				equal(t, "main's next snapshot", f.sees("main"), "a c ")
				equal(t, "a repeat", f.send(cancel), answers[0])
				f.restart()
				equal(t, "a repeat after a restart", f.send(cancel), answers[0])
				equal(t, "the tasks", f.sees("family"), "a ")
			})
		})
	}
}

func TestNoEffectWithoutADurableRecord(t *testing.T) {
	onFakeClock(t, func(t *testing.T, f *fixture) {
		f.do("family", scheduling("due", "once", "1999-01-01T00:00:00Z", ""))
		// Appending to a log that lost its name succeeds, and only the sync notices.
		for _, name := range must(f.core.Stores.Authority.Names()) {
			if strings.HasPrefix(name, "events") {
				f.ok(f.core.Stores.Authority.Remove(name))
			}
		}
		f.refused("family", daily("a"), refusal.Storage)
		f.nothingFor(f.connect(1), time.Minute)
		equal(t, "the tasks", len(must(f.List(""))), 1)
		equal(t, "the due task", f.task("due").Status, Active)
	})
}

// revokeWhileWaiting starts request, which waits for the scheduler, and lets it go on once revoke has taken hold.
func (f *fixture) revokeWhileWaiting(request, revoke func(), revoked func() bool) {
	var both sync.WaitGroup
	f.mu.Lock()
	both.Go(request)
	both.Go(revoke)
	for !revoked() {
		time.Sleep(time.Millisecond)
	}
	f.mu.Unlock()
	both.Wait()
}

func TestIdentityMustHoldAtTheCommit(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.do("family", daily("a"))
	f.revokeWhileWaiting(
		func() { f.refused("main", Operation{Verb: Pause, TaskID: "a"}, refusal.Denied) },
		func() { f.setTier("main", group.Trusted) },
		func() bool { return f.core.Groups.ByFolder("main").Tier == group.Trusted })
	equal(t, "the former main's snapshot", f.sees("main"), "")
	f.revokeWhileWaiting(
		func() { f.refused("garden", daily("b"), refusal.UnknownGroup) },
		func() { equal(t, "the removal", f.core.Groups.Remove("garden"), nil) },
		func() bool { return f.core.Groups.ByFolder("garden") == nil })
}

func TestAnUntrustedGroupCanAskForNothing(t *testing.T) {
	onFakeClock(t, func(t *testing.T, f *fixture) {
		earlier := f.request("family", daily("a"))
		f.send(earlier)
		f.setTier("family", group.Untrusted)
		equal(t, "a repeat", f.send(earlier), Answer{Refusal: refusal.Denied})
		equal(t, "a schedule", f.try("family", daily("b")), Answer{Refusal: refusal.Denied})
		for _, verb := range []Verb{Update, Pause, Resume, Cancel} {
			equal(t, string(verb), f.try("family", Operation{Verb: verb, TaskID: "a"}), Answer{Refusal: refusal.Denied})
		}
		forOpen := overdue("c")
		forOpen.TargetJID = coretest.JID("open")
		f.do("main", forOpen)
		equal(t, "the group of the task that main scheduled", f.next(f.connect(1)).Task.Group.Folder, "open")
	})
}

func TestAnUnreadableLedgerIsNoLookup(t *testing.T) {
	onFakeClock(t, func(t *testing.T, f *fixture) {
		f.do("family", daily("a"))
		cancel := f.request("family", Operation{Verb: Cancel, TaskID: "a"})
		receipt := f.send(cancel)
		f.sql("ALTER TABLE task_answers RENAME TO hidden")
		equal(t, "a schedule", f.try("family", daily("b")), Answer{Refusal: refusal.Uncertain})
		equal(t, "a repeated cancellation", f.send(cancel).Outcome, Uncertain)
		f.sql("ALTER TABLE hidden RENAME TO task_answers")
		equal(t, "the repeat once the ledger is back", f.send(cancel), receipt)
	})
}

func TestANewRegistrationInheritsNothing(t *testing.T) {
	onFakeClock(t, func(t *testing.T, f *fixture) {
		old := f.request("family", daily("a"))
		f.send(old)
		f.ok(f.core.Groups.Remove("family"))
		coretest.AddGroup(t, f.core, "family", group.Trusted)
		equal(t, "the snapshots", f.sees("family")+f.sees("main"), "")
		equal(t, "the old chat's request", f.send(old).Refusal, refusal.UnknownGroup)
		old.WrittenAt, old.Operation = time.Now(), daily("b")
		equal(t, "the old chat's request id", f.send(old).Refusal, "")
	})
}

func TestConcurrentCallersEachGetTheirOwnAnswer(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	var callers sync.WaitGroup
	for i := range 8 {
		callers.Go(func() {
			id := fmt.Sprint("t", i)
			equal(t, "a caller's own answer", f.try("family", daily(id)).TaskID, id)
			equal(t, "whether it is shown by then", strings.Contains(f.file("family", ipc.TaskSnapshot), `"`+id+`"`), true)
		})
	}
	callers.Wait()
}

func TestATaskCarriesItsAuthorsLowestTier(t *testing.T) {
	onFakeClock(t, func(t *testing.T, f *fixture) {
		op := daily("a")
		op.TargetJID = coretest.JID("family")
		f.do("main", op)
		f.do("family", Operation{Verb: Update, TaskID: "a", Value: new("@hourly")})
		equal(t, "after a new schedule", f.task("a").AuthorTier, group.Main)
		f.do("family", Operation{Verb: Update, TaskID: "a", Script: new("true")})
		f.do("main", Operation{Verb: Update, TaskID: "a", Prompt: new("anew")})
		equal(t, "after a trusted group's script", f.task("a").AuthorTier, group.Trusted)
		f.setTier("family", group.Main)
		equal(t, "after its promotion", f.task("a").AuthorTier, group.Trusted)
		f.setTier("family", group.Untrusted)
		equal(t, "the dispatch after its demotion", f.next(f.connect(1)).Task.AuthorTier, group.Untrusted)
	})
}

func TestARemovedAuthorIsNotTrusted(t *testing.T) {
	onFakeClock(t, func(t *testing.T, f *fixture) {
		op := daily("a")
		op.TargetJID = coretest.JID("family")
		f.do("main", op)
		f.ok(f.core.Groups.Remove("main"))
		equal(t, "once it is removed", f.task("a").AuthorTier, group.Untrusted)
		coretest.AddGroup(t, f.core, "main", group.Main)
		equal(t, "with another chat in its folder", f.task("a").AuthorTier, group.Untrusted)
	})
}

func TestAllGroupsBytesAreLimited(t *testing.T) {
	onFakeClock(t, func(_ *testing.T, f *fixture) {
		// Only the untrusted group is filled, so that no snapshot is large.
		f.setTier("main", group.Trusted)
		f.do("family", daily("a"))
		empty := &Task{ID: "full", Group: f.core.Groups.ByFolder("open"), Type: "cron", Value: "@daily", Context: "group", Status: Paused}
		const escapedSize = len(`\u0001`)
		room := MaxTotalBytes - 2*f.task("a").size() - empty.size()
		f.sql(`INSERT INTO tasks SELECT NULL, 'full', ?, 'cron', '@daily', '', 'group', 'paused', '', NULL, NULL, 0, 'main', '', '', NULL, '', '', ?, '', NULL`,
			empty.Group.ID, strings.Repeat("\x01", room/escapedSize)+strings.Repeat("x", room%escapedSize))
		f.restart()

		f.do("family", daily("b"))
		f.refused("garden", daily("c"), refusal.TaskLimit)
		f.do("family", Operation{Verb: Cancel, TaskID: "a"})
		f.do("garden", daily("c"))
	})
}

func TestAFailedReceiptIsStoredOnceTheDatabaseWorks(t *testing.T) {
	onFakeClock(t, func(t *testing.T, f *fixture) {
		f.do("family", daily("a"))
		f.sql("PRAGMA query_only = ON")
		cancel := f.request("family", Operation{Verb: Cancel, TaskID: "a"})
		receipt := f.send(cancel)
		equal(t, "the outcome", receipt.Outcome, Failed)
		f.sql("PRAGMA query_only = OFF")
		awaitUpkeep()
		f.restart()
		equal(t, "a repeat", f.send(cancel), receipt)
	})
}

func TestAReceiptThatCannotBeRememberedIsUncertain(t *testing.T) {
	onFakeClock(t, func(t *testing.T, f *fixture) {
		f.do("family", daily("a"))
		f.sql("PRAGMA query_only = ON")
		defer f.sql("PRAGMA query_only = OFF")
		f.mu.Lock()
		for i := range maxUnstored - 1 {
			f.ledger.unstored[requestKey{id: fmt.Sprint(i)}] = record{}
		}
		f.mu.Unlock()
		cancel := Operation{Verb: Cancel, TaskID: "a"}
		equal(t, "the last that fits", f.try("family", cancel).Outcome, Failed)
		equal(t, "the next", f.try("family", cancel).Outcome, Uncertain)
	})
}
