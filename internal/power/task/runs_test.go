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
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/refusal"
	"github.com/host-authority/host-authority/internal/wire/schedule"
)

func TestAHistoryIsBoundedAndOnlyForItsGroupAndMain(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		r.do("family", scheduling("a", "interval", "60000", ""))
		runner := r.connect(1)
		for i := range KeptRuns + 2 {
			d := r.next(runner)
			time.Sleep(3 * time.Second)
			expect.OK(r.t, r.Report(d.ID, i%2 == 0, fmt.Sprint("run ", i), strings.Repeat("é", MaxOutputBytes)+"end"))
		}
		expect.Equal(t, r.gauges(), "stored 1, FAILED 1, runner 1", "the summary")
		expect.Equal(t, r.Health().Findings[1].Detail, `tasks whose last run failed: 1, such as "a"`, "the finding")
		r.restart()
		for _, folder := range []string{"family", "main"} {
			runs := expect.Must(r.History(folder, "a"))
			expect.Equal(t, len(runs), KeptRuns, "the runs kept")
			last := runs[0]
			expect.Equal(t, fmt.Sprintln(last.Outcome, last.Detail, schedule.Format(last.StartedAt), last.EndedAt.Sub(last.StartedAt)),
				"failed  2000-01-01T00:12:00.000Z 3s\n", "the last")
			expect.Equal(t, last.Output, strings.Repeat("é", MaxOutputBytes/2-2)+"end", "its output")
		}
		_, runs, err := r.Show("a")
		expect.OK(r.t, err)
		expect.Equal(t, runs[KeptRuns-1].Detail, "run 2", "the oldest, for the owner")
		r.next(r.connect(1))
		expect.Equal(t, expect.Must(r.History("family", "a"))[0].Outcome, Running, "a run under way")
		r.setTier("family", group.Untrusted)
		for _, folder := range []string{"garden", "family"} {
			runs, err := r.History(folder, "a")
			expect.Equal(t, fmt.Sprint(len(runs), " ", refusal.CodeOf(err)), "0 denied", "what "+folder+" gets")
		}
		expect.OK(r.t, r.Remove("a"))
		r.do("garden", daily("a"))
		expect.Equal(t, len(expect.Must(r.History("garden", "a"))), 0, "the history of another task with the id")
	})
}

func TestTheOwnersRunLeavesTheScheduleAlone(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		expect.Equal(t, expect.Must(r.Add("open", daily("a"))).AuthorTier, group.Main, "the author")
		time.Sleep(time.Hour)
		expect.Equal(t, expect.Must(r.RunNow("a")), "a runner to connect", "what it waits for")
		expect.Must(r.SetPaused("a", true))
		runner := r.connect(4)
		r.nothingFor(runner, time.Hour)

		expect.Must(r.RunNow("a"))
		d := r.next(runner)
		expect.Equal(t, fmt.Sprint(d.ScheduledFor, " ", d.Task.Status, " ", d.Task.NextRun),
			"2000-01-01T02:00:00.000Z paused 2000-01-01T09:00:00.000Z", "the run of a paused task")
		expect.OK(r.t, r.Report(d.ID, true, "", ""))
		expect.Must(r.SetPaused("a", false))
		expect.Equal(t, r.next(runner).ScheduledFor, "2000-01-01T09:00:00.000Z", "the next run")

		r.do("family", overdue("once"))
		expect.OK(r.t, r.Report(r.next(runner).ID, false, "", ""))
		expect.Must(r.RunNow("once"))
		expect.OK(r.t, r.Remove("a"))
		time.Sleep(KeepCompleted + time.Hour)
		d = r.next(runner)
		expect.Equal(t, d.Task.ID+" "+string(d.Task.Status), "once completed", "a completed task's second try")
		expect.OK(r.t, r.Report(d.ID, true, "", ""))
		r.nothingFor(runner, time.Hour)
	})
}

