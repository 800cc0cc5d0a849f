package task

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/core/gate"
	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/dev/coretest"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/refusal"
	"github.com/host-authority/host-authority/internal/wire/schedule"
)

func TestAHistoryIsBoundedAndOnlyForItsGroupAndMain(t *testing.T) {
	onFakeClock(t, func(t *testing.T, f *fixture) {
		f.do("family", scheduling("a", "interval", "60000", ""))
		runner := f.connect(1)
		for i := range KeptRuns + 2 {
			d := f.next(runner)
			time.Sleep(3 * time.Second)
			f.ok(f.Report(d.ID, i%2 == 0, fmt.Sprint("run ", i), strings.Repeat("é", MaxOutputBytes)+"end"))
		}
		equal(t, "the summary", f.gauges(), "stored 1, FAILED 1, runners 1")
		equal(t, "the finding", f.Health().Findings[1].Detail, `tasks whose last run failed: 1, such as "a"`)
		f.restart()
		for _, folder := range []string{"family", "main"} {
			runs := must(f.History(folder, "a"))
			equal(t, "the runs kept", len(runs), KeptRuns)
			last := runs[0]
			equal(t, "the last", fmt.Sprintln(last.Outcome, last.Detail, schedule.Format(last.StartedAt), last.EndedAt.Sub(last.StartedAt)),
				"failed  2000-01-01T00:12:00.000Z 3s\n")
			equal(t, "its output", last.Output, strings.Repeat("é", MaxOutputBytes/2-2)+"end")
		}
		_, runs, err := f.Show("a")
		f.ok(err)
		equal(t, "the oldest, for the owner", runs[KeptRuns-1].Detail, "run 2")
		f.next(f.connect(1))
		equal(t, "a run under way", must(f.History("family", "a"))[0].Outcome, Running)
		f.setTier("family", group.Untrusted)
		for _, folder := range []string{"garden", "family"} {
			runs, err := f.History(folder, "a")
			equal(t, "what "+folder+" gets", fmt.Sprint(len(runs), " ", refusal.CodeOf(err)), "0 denied")
		}
		f.ok(f.Remove("a"))
		f.do("garden", daily("a"))
		equal(t, "the history of another task with the id", len(must(f.History("garden", "a"))), 0)
	})
}

func TestTheOwnersRunLeavesTheScheduleAlone(t *testing.T) {
	onFakeClock(t, func(t *testing.T, f *fixture) {
		equal(t, "the author", must(f.Add("open", daily("a"))).AuthorTier, group.Main)
		time.Sleep(time.Hour)
		equal(t, "what it waits for", must(f.RunNow("a")), "a runner to connect")
		must(f.SetPaused("a", true))
		runner := f.connect(4)
		f.nothingFor(runner, time.Hour)

		must(f.RunNow("a"))
		d := f.next(runner)
		equal(t, "the run of a paused task", fmt.Sprint(d.ScheduledFor, " ", d.Task.Status, " ", d.Task.NextRun),
			"2000-01-01T02:00:00.000Z paused 2000-01-01T09:00:00.000Z")
		f.ok(f.Report(d.ID, true, "", ""))
		must(f.SetPaused("a", false))
		equal(t, "the next run", f.next(runner).ScheduledFor, "2000-01-01T09:00:00.000Z")

		f.do("family", overdue("once"))
		f.ok(f.Report(f.next(runner).ID, false, "", ""))
		must(f.RunNow("once"))
		f.ok(f.Remove("a"))
		time.Sleep(KeepCompleted + time.Hour)
		d = f.next(runner)
		equal(t, "a completed task's second try", d.Task.ID+" "+string(d.Task.Status), "once completed")
		f.ok(f.Report(d.ID, true, "", ""))
		f.nothingFor(runner, time.Hour)
	})
}

func TestAnOccurrenceIsClaimedOnce(t *testing.T) {
	onFakeClock(t, func(t *testing.T, f *fixture) {
		claim := func(folder, id, scheduledFor string, perDate bool) string {
			got, err := f.Claim(gate.Request{Folder: folder, ID: id, WrittenAt: time.Now()},
				ipc.ClaimOccurrence{TaskID: "a", ScheduledFor: scheduledFor, PerDate: perDate})
			if err != nil {
				return string(refusal.CodeOf(err))
			}
			return fmt.Sprint(got.Occurrence, " ", got.Claimed)
		}
		must(f.SetZone("America/Denver"))
		f.do("family", scheduling("a", "cron", "0 20,21 * * *", "local"))
		equal(t, "before any run", claim("family", "0", "2000-01-01T03:00:00.000Z", false), "invalid_request")
		first := f.next(f.connect(1))
		due := first.ScheduledFor
		equal(t, "another group's", claim("garden", "1", due, false), "denied")
		equal(t, "the first", claim("family", "1", due, false), due+" true")
		equal(t, "its date", claim("family", "2", due, true), "1999-12-31 true")
		f.restart()
		equal(t, "a second", claim("family", "3", due, false), due+" false")
		equal(t, "the first, delivered again", claim("family", "1", due, false), due+" true")

		f.ok(f.Report(first.ID, true, "", ""))
		second := f.next(f.connect(1)).ScheduledFor
		must(f.SetZone("Asia/Tokyo"))
		equal(t, "an earlier run", claim("family", "4", due, false), "invalid_request")
		equal(t, "the same date, after travel", claim("family", "5", second, true), "1999-12-31 false")
		mend := f.failCommits()
		equal(t, "a claim that is not durable", claim("family", "6", second, false), "uncertain")
		mend()
		equal(t, "the next run", claim("family", "7", second, false), second+" true")
	})
}

