package task

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

func foreign(id, kind, value, zone string, status Status, nextRun string) Foreign {
	return Foreign{Folder: "family", Tier: "trusted", Task: Task{
		ID: id, Prompt: "do " + id, Type: kind, Value: value, Zone: zone, Context: GroupContext, Status: status, NextRun: nextRun,
	}}
}

func TestHistoricalRowsAreKeptLiterally(t *testing.T) {
	onFakeClock(t, func(t *testing.T, f *fixture) {
		rows := []Foreign{
			foreign("tombstone", "cron", "0 9 * * *", "", Cancelled, "1999-01-01T09:00:00.000Z"),
			foreign("date", "once", "1999-06-01", "", Completed, "1999-06-01T00:00:00Z"),
			foreign("space", "once", "2030-06-01 15:30", "", Paused, "2030-06-01T15:30:00.000Z"),
			foreign("offset", "once", "2030-06-01T15:30:00+02:00", "Europe/Berlin", Active, "2030-06-01T15:30:00+02:00"),
			foreign("suffix", "interval", "1500.5ms", "", Active, "1999-12-31T23:59:30.000Z"),
		}
		for i, result := range must(f.Import(rows, ImportOptions{})) {
			equal(t, rows[i].ID, result, Imported{Historical: true, Due: rows[i].ID == "suffix"})
		}
		f.do("family", Operation{Verb: Update, TaskID: "space", Prompt: new("edited")})
		f.refused("family", Operation{Verb: Resume, TaskID: "date"}, refusal.TaskCompleted)
		f.refused("family", Operation{Verb: Pause, TaskID: "date"}, refusal.TaskCompleted)
		f.refused("family", Operation{Verb: Resume, TaskID: "tombstone"}, refusal.TaskNotFound)
		f.refused("family", daily("tombstone"), refusal.TaskExists)
		time.Sleep(KeepCompleted + time.Minute)
		f.restart()
		for _, row := range rows {
			got := f.task(row.ID)
			equal(t, row.ID, fmt.Sprint(got.Value, got.Zone, got.Status, got.NextRun), fmt.Sprint(row.Value, row.Zone, row.Status, row.NextRun))
			equal(t, "whether it is shown", strings.Contains(f.file("family", ipc.TaskSnapshot), `"schedule_value":"`+row.Value+`"`), true)
		}
		d := f.next(f.connect(4))
		equal(t, "the one dispatch, no more than once a minute", fmt.Sprint(d.Task.ID, " ", d.Task.NextRun, " ", d.Task.AuthorTier),
			"suffix 2000-01-02T00:01:30.000Z trusted")
	})
}

func TestAnIDImportsOnceEver(t *testing.T) {
	onFakeClock(t, func(t *testing.T, f *fixture) {
		row := foreign("a", "cron", "@daily", "", Active, "2000-01-02T00:00:00.000Z")
		planned := row
		planned.ID, planned.Folder = "planned", "later"
		rows := []Foreign{row, row, planned}
		dryRun := must(f.Import(rows, ImportOptions{DryRun: true, Planned: map[string]string{"later": "jid"}}))
		equal(t, "the dry run", [3]Imported(dryRun), [3]Imported{{}, {Repeat: true}, {}})
		equal(t, "the tasks after it", len(must(f.List(""))), 0)
		f.try("main", Operation{Verb: Cancel, TaskID: "a"})
		equal(t, "main's snapshot after it", f.sees("main"), "")

		results := must(f.Import(rows, ImportOptions{Planned: map[string]string{"later": "jid"}}))
		equal(t, "the import", [2]Imported(results), [2]Imported(dryRun))
		equal(t, "the row without a group", refusal.CodeOf(results[2].Refusal), refusal.UnknownGroup)
		f.setTier("family", group.Untrusted)
		equal(t, "its tier once its group lost trust", f.task("a").AuthorTier, group.Untrusted)
		f.ok(f.Remove("a"))
		equal(t, "another import", must(f.Import(rows, ImportOptions{}))[0], Imported{Repeat: true})
		equal(t, "main's snapshot", f.sees("main"), "")
	})
}

