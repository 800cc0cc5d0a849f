package task

import (
	"context"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/dev/coretest"
	"github.com/host-authority/host-authority/internal/wire/refusal"
	"github.com/host-authority/host-authority/internal/wire/schedule"
)

func overdue(id string) Operation { return scheduling(id, "once", "1999-12-31T12:00:00Z", "") }

func TestADispatchCarriesItsContext(t *testing.T) {
	onFakeClock(t, func(t *testing.T, f *fixture) {
		must(f.SetZone("Europe/Berlin"))
		f.do("family", scheduling(`a"b`, "cron", "0 9 * * *", "local"))
		runner := f.connect(4)
		d := f.next(runner)
		equal(t, "the time of the dispatch", schedule.Format(time.Now()), "2000-01-01T08:00:00.000Z")
		equal(t, "the published advance", f.snapshot("family").Tasks[0].NextRun, "2000-01-02T08:00:00.000Z")
		want := map[string]string{
			"NANOCLAW_TASK_OCCURRENCE": `{"taskId":"a\"b","scheduledFor":"2000-01-01T08:00:00.000Z"}`,
			"NANOCLAW_TASK_DISPATCH":   `{"schema_version":1,"taskId":"a\"b","scheduledFor":"2000-01-01T08:00:00.000Z","timezone":"Europe/Berlin"}`,
			"NANOCLAW_CHAT_JID":        coretest.JID("family"),
			"NANOCLAW_GROUP_FOLDER":    "family",
			"NANOCLAW_IS_MAIN":         "0",
		}
		if diff := cmp.Diff(want, d.Env); diff != "" {
			t.Error(diff)
		}
		event := coretest.Events(t, f.config, audit.Filter{Kind: audit.KindDispatch})[0]
		equal(t, "the record", fmt.Sprint(event.Effect, event.Subject, event.Ref), fmt.Sprint(true, `a"b`, d.ID))

		f.do("main", overdue("m"))
		equal(t, "main's flag", f.next(runner).Env["NANOCLAW_IS_MAIN"], "1")
	})
}

func TestOneDispatchPerDueTime(t *testing.T) {
	onFakeClock(t, func(t *testing.T, f *fixture) {
		f.do("family", daily("a"))
		first, second := f.connect(4), f.connect(4)
		d := f.next(first)
		equal(t, "while it runs", f.task("a").LastRun.Outcome, Running)
		f.nothingFor(first, time.Minute)
		f.nothingFor(second, time.Minute)

		f.restart()
		equal(t, "after a restart in mid-run", f.task("a").LastRun.Outcome, Unreported)
		equal(t, "the summary", f.gauges(), "stored 1, UNCERTAIN 1")
		runner := f.connect(4)
		f.nothingFor(runner, time.Minute)
		f.ok(f.Report(d.ID, false, "exit status 3", ""))
		f.ok(f.Report(d.ID, true, "", ""))
		equal(t, "the first report", f.task("a").LastRun, Run{ID: d.ID, Outcome: RunFailed, Detail: "exit status 3"})
		equal(t, "an unknown report", refusal.CodeOf(f.Report("", true, "", "")), refusal.TaskNotFound)
		equal(t, "the next due time", f.next(runner).ScheduledFor, "2000-01-02T09:00:00.000Z")
	})
}

func TestAfterDowntimeATaskFiresOnce(t *testing.T) {
	onFakeClock(t, func(t *testing.T, f *fixture) {
		f.do("family", scheduling("cron", "cron", "*/10 * * * *", ""))
		f.do("family", scheduling("interval", "interval", "420000", ""))
		time.Sleep(65 * time.Minute)
		equal(t, "with no runner", f.gauges(), "stored 2, due 2")
		equal(t, "the finding", f.Health().Findings[0].Detail,
			"no runner is connected; due: 2, since "+time.UnixMilli(946685220000).Format(time.RFC3339))
		var got []string
		for _, d := range within(f.connect(4), time.Second) {
			got = append(got, d.Task.ID, d.ScheduledFor[11:16], d.Task.NextRun[11:16])
		}
		equal(t, "the dispatches", strings.Join(got, " "), "interval 00:07 01:10 cron 00:10 01:10")
	})
}

