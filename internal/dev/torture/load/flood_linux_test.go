package load_test

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/host-authority/host-authority/internal/core/state"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/wire/ipc"
)

const (
	floodFiles = 100_000
	// flooder may read vehicles and schedule tasks, and collects no reply.
	flooder = "read"
)

func encoded(body ipc.Body) func(id string) []byte {
	return func(id string) []byte {
		file, err := ipc.Request{ID: id, Body: body}.Encode()
		if err != nil {
			panic(err)
		}
		return file
	}
}

// floods are the kinds of file that a flood is made of.
var floods = map[string]func(id string) []byte{
	"reads":     encoded(vehicle("status")),
	"refusals":  encoded(vehicle("unlock")),
	"tasks":     encoded(daily("")),
	"harnesses": encoded(ipc.RunHarness{Name: "unknown", Subcommand: "run"}),
	// Each of these controls has a queue of its own in the bridge.
	"cars": func(id string) []byte {
		unlock := vehicle("unlock")
		unlock.Path = "/" + strings.ToUpper(id[:17]) + "/command/unlock"
		return encoded(unlock)(id)
	},
	"malformed": func(id string) []byte { return []byte(taskFile(ipc.TypeTessie, id, `"payload":0`)) },
}

// flood writes that many task files, of the kinds in turn.
func (r *rig) flood(files int, kinds ...string) {
	r.t.Helper()
	for i := range files {
		id := ipc.NewID()
		r.WriteTaskFile(flooder, id+ipc.RequestSuffix, floods[kinds[i%len(kinds)]](id))
	}
}

// flooded reports whether any of the flood is still in its directory.
func (r *rig) flooded() bool {
	r.t.Helper()
	dir, err := os.Open(r.TaskPath(flooder, ""))
	expect.OK(r.t, err)
	defer dir.Close()
	_, err = dir.Readdirnames(1)
	return !errors.Is(err, io.EOF)
}

func TestFloodFillsNeitherDiskNorMemory(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	files := sized(200, scaled(floodFiles))
	r.bridge.Stop()
	r.flood(files, slices.Sorted(maps.Keys(floods))...)
	r.startBridge()

	// Disk is all that the programs wrote: the flood's own files are the agent's.
	var answered, replies, copies, disk int
	look := func() {
		unread, unreadBytes := usage(filepath.Dir(r.ReplyPath(flooder, "")))
		rejects, rejectBytes := usage(r.IPCDir, ipc.ErrorsDir)
		_, stored := usage(r.DataDir, state.AuthorityDir)
		replies, copies, disk = max(replies, unread), max(copies, rejects), max(disk, unreadBytes+rejectBytes+stored)
	}
	for more := true; more; more = r.flooded() {
		for range sized(1, 200) {
			expect.Equal(t, r.byFile("owner", vehicle("state")).outcome, ok)
			answered++
		}
		look()
	}
	peaks := r.peaks()
	expect.Equal(t, r.bridge.Stop(), 0)
	look()

	// A listing beside a writer can count both a file and the one that replaced it.
	atMost(t, "unread replies", replies, 15_000)
	atMost(t, "copies in errors", copies, 64)
	atMost(t, "MiB of disk", disk/mebibyte, 60+64+16) // those replies, the whole event log, and the database
	atMost(t, "bytes in the programs' logs", len(r.authority.Output())+len(r.bridge.Output()), 16<<10)
	expect.Equal(t, r.sim.Posts(), 0)
	count("flood", "%d files from one group carried, while another group got %d answers", files, answered)
	count("flood", "at most %d unread replies, %d copies in errors and %d MiB of disk; %s", replies, copies, disk/mebibyte, peaks)
}

func median(times []time.Duration) float64 {
	slices.Sort(times)
	return float64(times[len(times)/2].Nanoseconds()) / 1e3
}

// stopwatch times a group's requests from the task file to the reply's file event.
func (r *rig) stopwatch(folder string) func(ipc.Body) time.Duration {
	r.t.Helper()
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	expect.OK(r.t, err)
	events := os.NewFile(uintptr(fd), "inotify")
	r.t.Cleanup(func() { _ = events.Close() })
	_, err = unix.InotifyAddWatch(fd, filepath.Dir(r.ReplyPath(folder, "")), unix.IN_MOVED_TO)
	expect.OK(r.t, err)
	buffer := make([]byte, 4096)
	return func(body ipc.Body) time.Duration {
		start := time.Now()
		expect.OK(r.t, events.SetReadDeadline(start.Add(expect.Patience)))
		id := r.Send(folder, ipc.NewID(), body)
		_, err := events.Read(buffer)
		took := time.Since(start)
		expect.OK(r.t, err)
		expect.Equal(r.t, r.collect(folder, id).outcome, ok)
		return took
	}
}

// BenchmarkFlood compares one group's median for each power, with and without
// 100,000 files waiting in another's directory. Run it with -benchtime 1x.
func BenchmarkFlood(b *testing.B) {
	samples := max(scaled(200), 5)
	asked := map[string]ipc.Body{"read": vehicle("state"), "control": vehicle("flash"), "task": ipc.UpdateTask{TaskID: "mine", Prompt: new("again")}}
	for _, kind := range slices.Sorted(maps.Keys(floods)) {
		b.Run(kind, func(b *testing.B) {
			r := newRig(b)
			timed := r.stopwatch("control")
			timed(daily("mine"))
			medians := func() map[string]float64 {
				times := map[string][]time.Duration{}
				for range samples {
					for name, body := range asked {
						times[name] = append(times[name], timed(body))
					}
				}
				all := map[string]float64{}
				for name := range asked {
					all[name] = median(times[name])
				}
				return all
			}
			quiet := medians()
			r.bridge.Stop()
			r.flood(scaled(floodFiles), kind)
			unix.Sync() // or the first fsync would pay for writing the flood
			r.startBridge()
			expect.Eventually(b, "the flood is being answered", func() bool {
				replies, _ := usage(filepath.Dir(r.ReplyPath(flooder, "")))
				return replies > 0
			})
			for name, flooded := range medians() {
				b.ReportMetric(quiet[name], name+"-quiet-µs")
				b.ReportMetric(flooded/quiet[name], name+"-ratio")
			}
			b.ReportMetric(0, "ns/op")
			if !r.flooded() {
				b.Fatal("the flood was over before the last sample")
			}
		})
	}
}

// BenchmarkFullJournal sends controls in turn to a host with an empty journal
// and to one with 100,000 entries, and compares the medians.
func BenchmarkFullJournal(b *testing.B) {
	empty, full := newRig(b), newRig(b)
	expect.Equal(b, full.byCall("owner", vehicle("flash")).outcome, ok)
	store := filepath.Join(full.DataDir, state.TessieDir)
	first, err := filepath.Glob(filepath.Join(store, "command-*"))
	expect.OK(b, err)
	receipt, err := os.ReadFile(first[0])
	expect.OK(b, err)
	for range scaled(100_000) {
		expect.OK(b, os.WriteFile(filepath.Join(store, fmt.Sprintf("command-%s%s.json", ipc.NewID(), ipc.NewID())), receipt, 0o600))
	}
	unix.Sync()

	times := map[*rig][]time.Duration{}
	for b.Loop() {
		for _, r := range []*rig{empty, full} {
			start := time.Now()
			a := r.byCall("owner", vehicle("flash"))
			times[r] = append(times[r], time.Since(start))
			expect.Equal(b, a.outcome, ok)
		}
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(times[empty]), "empty-µs")
	b.ReportMetric(median(times[full])/median(times[empty]), "full-ratio")
}