func TestTravelNeitherSkipsNorRepeatsAnOccurrence(t *testing.T) {
	for _, c := range []struct{ name, cron, from, to, want string }{
		{"a yearly task that is two hours away", "0 21 31 12 *", "America/New_York", "Europe/London", "1999-12-31T21:00:00.000Z"},
		{"a time that has passed only in the old zone", "0 8 * * *", "Asia/Tokyo", "Europe/London", "2000-01-02T08:00:00.000Z"},
		{"an hourly task going west", "30 * * * *", "Asia/Tokyo", "Europe/London", "2000-01-01T00:30:00.000Z"},
		{"an hourly task going east", "45 * * * *", "Europe/London", "Asia/Kolkata", "2000-01-01T00:15:00.000Z"},
		{"the last hours of a day", "0 * 1 1 *", "America/New_York", "Asia/Tokyo", "2000-01-01T01:00:00.000Z"},
	} {
		t.Run(c.name, func(t *testing.T) {
			onFakeClock(t, func(t *testing.T, f *fixture) {
				must(f.SetZone(c.from))
				f.do("family", scheduling("a", "cron", c.cron, "local"))
				must(f.SetZone(c.to))
				equal(t, "the next run", f.next(f.connect(1)).ScheduledFor, c.want)
			})
		})
	}
}

func TestADailyTaskRunsOnEveryDateHoweverTheOwnerTravels(t *testing.T) {
	onFakeClock(t, func(t *testing.T, f *fixture) {
		zones := []string{"America/Los_Angeles", "America/New_York", "Europe/London", "Asia/Kolkata", "Asia/Tokyo"}
		random := rand.New(rand.NewPCG(1, 2))
		f.stop() // forty days of upkeep would only slow the test
		f.do("family", scheduling("a", "cron", "0 9 * * *", "local"))
		runner, want := f.connect(1), time.Date(2000, 1, 1, 9, 0, 0, 0, time.UTC)
		for range 80 {
			must(f.SetZone(zones[random.IntN(len(zones))]))
			for range random.IntN(24) {
				dispatches, _, err := runner.takeDue(t.Context())
				f.ok(err)
				for _, d := range dispatches {
					at := must(time.Parse(time.RFC3339, d.ScheduledFor)).In(must(schedule.LoadZone(d.Zone)))
					equal(t, "the wall time", at.Format(time.DateTime), want.Format(time.DateTime))
					want = want.AddDate(0, 0, 1)
					f.ok(f.Report(d.ID, true, "", ""))
				}
				time.Sleep(time.Hour)
			}
		}
		equal(t, "whether the runs kept up", time.Since(want) < 24*time.Hour, true)
	})
}

func TestLongRunsOfOneGroupLeaveRoomForOthers(t *testing.T) {
	onFakeClock(t, func(t *testing.T, f *fixture) {
		runner := f.connect(4)
		var started []int
		for _, folder := range []string{"family", "garden", "main"} {
			for i := range 4 {
				f.do(folder, overdue(fmt.Sprint(folder, i)))
			}
			started = append(started, len(within(runner, time.Minute)))
			f.nothingFor(runner, time.Minute)
		}
		equal(t, "the runs of each group", fmt.Sprint(started), "[2 1 1]")
	})
}

func TestATaskWaitsForARunThatLostItsRunnerToEnd(t *testing.T) {
	onFakeClock(t, func(t *testing.T, f *fixture) {
		f.do("family", scheduling("a", "cron", "@secondly", ""))
		runner := f.connect(1)
		f.next(runner)
		for _, lose := range []func(){runner.Close, f.restart} {
			lose()
			lostAt := time.Now()
			f.next(f.connect(1))
			equal(t, "the wait", time.Since(lostAt), abandonedFor)
		}
	})
}