func TestWhatIsStoppedWhileItWaitsIsNotDispatched(t *testing.T) {
	onFakeClock(t, func(t *testing.T, f *fixture) {
		f.do("family", overdue("running"))
		runner := f.connect(1)
		d := f.next(runner)
		f.do("family", overdue("cancelled"))
		f.do("family", overdue("paused"))
		f.do("family", overdue("removed"))
		f.do("garden", overdue("orphaned"))
		f.nothingFor(runner, time.Minute)

		f.do("family", Operation{Verb: Cancel, TaskID: "cancelled"})
		f.do("family", Operation{Verb: Cancel, TaskID: "running"})
		f.do("family", Operation{Verb: Pause, TaskID: "paused"})
		f.ok(f.Remove("removed"))
		f.ok(f.core.Groups.Remove("garden"))
		f.ok(f.Report(d.ID, true, "", ""))
		f.nothingFor(runner, time.Minute)
		equal(t, "main's snapshot", f.sees("main"), "paused ")
	})
}

func TestAWaitingRunnerIsWoken(t *testing.T) {
	onFakeClock(t, func(t *testing.T, f *fixture) {
		runner := f.connect(1)
		wokenBy := func(cause func()) (d Dispatch) {
			got := make(chan Dispatch, 1)
			go func() { got <- f.next(runner) }()
			synctest.Wait()
			equal(t, "dispatches too early", len(got), 0)
			start := time.Now()
			cause()
			d = <-got
			equal(t, "the delay", time.Since(start), 0)
			return d
		}
		a := wokenBy(func() { f.do("family", overdue("a")) })
		f.do("family", overdue("b"))
		b := wokenBy(func() { f.ok(f.Report(a.ID, true, "", "")) })
		f.ok(f.Report(b.ID, true, "", ""))
		f.ok(f.core.Pause.Set(true))
		f.do("family", overdue("c"))
		wokenBy(func() { f.ok(f.core.Pause.Set(false)) })
	})
}

func TestATaskNeverOverlapsItself(t *testing.T) {
	onFakeClock(t, func(t *testing.T, f *fixture) {
		f.do("family", scheduling("a", "interval", "60000", ""))
		d := f.next(f.connect(4))
		f.restart()
		runner := f.connect(4, d.ID)
		equal(t, "the summary", f.gauges(), "stored 1, running 1, runners 1")
		f.do("family", scheduling("b", "once", "2000-01-01T00:05:00", ""))
		equal(t, "what runs meanwhile", f.next(runner).Task.ID, "b")

		runner.Close()
		equal(t, "the summary once it left", f.gauges(), "stored 2, due 1, UNCERTAIN 2")
		events := coretest.Events(t, f.config, audit.Filter{Kind: audit.KindDispatch})
		equal(t, "the last record", events[len(events)-1].Verdict, audit.Uncertain)
		equal(t, "the run that waited", f.next(f.connect(4)).ScheduledFor, "2000-01-01T00:02:00.000Z")
	})
}

func TestNothingIsHandedOutUnlessTheAdvanceIsStored(t *testing.T) {
	onFakeClock(t, func(t *testing.T, f *fixture) {
		f.do("family", overdue("a"))
		runner := f.connect(1)
		left, leave := context.WithCancel(t.Context())
		leave()
		dispatches, _, _ := runner.takeDue(left)
		equal(t, "dispatches to a runner that left", len(dispatches), 0)

		f.ok(os.Chmod(f.core.Stores.Authority.Path(), 0o755))
		f.nothingFor(runner, time.Second)
		f.ok(os.Chmod(f.core.Stores.Authority.Path(), 0o700))

		mend := f.failCommits()
		f.nothingFor(runner, time.Second)
		equal(t, "the published status", f.snapshot("family").Tasks[0].Status, "active")
		time.AfterFunc(time.Second, mend)
		equal(t, "once the database works", f.next(runner).Task.ID, "a")
	})
}

func TestACompletedTaskRunsAgainOnlyForALaterTime(t *testing.T) {
	onFakeClock(t, func(t *testing.T, f *fixture) {
		f.do("family", overdue("a"))
		runner := f.connect(4)
		d := f.next(runner)
		row := f.snapshot("family").Tasks[0]
		equal(t, "the published row", row.Status+" "+row.NextRun, "completed "+d.ScheduledFor)
		f.ok(f.Report(d.ID, true, "", ""))

		f.refused("family", Operation{Verb: Pause, TaskID: "a"}, refusal.TaskCompleted)
		f.refused("family", Operation{Verb: Resume, TaskID: "a"}, refusal.TaskCompleted)
		f.refused("family", Operation{Verb: Update, TaskID: "a", Value: new("1999-12-31T13:00:00+01:00")}, refusal.InvalidSchedule)
		f.nothingFor(runner, time.Minute)

		f.do("family", Operation{Verb: Update, TaskID: "a", Value: new("2000-01-02T06:00:00")})
		equal(t, "the new run", f.next(runner).ScheduledFor, "2000-01-02T06:00:00.000Z")
	})
}

