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
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/wire/refusal"
	"github.com/host-authority/host-authority/internal/wire/schedule"
)

func overdue(id string) Operation { return scheduling(id, "once", "1999-12-31T12:00:00Z", "") }

func TestADispatchCarriesItsContext(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		expect.Must(r.SetZone("Europe/Berlin"))
		r.do("family", scheduling(`a"b`, "cron", "0 9 * * *", "local"))
		runner := r.connect(4)
		d := r.next(runner)
		expect.Equal(t, schedule.Format(time.Now()), "2000-01-01T08:00:00.000Z", "the time of the dispatch")
		expect.Equal(t, r.snapshot("family").Tasks[0].NextRun, "2000-01-02T08:00:00.000Z", "the published advance")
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
		event := coretest.Events(t, r.config, audit.Filter{Kind: audit.KindDispatch})[0]
		expect.Equal(t, fmt.Sprint(event.Effect, event.Subject, event.Ref), fmt.Sprint(true, `a"b`, d.ID), "the record")

		r.do("main", overdue("m"))
		expect.Equal(t, r.next(runner).Env["NANOCLAW_IS_MAIN"], "1", "main's flag")
	})
}

func TestOneDispatchPerDueTime(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		r.do("family", daily("a"))
		first, second := r.connect(4), r.connect(4)
		d := r.next(first)
		expect.Equal(t, r.task("a").LastRun.Outcome, Running, "while it runs")
		r.nothingFor(first, time.Minute)
		r.nothingFor(second, time.Minute)

		r.restart()
		expect.Equal(t, r.task("a").LastRun.Outcome, Unreported, "after a restart in mid-run")
		expect.Equal(t, r.gauges(), "stored 1, UNCERTAIN 1", "the summary")
		runner := r.connect(4)
		r.nothingFor(runner, time.Minute)
		expect.OK(r.t, r.Report(d.ID, false, "exit status 3", ""))
		expect.OK(r.t, r.Report(d.ID, true, "", ""))
		expect.Equal(t, r.task("a").LastRun, Run{ID: d.ID, Outcome: RunFailed, Detail: "exit status 3"}, "the first report")
		expect.Equal(t, refusal.CodeOf(r.Report("", true, "", "")), refusal.TaskNotFound, "an unknown report")
		expect.Equal(t, r.next(runner).ScheduledFor, "2000-01-02T09:00:00.000Z", "the next due time")
	})
}

func TestAfterDowntimeATaskFiresOnce(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		r.do("family", scheduling("cron", "cron", "*/10 * * * *", ""))
		r.do("family", scheduling("interval", "interval", "420000", ""))
		time.Sleep(65 * time.Minute)
		expect.Equal(t, r.gauges(), "stored 2, due 2", "with no runner")
		expect.Equal(t, r.Health().Findings[0].Detail,
			"no runner is connected; due: 2, since "+time.UnixMilli(946685220000).Format(time.RFC3339), "the finding")
		var got []string
		for _, d := range within(r.connect(4), time.Second) {
			got = append(got, d.Task.ID, d.ScheduledFor[11:16], d.Task.NextRun[11:16])
		}
		expect.Equal(t, strings.Join(got, " "), "interval 00:07 01:10 cron 00:10 01:10", "the dispatches")
	})
}

func TestWhatIsStoppedWhileItWaitsIsNotDispatched(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		r.do("family", overdue("running"))
		runner := r.connect(1)
		d := r.next(runner)
		r.do("family", overdue("cancelled"))
		r.do("family", overdue("paused"))
		r.do("family", overdue("removed"))
		r.do("garden", overdue("orphaned"))
		r.nothingFor(runner, time.Minute)

		r.do("family", Operation{Verb: Cancel, TaskID: "cancelled"})
		r.do("family", Operation{Verb: Cancel, TaskID: "running"})
		r.do("family", Operation{Verb: Pause, TaskID: "paused"})
		expect.OK(r.t, r.Remove("removed"))
		expect.OK(r.t, r.core.Groups.Remove("garden"))
		expect.OK(r.t, r.Report(d.ID, true, "", ""))
		r.nothingFor(runner, time.Minute)
		expect.Equal(t, r.sees("main"), "paused ", "main's snapshot")
	})
}

