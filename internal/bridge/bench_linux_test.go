package bridge_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/host-authority/host-authority/internal/expect"
	"github.com/host-authority/host-authority/internal/ipc"
	"github.com/host-authority/host-authority/internal/testbed"
)

// events is a bare inotify descriptor.
type events struct {
	fd     int
	buffer [64 << 10]byte
}

func newEvents(flags int, mask uint32, dirs ...string) (e *events, err error) {
	e = &events{}
	e.fd, err = unix.InotifyInit1(unix.IN_CLOEXEC | flags)
	for _, dir := range dirs {
		_, watchErr := unix.InotifyAddWatch(e.fd, dir, mask)
		err = errors.Join(err, watchErr)
	}
	return e, err
}

func watch(t testing.TB, flags int, mask uint32, dirs ...string) *events {
	e, err := newEvents(flags, mask, dirs...)
	expect.OK(t, err)
	t.Cleanup(func() { _ = unix.Close(e.fd) })
	return e
}

func (e *events) read() (names []string) {
	n, _ := unix.Read(e.fd, e.buffer[:])
	for rest := e.buffer[:max(n, 0)]; len(rest) > 0; {
		end := unix.SizeofInotifyEvent + binary.NativeEndian.Uint32(rest[12:])
		names, rest = append(names, string(bytes.TrimRight(rest[unix.SizeofInotifyEvent:end], "\x00"))), rest[end:]
	}
	return names
}

// fileEcho answers each task file of the directory in its argument with its own bytes.
func fileEcho() error {
	tasks, input := filepath.Join(os.Args[1], "tasks"), filepath.Join(os.Args[1], "input-default")
	arrivals, err := newEvents(0, unix.IN_MOVED_TO, tasks)
	for fmt.Println("ready"); err == nil; {
		for _, name := range arrivals.read() {
			data, readErr := os.ReadFile(tasks + "/" + name)
			err = errors.Join(readErr, os.Remove(tasks+"/"+name), os.WriteFile(input+"/tmp", data, 0o600),
				os.Rename(input+"/tmp", input+"/"+ipc.ReplyName(strings.TrimSuffix(name, ".json"))))
		}
	}
	return err
}

// asker returns a function that sends one policy file and waits for its reply.
func (h *host) asker(folder string) func() {
	replies := watch(h.t, 0, unix.IN_MOVED_TO, h.path(folder, "input-default"))
	return func() {
		id := h.Send(folder, ipc.NewID(), ipc.Policy{})
		for len(replies.read()) == 0 {
			continue // a signal
		}
		if reply := h.ReplyFile(folder, id); bytes.Contains(reply, []byte(`"error"`)) {
			h.t.Fatalf("%s", reply)
		}
	}
}

type samples []time.Duration

func (s *samples) time(work func()) {
	start := time.Now()
	work()
	*s = append(*s, time.Since(start))
}

func (s samples) microseconds(percentile int) float64 {
	slices.Sort(s)
	return float64(s[len(s)*percentile/100]) / 1e3
}

// BenchmarkPolicyFile times a policy task file to its reply, in turns with its
// floor: a file echo and a health check.
func BenchmarkPolicyFile(b *testing.B) {
	h := newHost(b, "a")
	h.Bridge()
	h.served("a")
	expect.OK(b, errors.Join(os.MkdirAll(h.path(".echo", "tasks"), 0o700), os.Mkdir(h.path(".echo", "input-default"), 0o700)))
	h.awaitOutput(h.Start(h.role("echo", h.path(".echo"))), "ready")
	ask, echo, health := h.asker("a"), h.asker(".echo"), healthpb.NewHealthClient(h.AgentConn)
	var ours, floor samples
	for b.Loop() {
		ours.time(ask)
		floor.time(func() {
			echo()
			_, err := health.Check(b.Context(), &healthpb.HealthCheckRequest{})
			expect.OK(b, err)
		})
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(ours.microseconds(50), "µs-median")
	b.ReportMetric(ours.microseconds(99), "µs-p99")
	b.ReportMetric(floor.microseconds(50), "µs-floor")
	b.ReportMetric(ours.microseconds(50)/floor.microseconds(50), "ratio")
}

// BenchmarkFiftyGroups keeps four policy files under way in each of 50 groups.
func BenchmarkFiftyGroups(b *testing.B) {
	folders := numbered(50)
	h := newHost(b, folders...)
	h.Bridge()
	var inputs []string
	for _, folder := range folders {
		h.served(folder)
		inputs = append(inputs, h.path(folder, "input-default"))
	}
	replies := watch(b, 0, unix.IN_MOVED_TO, inputs...)
	senders := map[string]string{}
	send := func(folder string) { senders[ipc.ReplyName(h.Send(folder, ipc.NewID(), ipc.Policy{}))] = folder }
	for _, folder := range slices.Repeat(folders, 4) {
		send(folder)
	}
	var arrived []string
	for b.Loop() {
		for len(arrived) == 0 {
			arrived = replies.read()
		}
		folder := senders[arrived[0]]
		expect.OK(b, unix.Unlink(h.path(folder, "input-default", arrived[0])))
		delete(senders, arrived[0])
		arrived = arrived[1:]
		send(folder)
	}
	b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "files/s")
}

