package bench

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/host-authority/host-authority/internal/dev/coretest"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/testbed"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

func BenchmarkPolicyOverGRPC(b *testing.B) {
	h := newHost(b).start(numbered(20 * *scale)...)
	compare(b, "`Policy` over gRPC", func() { h.ok(h.Agent.Policy(b.Context(), &pb.PolicyRequest{Group: "read"})) }, h.healthCheck)
}

func BenchmarkPolicyFile(b *testing.B) {
	h := newHost(b).start(numbered(20 * *scale)...)
	compare(b, "`policy` task file to reply", h.byFile("read", ipc.Policy{}), h.echo(), h.healthCheck)
}

func BenchmarkSustained(b *testing.B) {
	folders := numbered(50 * *scale)
	h := newHost(b).start(folders...)
	chats := `"read@chat.test"`
	for _, folder := range folders {
		chats += fmt.Sprintf(",%q", coretest.JID(folder))
	}
	h.InstallPolicy(strings.Replace(testbed.Policy, `"read@chat.test"`, chats, 1))
	ours, floor := h.sustain(folders, `"status":200`), h.sustain(h.echoes(len(folders)), `"payload"`)
	var our, its samples
	for b.Loop() {
		our.time(ours)
		its.time(floor)
	}
	figure(fmt.Sprintf("Sustained `policy` files from %d groups", len(folders)), "%.0f a second; a bare file echo does %.0f",
		sustained/our.ms(50)*1000, sustained/its.ms(50)*1000)
}

const sustained = 5000

// sustain returns a function that asks for that many policies, four at a time
// in each group. It shares the cores with what it measures, and reads each reply.
func (h *host) sustain(folders []string, want string) func() {
	replies, senders, reply := h.replies(folders...), map[string]string{}, make([]byte, 4096)
	send := func(folder string) {
		id := ipc.NewID()
		senders[h.ReplyPath(folder, id)] = folder
		request := `{"type":"tessie_request","requestId":"` + id + `","sessionName":"default","payload":"policy"}`
		expect.OK(h.b, bareWrite(h.TaskPath(folder, id+".json"), []byte(request)))
	}
	return func() {
		sent := 4 * len(folders)
		for _, folder := range slices.Repeat(folders, 4) {
			send(folder)
		}
		for len(senders) > 0 {
			for _, path := range replies.next() {
				if n, err := bareTake(path, reply); err != nil || !bytes.Contains(reply[:n], []byte(want)) {
					h.b.Fatalf("%v: %s", err, reply[:n])
				}
				if sent++; sent <= sustained {
					send(senders[path])
				}
				delete(senders, path)
			}
		}
	}
}

func BenchmarkIdle(b *testing.B) {
	h := newHost(b).start(numbered(200**scale - 2)...)
	h.idle("both programs")
}

// BenchmarkIdleConnected has a poll's garbage, and open connections to three providers.
func BenchmarkIdleConnected(b *testing.B) {
	h := newHost(b)
	h.WithDirectTessie()
	h.WithWorkflows(21)
	h.Poll = "charging,late"
	h.start(numbered(200**scale - 2)...).PairPhone()
	h.idle("Telegram paired and both workflows polled")

	folders := numbered(125)
	askAsOwner := h.byFile("owner", ipc.Policy{}, ipc.Vehicle{Method: "GET", Path: red + "/state"},
		ipc.Vehicle{Method: "POST", Path: red + "/command/lock", Confirmation: new("Red:lock")})
	for _, folder := range folders {
		askAsOwner()
		h.Ask(folder, ipc.ScheduleTask{Prompt: brief, ScheduleType: "cron", ScheduleValue: "0 7 * * *"})
	}
	time.Sleep(10 * time.Second)
	figure(fmt.Sprintf("The same, 10 s after %d requests: anonymous memory", 4*len(folders)),
		"%.1f MiB", h.sum("status", "RssAnon:")/1024)
}

func (h *host) idle(with string) {
	const period = 10 * time.Second
	// As after a boot: the groups were added in an earlier life.
	h.authority.Stop()
	h.bridge.Stop()
	h.start()
	time.Sleep(period / 2)
	before := h.cpuNanoseconds()
	for h.b.Loop() {
		time.Sleep(period)
	}
	measure := fmt.Sprintf("Idle with %d groups, %s", 200**scale, with)
	figure(measure+": CPU", "%.3f%% of a core", 100*(h.cpuNanoseconds()-before)/float64(h.b.Elapsed()))
	figure(measure+": resident memory", "%.1f MiB (%.1f anonymous)",
		h.sum("status", "VmRSS:")/1024, h.sum("status", "RssAnon:")/1024)
}

func (h *host) cpuNanoseconds() float64 { return h.sum("task/*/schedstat", "") }

func (h *host) childrenOf(process *testbed.Process) (pids []int) {
	lists, err := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", process.Process.Pid))
	expect.OK(h.b, err)
	for _, list := range lists {
		text, err := os.ReadFile(list)
		expect.OK(h.b, err)
		for word := range strings.FieldsSeq(string(text)) {
			pid, err := strconv.Atoi(word)
			expect.OK(h.b, err)
			pids = append(pids, pid)
		}
	}
	return pids
}

// sum adds up the number after label in some files under /proc, for both
// programs and the bridge's restarter.
func (h *host) sum(pattern, label string) float64 {
	return h.sumOver(append(h.childrenOf(h.bridge), h.authority.Process.Pid, h.bridge.Process.Pid), pattern, label)
}

func (h *host) sumOver(pids []int, pattern, label string) (total float64) {
	for _, pid := range pids {
		paths, err := filepath.Glob(fmt.Sprintf("/proc/%d/%s", pid, pattern))
		expect.OK(h.b, err)
		for _, path := range paths {
			text, err := os.ReadFile(path)
			expect.OK(h.b, err)
			_, after, _ := strings.Cut(string(text), label)
			var value float64
			h.ok(fmt.Sscan(after, &value))
			total += value
		}
	}
	return total
}