func TestAWaitingRunnerIsWoken(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		runner := r.connect(1)
		wokenBy := func(cause func()) (d Dispatch) {
			got := make(chan Dispatch, 1)
			go func() { got <- r.next(runner) }()
			synctest.Wait()
			expect.Equal(t, len(got), 0, "dispatches too early")
			start := time.Now()
			cause()
			d = <-got
			expect.Equal(t, time.Since(start), 0, "the delay")
			return d
		}
		a := wokenBy(func() { r.do("family", overdue("a")) })
		r.do("family", overdue("b"))
		b := wokenBy(func() { expect.OK(r.t, r.Report(a.ID, true, "", "")) })
		expect.OK(r.t, r.Report(b.ID, true, "", ""))
		expect.OK(r.t, r.core.Pause.Set(true))
		r.do("family", overdue("c"))
		wokenBy(func() { expect.OK(r.t, r.core.Pause.Set(false)) })
	})
}

func TestATaskNeverOverlapsItself(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		r.do("family", scheduling("a", "interval", "60000", ""))
		d := r.next(r.connect(4))
		r.restart()
		runner := r.connect(4, d.ID)
		expect.Equal(t, r.gauges(), "stored 1, running 1, runner 1", "the summary")
		r.do("family", scheduling("b", "once", "2000-01-01T00:05:00", ""))
		expect.Equal(t, r.next(runner).Task.ID, "b", "what runs meanwhile")

		runner.Close()
		expect.Equal(t, r.gauges(), "stored 2, due 1, UNCERTAIN 2", "the summary once it left")
		events := coretest.Events(t, r.config, audit.Filter{Kind: audit.KindDispatch})
		expect.Equal(t, events[len(events)-1].Verdict, audit.Uncertain, "the last record")
		expect.Equal(t, r.next(r.connect(4)).ScheduledFor, "2000-01-01T00:02:00.000Z", "the run that waited")
	})
}

func TestNothingIsHandedOutUnlessTheAdvanceIsStored(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		r.do("family", overdue("a"))
		runner := r.connect(1)
		left, leave := context.WithCancel(t.Context())
		leave()
		dispatches, _, _ := runner.takeDue(left)
		expect.Equal(t, len(dispatches), 0, "dispatches to a runner that left")

		expect.OK(r.t, os.Chmod(r.core.Stores.Authority.Path(), 0o755))
		r.nothingFor(runner, time.Second)
		expect.OK(r.t, os.Chmod(r.core.Stores.Authority.Path(), 0o700))

		mend := r.failCommits()
		r.nothingFor(runner, time.Second)
		expect.Equal(t, r.snapshot("family").Tasks[0].Status, "active", "the published status")
		time.AfterFunc(time.Second, mend)
		expect.Equal(t, r.next(runner).Task.ID, "a", "once the database works")
	})
}

func TestACompletedTaskRunsAgainOnlyForALaterTime(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		r.do("family", overdue("a"))
		runner := r.connect(4)
		d := r.next(runner)
		row := r.snapshot("family").Tasks[0]
		expect.Equal(t, row.Status+" "+row.NextRun, "completed "+d.ScheduledFor, "the published row")
		expect.OK(r.t, r.Report(d.ID, true, "", ""))

		r.refused("family", Operation{Verb: Pause, TaskID: "a"}, refusal.TaskCompleted)
		r.refused("family", Operation{Verb: Resume, TaskID: "a"}, refusal.TaskCompleted)
		r.refused("family", Operation{Verb: Update, TaskID: "a", Value: new("1999-12-31T13:00:00+01:00")}, refusal.InvalidSchedule)
		r.nothingFor(runner, time.Minute)

		r.do("family", Operation{Verb: Update, TaskID: "a", Value: new("2000-01-02T06:00:00")})
		expect.Equal(t, r.next(runner).ScheduledFor, "2000-01-02T06:00:00.000Z", "the new run")
	})
}

