package harness

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/host-authority/host-authority/internal/harness/sample"
	"github.com/host-authority/host-authority/internal/sandbox"
)

// BenchmarkStandingRule times a run and its floor in turns, and reports their medians.
func BenchmarkStandingRule(b *testing.B) {
	for _, files := range []int{0, 5000} {
		b.Run(fmt.Sprint(files, "-more-files"), func(b *testing.B) {
			r := newRig(b)
			r.ok(r.notes.Pad(files))
			time.Sleep(2100 * time.Millisecond) // until the new files' ctimes are safely past
			r.allowAlways("family", "add")
			floor := r.floor(call("", "add", "x"))
			var ours, floors []time.Duration
			for b.Loop() {
				start := time.Now()
				if result, err := r.Run(b.Context(), call(fmt.Sprint(len(ours)), "add", "x")); err != nil || result.RC != 0 {
					b.Fatal(result, err)
				}
				between := time.Now()
				floor()
				ours, floors = append(ours, between.Sub(start)), append(floors, time.Since(between))
			}
			b.ReportMetric(median(ours), "ns/op")
			b.ReportMetric(median(floors), "floor-ns/op")
			b.ReportMetric(median(ours)/median(floors), "x-floor")
		})
	}
}

func median(times []time.Duration) float64 {
	slices.Sort(times)
	return float64(times[len(times)/2])
}

// floor is one stat of each installed file, bubblewrap with the same arguments,
// and three fsyncs: the log's intent, the ledger's, and the result.
func (r *rig) floor(request Request) func() {
	var installed []string
	r.ok(filepath.WalkDir(r.notes.Venv, func(path string, _ fs.DirEntry, err error) error {
		installed = append(installed, path)
		return err
	}))
	spec := Confinement(must(r.registry.Find(sample.Name)), nil)
	spec.Argv = request.argv(r.notes.Entry.Command)
	bwrap, args := must(exec.LookPath("bwrap")), must(sandbox.Arguments(spec))
	workspace := must(os.Open(r.inWorkspace("family", "")))
	journal := must(os.Create(filepath.Join(r.config.DataDir, "floor")))
	r.t.Cleanup(func() { _, _ = workspace.Close(), journal.Close() })
	record := func() {
		must(journal.Write(make([]byte, 400)))
		r.ok(journal.Sync())
	}
	return func() {
		var stat unix.Stat_t
		for _, path := range installed {
			if err := unix.Lstat(path, &stat); err != nil {
				r.t.Fatal(err)
			}
		}
		record()
		record()
		cmd := exec.Command(bwrap, args...)
		cmd.Env, cmd.ExtraFiles, cmd.Stdout, cmd.Stderr = sandbox.Environment(), []*os.File{workspace}, new(bytes.Buffer), new(bytes.Buffer)
		r.ok(cmd.Run())
		record()
	}
}