func TestAnOccurrenceIsClaimedOnce(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		claim := func(folder, id, scheduledFor string, perDate bool) string {
			got, err := r.Claim(gate.Request{Folder: folder, ID: id, WrittenAt: time.Now()},
				ipc.ClaimOccurrence{TaskID: "a", ScheduledFor: scheduledFor, PerDate: perDate})
			if err != nil {
				return string(refusal.CodeOf(err))
			}
			return fmt.Sprint(got.Occurrence, " ", got.Claimed)
		}
		expect.Must(r.SetZone("America/Denver"))
		r.do("family", scheduling("a", "cron", "0 20,21 * * *", "local"))
		expect.Equal(t, claim("family", "0", "2000-01-01T03:00:00.000Z", false), "invalid_request", "before any run")
		first := r.next(r.connect(1))
		due := first.ScheduledFor
		expect.Equal(t, claim("garden", "1", due, false), "denied", "another group's")
		expect.Equal(t, claim("family", "1", due, false), due+" true", "the first")
		expect.Equal(t, claim("family", "2", due, true), "1999-12-31 true", "its date")
		r.restart()
		expect.Equal(t, claim("family", "3", due, false), due+" false", "a second")
		expect.Equal(t, claim("family", "1", due, false), due+" true", "the first, delivered again")

		expect.OK(r.t, r.Report(first.ID, true, "", ""))
		second := r.next(r.connect(1)).ScheduledFor
		expect.Must(r.SetZone("Asia/Tokyo"))
		expect.Equal(t, claim("family", "4", due, false), "invalid_request", "an earlier run")
		expect.Equal(t, claim("family", "5", second, true), "1999-12-31 false", "the same date, after travel")
		mend := r.failCommits()
		expect.Equal(t, claim("family", "6", second, false), "uncertain", "a claim that is not durable")
		mend()
		expect.Equal(t, claim("family", "7", second, false), second+" true", "the next run")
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
			onFakeClock(t, func(t *testing.T, r *rig) {
				expect.Must(r.SetZone(c.from))
				r.do("family", scheduling("a", "cron", c.cron, "local"))
				expect.Must(r.SetZone(c.to))
				expect.Equal(t, r.next(r.connect(1)).ScheduledFor, c.want, "the next run")
			})
		})
	}
}

func TestADailyTaskRunsOnEveryDateHoweverTheOwnerTravels(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		zones := []string{"America/Los_Angeles", "America/New_York", "Europe/London", "Asia/Kolkata", "Asia/Tokyo"}
		random := rand.New(rand.NewPCG(1, 2))
		r.stop() // forty days of upkeep would only slow the test
		r.do("family", scheduling("a", "cron", "0 9 * * *", "local"))
		runner, want := r.connect(1), time.Date(2000, 1, 1, 9, 0, 0, 0, time.UTC)
		for range 80 {
			expect.Must(r.SetZone(zones[random.IntN(len(zones))]))
			for range random.IntN(24) {
				dispatches, _, err := runner.takeDue(t.Context())
				expect.OK(r.t, err)
				for _, d := range dispatches {
					at := expect.Must(time.Parse(time.RFC3339, d.ScheduledFor)).In(expect.Must(schedule.LoadZone(d.Zone)))
					expect.Equal(t, at.Format(time.DateTime), want.Format(time.DateTime), "the wall time")
					want = want.AddDate(0, 0, 1)
					expect.OK(r.t, r.Report(d.ID, true, "", ""))
				}
				time.Sleep(time.Hour)
			}
		}
		expect.Equal(t, time.Since(want) < 24*time.Hour, true, "whether the runs kept up")
	})
}

func TestLongRunsOfOneGroupLeaveRoomForOthers(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		runner := r.connect(4)
		var started []int
		for _, folder := range []string{"family", "garden", "main"} {
			for i := range 4 {
				r.do(folder, overdue(fmt.Sprint(folder, i)))
			}
			started = append(started, len(within(runner, time.Minute)))
			r.nothingFor(runner, time.Minute)
		}
		expect.Equal(t, fmt.Sprint(started), "[2 1 1]", "the runs of each group")
	})
}

func TestATaskWaitsForARunThatLostItsRunnerToEnd(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		r.do("family", scheduling("a", "cron", "@secondly", ""))
		runner := r.connect(1)
		r.next(runner)
		for _, lose := range []func(){runner.Close, r.restart} {
			lose()
			lostAt := time.Now()
			r.next(r.connect(1))
			expect.Equal(t, time.Since(lostAt), abandonedFor, "the wait")
		}
	})
}

func TestAStoppingServiceDoesNotBlameTheRunner(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		r.shut()
		r.open()
		ctx, stop := context.WithCancel(t.Context())
		expect.OK(r.t, r.Start(ctx))
		r.do("family", overdue("a"))
		runner := r.connect(1)
		r.next(runner)
		stop()
		runner.Close()
		expect.Equal(t, len(coretest.Events(t, r.config, audit.Filter{Kind: audit.KindDispatch})), 1, "the records")
	})
}