func TestAnUnreadableRowIsHeldOrRefusedAlone(t *testing.T) {
	onFakeClock(t, func(t *testing.T, f *fixture) {
		f.do("garden", daily("taken"))
		good := foreign("good", "cron", "@daily", "", Active, "")
		refused := []string{"author's tier", "is registered ", "exists", "task id"}
		for cause, spoil := range map[string]func(*Foreign){
			"not cron":        func(r *Foreign) { r.Type = "weekly" },
			"not a time":      func(r *Foreign) { r.Type, r.Value = "once", "next Tuesday" },
			"calendar":        func(r *Foreign) { r.Type, r.Value = "once", "2030-02-30" },
			"has an offset":   func(r *Foreign) { r.Type, r.Value, r.Zone = "once", "2030-02-01T00:00:00Z", "local" },
			"whole number":    func(r *Foreign) { r.Type, r.Value = "interval", "0.5" },
			"status":          func(r *Foreign) { r.Status = "failed" },
			"next run":        func(r *Foreign) { r.NextRun = "2030-02-01 00:00" },
			"RFC 3339":        func(r *Foreign) { r.NextRun = "2030-02-01T00:00Z" },
			"9999-":           func(r *Foreign) { r.NextRun = "9999-12-31T23:00:00-05:00" },
			"no due time":     func(r *Foreign) { r.NextRun = "" },
			"context mode":    func(r *Foreign) { r.Context = "" },
			"prompt is empty": func(r *Foreign) { r.Prompt = "" },
			"task id":         func(r *Foreign) { r.ID = "" },
			"author's tier":   func(r *Foreign) { r.Tier = "" },
			"is registered ":  func(r *Foreign) { r.JID = "an earlier chat" },
			"exists":          func(r *Foreign) { r.ID = "taken" },
		} {
			bad := good
			bad.ID, bad.NextRun = "bad:"+cause, "1999-01-01T00:00:00.000Z"
			spoil(&bad)
			results := must(f.Import([]Foreign{bad, good}, ImportOptions{}))
			err := results[0].Refusal
			if !slices.Contains(refused, cause) {
				err = results[0].Held
				held := f.task(bad.ID)
				equal(t, cause, fmt.Sprint(held.Type, held.Value, held.Zone, held.Context), fmt.Sprint(bad.Type, bad.Value, bad.Zone, bad.Context))
				equal(t, "whether it can fall due", results[0].Due || !held.due().IsZero(), false)
				f.ok(f.Remove(bad.ID))
			}
			if err == nil || !strings.Contains(err.Error(), cause) {
				t.Errorf("got %v, want %q", err, cause)
			}
		}
		equal(t, "main's snapshot", f.sees("main"), "good taken ")
	})
}

func TestNothingButANewScheduleReleasesAHeldRow(t *testing.T) {
	onFakeClock(t, func(t *testing.T, f *fixture) {
		must(f.Import([]Foreign{foreign("held", "cron", "@daily", "local", Paused, "soon")}, ImportOptions{}))
		f.do("family", Operation{Verb: Resume, TaskID: "held"})
		must(f.SetZone("Asia/Tokyo"))
		f.restart()
		equal(t, "its next run", f.task("held").NextRun, "")
	})
}

func TestAnImportedHoldIsNamedAtOnceAndCostsOtherRunsNoSearch(t *testing.T) {
	onFakeClock(t, func(t *testing.T, f *fixture) {
		findings := func() string { return fmt.Sprint(f.Health().Findings) }
		const oneHeld = `held tasks: 1, such as "held"`
		f.do("family", overdue("due"))
		f.do("family", daily("unread"))
		must(f.Import([]Foreign{foreign("held", "cron", "soon", "", Active, "")}, ImportOptions{}))
		equal(t, "whether it is named", strings.Contains(findings(), oneHeld), true)

		// Only a search of every task would come upon this one.
		f.sql("UPDATE tasks SET timezone = 'Mars/Olympus' WHERE id = 'unread'")
		f.ok(f.Report(f.next(f.connect(1)).ID, true, "", ""))
		equal(t, "whether it is still the only one", strings.Contains(findings(), oneHeld), true)
		f.ok(f.Remove("held"))
		equal(t, "whether any is held once it is gone", strings.Contains(findings(), "held tasks"), false)
	})
}