// BenchmarkBesideAFlood compares a group's median before and while another's
// 100,000 files are served.
func BenchmarkBesideAFlood(b *testing.B) {
	h := newHost(b, "quiet", "flood")
	p := h.Bridge()
	h.served("quiet")
	ask := h.asker("quiet")
	var alone, beside samples
	for range 2000 {
		alone.time(ask)
	}
	expect.OK(b, os.Mkdir(h.path("flood", "next"), 0o700))
	for range 100_000 {
		id := ipc.NewID()
		expect.OK(b, os.WriteFile(h.path("flood", "next", id+".json"), encode(b, id, ipc.Policy{}), 0o600))
	}
	expect.OK(b, unix.Rename(h.path("flood", "next"), h.path("flood", "tasks")))
	testbed.Eventually(b, "the flood is being served", func() bool { return len(h.names("flood", "input-default")) > 0 })
	for b.Loop() {
		beside.time(ask)
	}
	b.ReportMetric(beside.microseconds(50)/alone.microseconds(50), "ratio")
	b.ReportMetric(procField(b, p, "status", "VmHWM:")/1024, "MiB-peak")
}

// BenchmarkIdle is the bridge's cost with 200 groups that ask for nothing.
func BenchmarkIdle(b *testing.B) {
	h := newHost(b, numbered(200)...)
	p := h.Bridge()
	h.served("g199")
	time.Sleep(2 * twoTicks)
	before := cpuTime(b, p)
	for b.Loop() {
		time.Sleep(twoTicks)
	}
	b.ReportMetric(100*(cpuTime(b, p)-before)/float64(b.Elapsed()), "%-of-a-core")
	b.ReportMetric(procField(b, p, "status", "VmRSS:")/1024, "MiB")
}

func procField(b *testing.B, p *testbed.Process, file, label string) (value float64) {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", p.Process.Pid, file))
	expect.OK(b, err)
	_, after, _ := strings.Cut(string(text), label)
	_, err = fmt.Sscan(after, &value)
	expect.OK(b, err)
	return value
}

func cpuTime(b *testing.B, p *testbed.Process) (nanoseconds float64) {
	threads, err := os.ReadDir(fmt.Sprintf("/proc/%d/task", p.Process.Pid))
	expect.OK(b, err)
	for _, thread := range threads {
		nanoseconds += procField(b, p, "task/"+thread.Name()+"/schedstat", "")
	}
	return nanoseconds
}

// BenchmarkScheduleBurst times 1,000 schedule files from the first one's
// writing until the last is stored.
func BenchmarkScheduleBurst(b *testing.B) {
	h := newHostWith(b, tasksOn, "a")
	h.Bridge()
	h.served("a")
	for b.Loop() {
		var ids []string
		for range 1000 {
			ids = append(ids, h.Send("a", ipc.NewID(), daily("")))
		}
		testbed.Eventually(b, "the last is answered", func() bool { return exists(h.ReplyPath("a", ids[999])) })
		b.StopTimer()
		for _, id := range ids {
			h.wantOK(h.Reply("a", id))
		}
		h.Run("group", "remove", "a")
		h.AddGroup("a", "trusted")
		h.served("a")
		b.StartTimer()
	}
}