func TestOnlyMainsLargeViewLagsBehindOthersDispatches(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		for i := range smallSnapshotBytes/ipc.MaxTaskTextBytes + 1 {
			op := daily(fmt.Sprint("large", i))
			op.Prompt = new(strings.Repeat("x", ipc.MaxTaskTextBytes))
			r.do("garden", op)
		}
		// Each id starts like another, and one spells out a record's own keys.
		for _, id := range []string{`a","groupFolder":"family`, "ab", "a"} {
			r.do("family", overdue(id))
		}
		runner := r.connect(1)
		dispatch := func() {
			time.Sleep(time.Millisecond)
			expect.OK(r.t, r.Report(r.next(runner).ID, true, "", ""))
		}
		completed := func(folder string) int {
			return strings.Count(expect.ReadFile(r.t, r.path(folder, ipc.TaskSnapshot)), `"completed"`)
		}
		dispatch()
		expect.Equal(t, fmt.Sprint(completed("family"), completed("main")), "1 0", "what the two snapshots show")
		expect.Equal(t, r.snapshot("main").GeneratedAt.Before(time.Now()), true, "whether main's claims to be new")
		r.do("main", Operation{Verb: Cancel, TaskID: "absent"})
		expect.Equal(t, completed("main"), 1, "main's once it has asked")
		dispatch()
		time.Sleep(catchUpDelay)
		synctest.Wait()
		expect.Equal(t, completed("main"), 2, "main's a second later")
		dispatch()
		r.do("main", overdue("own"))
		dispatch()
		expect.Equal(t, completed("main"), 4, "main's at its own dispatch")
		edited := expect.ReadFile(r.t, r.path("main", ipc.TaskSnapshot))
		r.restart()
		expect.Equal(t, expect.ReadFile(r.t, r.path("main", ipc.TaskSnapshot)) == edited, true, "whether it is as the database has it")
	})
}

func TestANewOnceValueIsStoredWithAZoneAndAT(t *testing.T) {
	t.Parallel()
	config := coretest.Settings(t)
	config.Zone = "Asia/Tokyo"
	r := newRigIn(t, config)
	stored := func(id string) string {
		return fmt.Sprint(r.task(id).Value, " ", r.task(id).Zone, " ", r.task(id).NextRun)
	}
	r.do("family", scheduling("a", "once", "2040-01-31 09:00", ""))
	expect.Equal(t, stored("a"), "2040-01-31T09:00 Asia/Tokyo 2040-01-31T00:00:00.000Z", "a new task")
	r.do("family", Operation{Verb: Update, TaskID: "a", Value: new("2040-01-31 09:00:00Z")})
	expect.Equal(t, stored("a"), "2040-01-31T09:00:00Z  2040-01-31T09:00:00.000Z", "a time with an offset")
	r.do("family", Operation{Verb: Update, TaskID: "a", Value: new("2040-02-01T09:00:00")})
	expect.Equal(t, stored("a"), "2040-02-01T09:00:00 Asia/Tokyo 2040-02-01T00:00:00.000Z", "an update")
	r.sql("UPDATE tasks SET timezone = ''")
	r.do("family", Operation{Verb: Update, TaskID: "a", Prompt: new("anew")})
	expect.Equal(t, r.task("a").Zone, "", "an older task whose time is not given again")
}

func TestAHeldTaskIsNotRunByHand(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		for id, damage := range map[string]string{"undated": "next_run = ''", "modeless": "context_mode = ''", "tombstone": "status = 'cancelled'"} {
			r.do("family", daily(id))
			r.sql("UPDATE tasks SET due_at = NULL, "+damage+" WHERE id = ?", id)
			_, err := r.RunNow(id)
			expect.Equal(t, err != nil, true, "whether "+id+" is refused")
		}
		r.nothingFor(r.connect(4), time.Minute)
	})
}

func TestAnImportedCompletedTaskIsRunByHand(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		expect.Must(r.Import([]Foreign{foreign("done", "once", "1999-06-01T00:00:00Z", "", Completed, "")}, ImportOptions{}))
		expect.Must(r.RunNow("done"))
		expect.Equal(t, r.next(r.connect(1)).ScheduledFor, "2000-01-01T00:00:00.000Z", "the run's due time")
	})
}