func TestOnlyReportedOneTimeTasksExpire(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		runner := r.connect(4)
		r.do("family", overdue("reported"))
		expect.OK(r.t, r.Report(r.next(runner).ID, true, "", ""))
		r.do("family", overdue("unreported"))
		r.next(runner)
		time.Sleep(KeepCompleted - time.Minute)
		expect.Equal(t, r.sees("family"), "reported unreported ", "within the day")
		time.Sleep(2 * time.Minute)
		synctest.Wait()
		expect.Equal(t, r.sees("family"), "unreported ", "after it")
	})
}

func TestLocalTasksFollowTheOwner(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		expect.Equal(t, expect.Must(r.Zone()), "UTC", "the zone at first")
		r.do("family", scheduling("waiting", "cron", "0 9 * * *", "local"))
		time.Sleep(10 * time.Hour)
		r.do("family", scheduling("cron", "cron", "0 20 * * *", "local"))
		r.do("family", scheduling("once", "once", "2000-01-05T08:00:00", "local"))
		r.do("family", Operation{Verb: Pause, TaskID: "once"})
		r.do("family", scheduling("host", "cron", "0 20 * * *", ""))
		r.do("family", scheduling("pinned", "cron", "0 20 * * *", "UTC"))

		_, err := r.SetZone("local")
		expect.Equal(t, refusal.CodeOf(err), refusal.InvalidTimezone, "setting no IANA zone")
		expect.Equal(t, expect.Must(r.SetZone("Asia/Tokyo")), 3, "tasks moved")
		var got []string
		for _, row := range r.snapshot("family").Tasks {
			got = append(got, row.ID+" "+row.NextRun[8:13])
		}
		expect.Equal(t, strings.Join(got, ", "), "waiting 01T00, cron 01T11, once 04T23, host 01T20, pinned 01T20", "the due times")

		r.restart()
		expect.Equal(t, expect.Must(r.Zone()), "Asia/Tokyo", "the zone after a restart")
		expect.Equal(t, r.next(r.connect(1)).Zone, "Asia/Tokyo", "the waiting run's zone")
	})
}

func TestAClockThatRanAheadLosesAndRepeatsNothing(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		r.do("family", daily("cron"))
		r.do("family", scheduling("interval", "interval", "3600000", ""))
		r.do("family", daily("held"))
		r.sql("UPDATE tasks SET timezone = 'Mars/Olympus' WHERE id = 'held'")
		// What dispatching them leaves while the clock shows 1 March.
		r.sql("UPDATE tasks SET spent_until = due_at, next_run = '2000-03-01T09:00:00.000Z', due_at = 951901200000")
		r.sql("UPDATE settings SET value = '2000-03-01T00:00:00.000Z' WHERE name = ?", clockSetting)
		awaitUpkeep()
		expect.Equal(t, r.task("cron").NextRun, "2000-01-02T09:00:00.000Z", "cron")
		expect.Equal(t, r.task("interval").NextRun, "2000-01-01T02:00:00.000Z", "interval")
		edited := r.do("family", Operation{Verb: Update, TaskID: "cron", Value: new("0 9,18 * * *")})
		expect.Equal(t, edited.NextRun, "2000-01-01T18:00:00.000Z", "after an edit")
	})
}

func TestAClockSetBackWhileTheAuthorityWasDownIsNoticed(t *testing.T) {
	t.Parallel()
	config := coretest.Settings(t)
	// Each bubble's clock starts anew.
	synctest.Test(t, func(t *testing.T) {
		r := newRigIn(t, config)
		r.do("family", daily("a"))
		r.shut()
		time.Sleep(60 * 24 * time.Hour)
		r.start()
		expect.Equal(t, r.next(r.connect(1)).Task.NextRun, "2000-03-01T09:00:00.000Z", "the advance")
	})
	synctest.Test(t, func(t *testing.T) {
		r := &rig{t: t, config: config}
		r.start()
		expect.Equal(t, r.next(r.connect(1)).ScheduledFor, "2000-01-02T09:00:00.000Z", "the next run")
	})
}