func TestOnlyReportedOneTimeTasksExpire(t *testing.T) {
	onFakeClock(t, func(t *testing.T, f *fixture) {
		runner := f.connect(4)
		f.do("family", overdue("reported"))
		f.ok(f.Report(f.next(runner).ID, true, "", ""))
		f.do("family", overdue("unreported"))
		f.next(runner)
		time.Sleep(KeepCompleted - time.Minute)
		equal(t, "within the day", f.sees("family"), "reported unreported ")
		time.Sleep(2 * time.Minute)
		synctest.Wait()
		equal(t, "after it", f.sees("family"), "unreported ")
	})
}

func TestLocalTasksFollowTheOwner(t *testing.T) {
	onFakeClock(t, func(t *testing.T, f *fixture) {
		equal(t, "the zone at first", must(f.Zone()), "UTC")
		f.do("family", scheduling("waiting", "cron", "0 9 * * *", "local"))
		time.Sleep(10 * time.Hour)
		f.do("family", scheduling("cron", "cron", "0 20 * * *", "local"))
		f.do("family", scheduling("once", "once", "2000-01-05T08:00:00", "local"))
		f.do("family", Operation{Verb: Pause, TaskID: "once"})
		f.do("family", scheduling("host", "cron", "0 20 * * *", ""))
		f.do("family", scheduling("pinned", "cron", "0 20 * * *", "UTC"))

		_, err := f.SetZone("local")
		equal(t, "setting no IANA zone", refusal.CodeOf(err), refusal.InvalidTimezone)
		equal(t, "tasks moved", must(f.SetZone("Asia/Tokyo")), 3)
		var got []string
		for _, row := range f.snapshot("family").Tasks {
			got = append(got, row.ID+" "+row.NextRun[8:13])
		}
		equal(t, "the due times", strings.Join(got, ", "), "waiting 01T00, cron 01T11, once 04T23, host 01T20, pinned 01T20")

		f.restart()
		equal(t, "the zone after a restart", must(f.Zone()), "Asia/Tokyo")
		equal(t, "the waiting run's zone", f.next(f.connect(1)).Zone, "Asia/Tokyo")
	})
}

func TestAClockThatRanAheadLosesAndRepeatsNothing(t *testing.T) {
	onFakeClock(t, func(t *testing.T, f *fixture) {
		f.do("family", daily("cron"))
		f.do("family", scheduling("interval", "interval", "3600000", ""))
		f.do("family", daily("held"))
		f.sql("UPDATE tasks SET timezone = 'Mars/Olympus' WHERE id = 'held'")
		// What dispatching them leaves while the clock shows 1 March.
		f.sql("UPDATE tasks SET spent_until = due_at, next_run = '2000-03-01T09:00:00.000Z', due_at = 951901200000")
		f.sql("UPDATE settings SET value = '2000-03-01T00:00:00.000Z' WHERE name = ?", clockSetting)
		awaitUpkeep()
		equal(t, "cron", f.task("cron").NextRun, "2000-01-02T09:00:00.000Z")
		equal(t, "interval", f.task("interval").NextRun, "2000-01-01T02:00:00.000Z")
		edited := f.do("family", Operation{Verb: Update, TaskID: "cron", Value: new("0 9,18 * * *")})
		equal(t, "after an edit", edited.NextRun, "2000-01-01T18:00:00.000Z")
	})
}

func TestAClockSetBackWhileTheAuthorityWasDownIsNoticed(t *testing.T) {
	t.Parallel()
	config := coretest.Settings(t)
	// Each bubble's clock starts anew.
	synctest.Test(t, func(t *testing.T) {
		f := newFixtureIn(t, config)
		f.do("family", daily("a"))
		f.shut()
		time.Sleep(60 * 24 * time.Hour)
		f.start()
		equal(t, "the advance", f.next(f.connect(1)).Task.NextRun, "2000-03-01T09:00:00.000Z")
	})
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{t: t, config: config}
		f.start()
		equal(t, "the next run", f.next(f.connect(1)).ScheduledFor, "2000-01-02T09:00:00.000Z")
	})
}

