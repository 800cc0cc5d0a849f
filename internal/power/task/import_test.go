package task

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

func foreign(id, kind, value, zone string, status Status, nextRun string) Foreign {
	return Foreign{Folder: "family", Tier: "trusted", Task: Task{
		ID: id, Prompt: "do " + id, Type: kind, Value: value, Zone: zone, Context: GroupContext, Status: status, NextRun: nextRun,
	}}
}

func TestHistoricalRowsAreKeptLiterally(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		rows := []Foreign{
			foreign("tombstone", "cron", "0 9 * * *", "", Cancelled, "1999-01-01T09:00:00.000Z"),
			foreign("date", "once", "1999-06-01", "", Completed, "1999-06-01T00:00:00Z"),
			foreign("space", "once", "2030-06-01 15:30", "", Paused, "2030-06-01T15:30:00.000Z"),
			foreign("offset", "once", "2030-06-01T15:30:00+02:00", "Europe/Berlin", Active, "2030-06-01T15:30:00+02:00"),
			foreign("suffix", "interval", "1500.5ms", "", Active, "1999-12-31T23:59:30.000Z"),
		}
		for i, result := range expect.Must(r.Import(rows, ImportOptions{})) {
			expect.Equal(t, result, Imported{Historical: true, Due: rows[i].ID == "suffix"}, rows[i].ID)
		}
		r.do("family", Operation{Verb: Update, TaskID: "space", Prompt: new("edited")})
		r.refused("family", Operation{Verb: Resume, TaskID: "date"}, refusal.TaskCompleted)
		r.refused("family", Operation{Verb: Pause, TaskID: "date"}, refusal.TaskCompleted)
		r.refused("family", Operation{Verb: Resume, TaskID: "tombstone"}, refusal.TaskNotFound)
		r.refused("family", daily("tombstone"), refusal.TaskExists)
		time.Sleep(KeepCompleted + time.Minute)
		r.restart()
		for _, row := range rows {
			got := r.task(row.ID)
			expect.Equal(t, fmt.Sprint(got.Value, got.Zone, got.Status, got.NextRun), fmt.Sprint(row.Value, row.Zone, row.Status, row.NextRun), row.ID)
			expect.Equal(t, strings.Contains(expect.ReadFile(r.t, r.path("family", ipc.TaskSnapshot)), `"schedule_value":"`+row.Value+`"`), true, "whether it is shown")
		}
		d := r.next(r.connect(4))
		expect.Equal(t, fmt.Sprint(d.Task.ID, " ", d.Task.NextRun, " ", d.Task.AuthorTier),
			"suffix 2000-01-02T00:01:30.000Z trusted", "the one dispatch, no more than once a minute")
	})
}

func TestAnIDImportsOnceEver(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		row := foreign("a", "cron", "@daily", "", Active, "2000-01-02T00:00:00.000Z")
		planned := row
		planned.ID, planned.Folder = "planned", "later"
		rows := []Foreign{row, row, planned}
		dryRun := expect.Must(r.Import(rows, ImportOptions{DryRun: true, Planned: map[string]string{"later": "jid"}}))
		expect.Equal(t, [3]Imported(dryRun), [3]Imported{{}, {Repeat: true}, {}}, "the dry run")
		expect.Equal(t, len(expect.Must(r.List(""))), 0, "the tasks after it")
		r.try("main", Operation{Verb: Cancel, TaskID: "a"})
		expect.Equal(t, r.sees("main"), "", "main's snapshot after it")

		results := expect.Must(r.Import(rows, ImportOptions{Planned: map[string]string{"later": "jid"}}))
		expect.Equal(t, [2]Imported(results), [2]Imported(dryRun), "the import")
		expect.Equal(t, refusal.CodeOf(results[2].Refusal), refusal.UnknownGroup, "the row without a group")
		r.setTier("family", group.Untrusted)
		expect.Equal(t, r.task("a").AuthorTier, group.Untrusted, "its tier once its group lost trust")
		expect.OK(r.t, r.Remove("a"))
		expect.Equal(t, expect.Must(r.Import(rows, ImportOptions{}))[0], Imported{Repeat: true}, "another import")
		expect.Equal(t, r.sees("main"), "", "main's snapshot")
	})
}

