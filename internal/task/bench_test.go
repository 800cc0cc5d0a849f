package task

import (
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/host-authority/host-authority/internal/audit"
	"github.com/host-authority/host-authority/internal/core/coretest"
	"github.com/host-authority/host-authority/internal/group"
	"github.com/host-authority/host-authority/internal/heldfs"
	"github.com/host-authority/host-authority/internal/ipc"
	"github.com/host-authority/host-authority/internal/state"
)

// crowded has main and 200 trusted groups, and so many tasks spread among them.
func crowded(b *testing.B, tasks int) *fixture {
	f := newFixture(b)
	folders := []string{"family", "garden"}
	for len(folders) < 200 {
		folders = append(folders, coretest.AddGroup(b, f.core, fmt.Sprint("g", len(folders)), group.Trusted).Folder)
	}
	var requests []Request
	for i := range tasks {
		op := daily(fmt.Sprint("task-", i))
		op.Prompt = new("Check the forecast and the calendar, and send the family a short brief for the day.")
		requests = append(requests, f.request(folders[i%len(folders)], op))
	}
	for chunk := range slices.Chunk(requests, MaxChanges) {
		must(f.Change(chunk...))
	}
	return f
}

// BenchmarkOneChange times a change in turn with its floor: one commit and the
// two touched files. The log's sync, which no change may skip, is timed apart.
func BenchmarkOneChange(b *testing.B) {
	for _, tasks := range []int{10, 10_000} {
		b.Run(fmt.Sprint(tasks), func(b *testing.B) {
			f := crowded(b, tasks)
			republish := f.copier([]string{"main", "family"}, ipc.TaskSnapshot)
			var ours, floor, logSync []time.Duration
			for i := 0; b.Loop(); i++ {
				ours = timed(ours, func() { f.do("family", Operation{Verb: []Verb{Pause, Resume}[i%2], TaskID: "task-0"}) })
				logSync = timed(logSync, func() { f.ok(f.core.Log.Intend(audit.Event{Kind: audit.KindTask})) })
				floor = timed(floor, func() {
					f.ok(f.core.DB.Write(func(tx *state.Tx) error { return tx.SetSetting("floor", fmt.Sprint(i)) }))
					republish()
				})
			}
			b.ReportMetric(median(ours), "ns/op")
			b.ReportMetric(median(floor), "floor-ns")
			b.ReportMetric(median(logSync), "log-sync-ns")
			b.ReportMetric(median(ours)/median(floor), "x-floor")
			b.ReportMetric(median(ours)/(median(floor)+median(logSync)), "x-floor+log")
		})
	}
}

func timed(times []time.Duration, work func()) []time.Duration {
	start := time.Now()
	work()
	return append(times, time.Since(start))
}

func median(times []time.Duration) float64 {
	return float64(slices.Sorted(slices.Values(times))[len(times)/2])
}

// copier returns the bare work of publishing those files as they now stand.
func (f *fixture) copier(folders []string, names ...string) func() {
	var writes []func() error
	for _, folder := range folders {
		dir := must(heldfs.Open(f.path(folder, "")))
		f.t.Cleanup(dir.Close)
		for _, name := range names {
			data := must(os.ReadFile(dir.Join(name)))
			writes = append(writes, func() error { return dir.Publish(name, data) })
		}
	}
	return func() {
		for _, write := range writes {
			f.ok(write())
		}
	}
}

func BenchmarkRepublishAll(b *testing.B) {
	f := crowded(b, 10_000)
	var folders []string
	for _, g := range f.core.Groups.All() {
		if g.Tier != group.Untrusted {
			folders = append(folders, g.Folder)
		}
	}
	republish := f.copier(folders, ipc.TaskSnapshot, ipc.GroupSnapshot)
	var ours, floor []time.Duration
	for b.Loop() {
		ours = timed(ours, func() {
			defer f.takeTurn()()
			f.views.TouchAll()
			f.publish()
		})
		floor = timed(floor, republish)
	}
	b.ReportMetric(median(ours), "ns/op")
	b.ReportMetric(median(floor), "floor-ns")
}