func TestAZoneChangeLosesNoWaitingRun(t *testing.T) {
	onFakeClock(t, func(t *testing.T, f *fixture) {
		f.do("family", scheduling("a", "cron", "0 1,2 * * *", "local"))
		runner := f.connect(1)
		f.ok(f.Report(f.next(runner).ID, true, "", ""))
		time.Sleep(90 * time.Minute)
		// In Tokyo, 02:00 came before the run that has already happened.
		must(f.SetZone("Asia/Tokyo"))
		d := f.next(runner)
		equal(t, "the waiting run and the next", d.ScheduledFor+" "+d.Task.NextRun, "2000-01-01T02:00:00.000Z 2000-01-01T16:00:00.000Z")
	})
}

func TestGroupsTakeTurns(t *testing.T) {
	onFakeClock(t, func(t *testing.T, f *fixture) {
		for i := range 7 {
			f.do("family", scheduling(fmt.Sprint("f", i), "once", fmt.Sprintf("1999-01-%02dT00:00:00Z", 10-i), ""))
		}
		for _, id := range []string{"g0", "g1", "g2"} {
			f.do("garden", overdue(id))
		}
		var order []string
		take := func(r *Runner) (last Dispatch) {
			for _, last = range within(r, time.Second) {
				order = append(order, last.Task.ID)
			}
			return last
		}
		one := f.connect(1)
		f.ok(f.Report(take(one).ID, true, "", ""))
		f.ok(f.Report(take(one).ID, true, "", ""))
		equal(t, "one at a time", fmt.Sprint(order), "[f6 g0]")
		take(f.connect(4))
		equal(t, "several at once", fmt.Sprint(order[2:]), "[f5 g1 f4]")
		f.do("garden", overdue("g3"))
		f.ok(f.Report(take(one).ID, true, "", ""))
		take(one)
		equal(t, "while family has more running", fmt.Sprint(order[5:]), "[g2 g3]")
	})
}

func TestARevocationStopsADispatchThatWaitsForTheDatabase(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		revoke  func(*fixture) error
		revoked func(*fixture) bool
	}{
		"pause": {
			func(f *fixture) error { return f.core.Pause.Set(true) },
			func(f *fixture) bool { return f.core.Pause.Check() != nil },
		},
		"removal": {
			func(f *fixture) error { return f.core.Groups.Remove("family") },
			func(f *fixture) bool { return f.core.Groups.ByFolder("family") == nil },
		},
	} {
		f := newFixture(t)
		f.do("family", overdue("a"))
		var revoking sync.WaitGroup
		var dispatches []Dispatch
		f.mu.Lock()
		f.ok(f.transact(func(b *batch) (err error) {
			revoking.Go(func() { equal(t, name, c.revoke(f), nil) })
			for !c.revoked(f) {
				time.Sleep(time.Millisecond)
			}
			dispatches, err = b.dispatchAll([]string{"a"})
			equal(t, "the refusal after a "+name, refusal.CodeOf(err), map[string]refusal.Code{"pause": refusal.Paused}[name])
			return nil
		}))
		f.mu.Unlock()
		revoking.Wait()
		equal(t, "the dispatches after a "+name, len(dispatches), 0)
	}
}

func TestATaskThatStopsParsingIsHeldUntilItIsMended(t *testing.T) {
	onFakeClock(t, func(t *testing.T, f *fixture) {
		f.do("family", scheduling("lost", "cron", "0 1 * * *", "UTC"))
		f.do("family", scheduling("good", "cron", "0 2 * * *", "UTC"))
		f.sql("UPDATE tasks SET timezone = 'Mars/Olympus' WHERE id = 'lost'")
		runner := f.connect(1)
		d := f.next(runner)
		equal(t, "what runs", d.Task.ID, "good")
		f.ok(f.Report(d.ID, true, "", ""))
		equal(t, "the findings", len(f.Health().Findings), 2)

		f.refused("family", Operation{Verb: Update, TaskID: "lost", Value: new("0 3 * * *")}, refusal.InvalidTimezone)
		f.do("family", Operation{Verb: Update, TaskID: "lost", Value: new("0 3 * * *"), Zone: new("UTC")})
		equal(t, "the findings once it is mended", len(f.Health().Findings), 1)
		equal(t, "what runs then", f.next(runner).Task.ID, "lost")
	})
}