func TestAZoneChangeLosesNoWaitingRun(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		r.do("family", scheduling("a", "cron", "0 1,2 * * *", "local"))
		runner := r.connect(1)
		expect.OK(r.t, r.Report(r.next(runner).ID, true, "", ""))
		time.Sleep(90 * time.Minute)
		// In Tokyo, 02:00 came before the run that has already happened.
		expect.Must(r.SetZone("Asia/Tokyo"))
		d := r.next(runner)
		expect.Equal(t, d.ScheduledFor+" "+d.Task.NextRun, "2000-01-01T02:00:00.000Z 2000-01-01T16:00:00.000Z", "the waiting run and the next")
	})
}

func TestGroupsTakeTurns(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		for i := range 7 {
			r.do("family", scheduling(fmt.Sprint("f", i), "once", fmt.Sprintf("1999-01-%02dT00:00:00Z", 10-i), ""))
		}
		for _, id := range []string{"g0", "g1", "g2"} {
			r.do("garden", overdue(id))
		}
		var order []string
		take := func(runner *Runner) (last Dispatch) {
			for _, last = range within(runner, time.Second) {
				order = append(order, last.Task.ID)
			}
			return last
		}
		one := r.connect(1)
		expect.OK(r.t, r.Report(take(one).ID, true, "", ""))
		expect.OK(r.t, r.Report(take(one).ID, true, "", ""))
		expect.Equal(t, fmt.Sprint(order), "[f6 g0]", "one at a time")
		take(r.connect(4))
		expect.Equal(t, fmt.Sprint(order[2:]), "[f5 g1 f4]", "several at once")
		r.do("garden", overdue("g3"))
		expect.OK(r.t, r.Report(take(one).ID, true, "", ""))
		take(one)
		expect.Equal(t, fmt.Sprint(order[5:]), "[g2 g3]", "while family has more running")
	})
}

func TestARevocationStopsADispatchThatWaitsForTheDatabase(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		revoke  func(*rig) error
		revoked func(*rig) bool
	}{
		"pause": {
			func(r *rig) error { return r.core.Pause.Set(true) },
			func(r *rig) bool { return r.core.Pause.Check() != nil },
		},
		"removal": {
			func(r *rig) error { return r.core.Groups.Remove("family") },
			func(r *rig) bool { return r.core.Groups.ByFolder("family") == nil },
		},
	} {
		r := newRig(t)
		r.do("family", overdue("a"))
		var revoking sync.WaitGroup
		var dispatches []Dispatch
		var revokeErr, dispatchErr error
		r.mu.Lock() // a test that ends with this held hangs in its clean-up, so the checks come after
		err := r.transact(func(b *batch) error {
			revoking.Go(func() { revokeErr = c.revoke(r) })
			for !c.revoked(r) {
				time.Sleep(time.Millisecond)
			}
			dispatches, dispatchErr = b.dispatchAll([]string{"a"})
			return nil
		})
		r.mu.Unlock()
		revoking.Wait()
		expect.OK(t, err, revokeErr)
		expect.Equal(t, refusal.CodeOf(dispatchErr), map[string]refusal.Code{"pause": refusal.Paused}[name], "the refusal after a "+name)
		expect.Equal(t, len(dispatches), 0, "the dispatches after a "+name)
	}
}

func TestATaskThatStopsParsingIsHeldUntilItIsMended(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		r.do("family", scheduling("lost", "cron", "0 1 * * *", "UTC"))
		r.do("family", scheduling("good", "cron", "0 2 * * *", "UTC"))
		r.sql("UPDATE tasks SET timezone = 'Mars/Olympus' WHERE id = 'lost'")
		runner := r.connect(1)
		d := r.next(runner)
		expect.Equal(t, d.Task.ID, "good", "what runs")
		expect.OK(r.t, r.Report(d.ID, true, "", ""))
		expect.Equal(t, len(r.Health().Findings), 2, "the findings")

		r.refused("family", Operation{Verb: Update, TaskID: "lost", Value: new("0 3 * * *")}, refusal.InvalidTimezone)
		r.do("family", Operation{Verb: Update, TaskID: "lost", Value: new("0 3 * * *"), Zone: new("UTC")})
		expect.Equal(t, len(r.Health().Findings), 1, "the findings once it is mended")
		expect.Equal(t, r.next(runner).Task.ID, "lost", "what runs then")
	})
}