func TestAStoppingServiceDoesNotBlameTheRunner(t *testing.T) {
	onFakeClock(t, func(t *testing.T, f *fixture) {
		f.shut()
		f.open()
		ctx, stop := context.WithCancel(t.Context())
		f.ok(f.Start(ctx))
		f.do("family", overdue("a"))
		runner := f.connect(1)
		f.next(runner)
		stop()
		runner.Close()
		equal(t, "the records", len(coretest.Events(t, f.config, audit.Filter{Kind: audit.KindDispatch})), 1)
	})
}

func TestOnlyMainsLargeViewLagsBehindOthersDispatches(t *testing.T) {
	onFakeClock(t, func(t *testing.T, f *fixture) {
		for i := range smallSnapshotBytes/ipc.MaxTaskTextBytes + 1 {
			op := daily(fmt.Sprint("large", i))
			op.Prompt = new(strings.Repeat("x", ipc.MaxTaskTextBytes))
			f.do("garden", op)
		}
		// Each id starts like another, and one spells out a record's own keys.
		for _, id := range []string{`a","groupFolder":"family`, "ab", "a"} {
			f.do("family", overdue(id))
		}
		runner := f.connect(1)
		dispatch := func() {
			time.Sleep(time.Millisecond)
			f.ok(f.Report(f.next(runner).ID, true, "", ""))
		}
		completed := func(folder string) int { return strings.Count(f.file(folder, ipc.TaskSnapshot), `"completed"`) }
		dispatch()
		equal(t, "what the two snapshots show", fmt.Sprint(completed("family"), completed("main")), "1 0")
		equal(t, "whether main's claims to be new", f.snapshot("main").GeneratedAt.Before(time.Now()), true)
		f.do("main", Operation{Verb: Cancel, TaskID: "absent"})
		equal(t, "main's once it has asked", completed("main"), 1)
		dispatch()
		time.Sleep(catchUpDelay)
		synctest.Wait()
		equal(t, "main's a second later", completed("main"), 2)
		dispatch()
		f.do("main", overdue("own"))
		dispatch()
		equal(t, "main's at its own dispatch", completed("main"), 4)
		edited := f.file("main", ipc.TaskSnapshot)
		f.restart()
		equal(t, "whether it is as the database has it", f.file("main", ipc.TaskSnapshot) == edited, true)
	})
}

func TestANewOnceValueIsStoredWithAZoneAndAT(t *testing.T) {
	t.Parallel()
	config := coretest.Settings(t)
	config.Zone = "Asia/Tokyo"
	f := newFixtureIn(t, config)
	stored := func(id string) string {
		return fmt.Sprint(f.task(id).Value, " ", f.task(id).Zone, " ", f.task(id).NextRun)
	}
	f.do("family", scheduling("a", "once", "2040-01-31 09:00", ""))
	equal(t, "a new task", stored("a"), "2040-01-31T09:00 Asia/Tokyo 2040-01-31T00:00:00.000Z")
	f.do("family", Operation{Verb: Update, TaskID: "a", Value: new("2040-01-31 09:00:00Z")})
	equal(t, "a time with an offset", stored("a"), "2040-01-31T09:00:00Z  2040-01-31T09:00:00.000Z")
	f.do("family", Operation{Verb: Update, TaskID: "a", Value: new("2040-02-01T09:00:00")})
	equal(t, "an update", stored("a"), "2040-02-01T09:00:00 Asia/Tokyo 2040-02-01T00:00:00.000Z")
	f.sql("UPDATE tasks SET timezone = ''")
	f.do("family", Operation{Verb: Update, TaskID: "a", Prompt: new("anew")})
	equal(t, "an older task whose time is not given again", f.task("a").Zone, "")
}

func TestAHeldTaskIsNotRunByHand(t *testing.T) {
	onFakeClock(t, func(t *testing.T, f *fixture) {
		for id, damage := range map[string]string{"undated": "next_run = ''", "modeless": "context_mode = ''", "tombstone": "status = 'cancelled'"} {
			f.do("family", daily(id))
			f.sql("UPDATE tasks SET due_at = NULL, "+damage+" WHERE id = ?", id)
			_, err := f.RunNow(id)
			equal(t, "whether "+id+" is refused", err != nil, true)
		}
		f.nothingFor(f.connect(4), time.Minute)
	})
}

func TestAnImportedCompletedTaskIsRunByHand(t *testing.T) {
	onFakeClock(t, func(t *testing.T, f *fixture) {
		must(f.Import([]Foreign{foreign("done", "once", "1999-06-01T00:00:00Z", "", Completed, "")}, ImportOptions{}))
		must(f.RunNow("done"))
		equal(t, "the run's due time", f.next(f.connect(1)).ScheduledFor, "2000-01-01T00:00:00.000Z")
	})
}