func TestAnUnreadableRowIsHeldOrRefusedAlone(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		r.do("garden", daily("taken"))
		good := foreign("good", "cron", "@daily", "", Active, "")
		refused := []string{"author's tier", "is registered ", "exists", "task id"}
		for cause, spoil := range map[string]func(*Foreign){
			"not cron":        func(row *Foreign) { row.Type = "weekly" },
			"not a time":      func(row *Foreign) { row.Type, row.Value = "once", "next Tuesday" },
			"calendar":        func(row *Foreign) { row.Type, row.Value = "once", "2030-02-30" },
			"has an offset":   func(row *Foreign) { row.Type, row.Value, row.Zone = "once", "2030-02-01T00:00:00Z", "local" },
			"whole number":    func(row *Foreign) { row.Type, row.Value = "interval", "0.5" },
			"status":          func(row *Foreign) { row.Status = "failed" },
			"next run":        func(row *Foreign) { row.NextRun = "2030-02-01 00:00" },
			"RFC 3339":        func(row *Foreign) { row.NextRun = "2030-02-01T00:00Z" },
			"9999-":           func(row *Foreign) { row.NextRun = "9999-12-31T23:00:00-05:00" },
			"no due time":     func(row *Foreign) { row.NextRun = "" },
			"context mode":    func(row *Foreign) { row.Context = "" },
			"prompt is empty": func(row *Foreign) { row.Prompt = "" },
			"task id":         func(row *Foreign) { row.ID = "" },
			"author's tier":   func(row *Foreign) { row.Tier = "" },
			"is registered ":  func(row *Foreign) { row.JID = "an earlier chat" },
			"exists":          func(row *Foreign) { row.ID = "taken" },
		} {
			bad := good
			bad.ID, bad.NextRun = "bad:"+cause, "1999-01-01T00:00:00.000Z"
			spoil(&bad)
			results := expect.Must(r.Import([]Foreign{bad, good}, ImportOptions{}))
			err := results[0].Refusal
			if !slices.Contains(refused, cause) {
				err = results[0].Held
				held := r.task(bad.ID)
				expect.Equal(t, fmt.Sprint(held.Type, held.Value, held.Zone, held.Context), fmt.Sprint(bad.Type, bad.Value, bad.Zone, bad.Context), cause)
				expect.Equal(t, results[0].Due || !held.due().IsZero(), false, "whether it can fall due")
				expect.OK(r.t, r.Remove(bad.ID))
			}
			if err == nil || !strings.Contains(err.Error(), cause) {
				t.Errorf("got %v, want %q", err, cause)
			}
		}
		expect.Equal(t, r.sees("main"), "good taken ", "main's snapshot")
	})
}

func TestNothingButANewScheduleReleasesAHeldRow(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		expect.Must(r.Import([]Foreign{foreign("held", "cron", "@daily", "local", Paused, "soon")}, ImportOptions{}))
		r.do("family", Operation{Verb: Resume, TaskID: "held"})
		expect.Must(r.SetZone("Asia/Tokyo"))
		r.restart()
		expect.Equal(t, r.task("held").NextRun, "", "its next run")
	})
}

func TestAnImportedHoldIsNamedAtOnceAndCostsOtherRunsNoSearch(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		findings := func() string { return fmt.Sprint(r.Health().Findings) }
		const oneHeld = `held tasks: 1, such as "held"`
		r.do("family", overdue("due"))
		r.do("family", daily("unread"))
		expect.Must(r.Import([]Foreign{foreign("held", "cron", "soon", "", Active, "")}, ImportOptions{}))
		expect.Equal(t, strings.Contains(findings(), oneHeld), true, "whether it is named")

		// Only a search of every task would come upon this one.
		r.sql("UPDATE tasks SET timezone = 'Mars/Olympus' WHERE id = 'unread'")
		expect.OK(r.t, r.Report(r.next(r.connect(1)).ID, true, "", ""))
		expect.Equal(t, strings.Contains(findings(), oneHeld), true, "whether it is still the only one")
		expect.OK(r.t, r.Remove("held"))
		expect.Equal(t, strings.Contains(findings(), "held tasks"), false, "whether any is held once it is gone")
	})
}
