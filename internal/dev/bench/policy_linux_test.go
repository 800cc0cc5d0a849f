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
	r := newRig(b).start(testbed.Folders(20 * *scale)...)
	compare(b, "`Policy` over gRPC", func() { expect.Must(r.Agent.Policy(b.Context(), &pb.PolicyRequest{Group: "read"})) }, r.healthCheck)
}

func BenchmarkPolicyFile(b *testing.B) {
	r := newRig(b).start(testbed.Folders(20 * *scale)...)
	compare(b, "`policy` task file to reply", r.byFile("read", ipc.Policy{}), r.echo(), r.healthCheck)
}

func BenchmarkSustained(b *testing.B) {
	folders := testbed.Folders(50 * *scale)
	r := newRig(b).start(folders...)
	chats := `"read@chat.test"`
	for _, folder := range folders {
		chats += fmt.Sprintf(",%q", coretest.JID(folder))
	}
	r.InstallPolicy(strings.Replace(testbed.Policy, `"read@chat.test"`, chats, 1))
	ours, floor := r.sustain(folders, `"status":200`), r.sustain(r.echoes(len(folders)), `"payload"`)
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
func (r *rig) sustain(folders []string, want string) func() {
	replies, senders, reply := r.replies(folders...), map[string]string{}, make([]byte, 4096)
	send := func(folder string) {
		id := ipc.NewID()
		senders[r.ReplyPath(folder, id)] = folder
		request := `{"type":"tessie_request","requestId":"` + id + `","sessionName":"default","payload":"policy"}`
		expect.OK(r.b, bareWrite(r.TaskPath(folder, id+".json"), []byte(request)))
	}
	return func() {
		sent := 4 * len(folders)
		for _, folder := range slices.Repeat(folders, 4) {
			send(folder)
		}
		for len(senders) > 0 {
			for _, path := range replies.next() {
				if n, err := bareTake(path, reply); err != nil || !bytes.Contains(reply[:n], []byte(want)) {
					r.b.Fatalf("%v: %s", err, reply[:n])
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
	r := newRig(b).start(testbed.Folders(200**scale - 2)...)
	r.idle("both programs")
}

// BenchmarkIdleConnected has a poll's garbage, and open connections to three providers.
func BenchmarkIdleConnected(b *testing.B) {
	r := newRig(b)
	r.WithDirectTessie()
	r.WithWorkflows(21)
	r.Poll = "charging,late"
	r.start(testbed.Folders(200**scale - 2)...).PairPhone()
	r.idle("Telegram paired and both workflows polled")

	folders := testbed.Folders(125)
	askAsOwner := r.byFile("owner", ipc.Policy{}, ipc.Vehicle{Method: "GET", Path: red + "/state"},
		ipc.Vehicle{Method: "POST", Path: red + "/command/lock", Confirmation: new("Red:lock")})
	for _, folder := range folders {
		askAsOwner()
		r.Ask(folder, ipc.ScheduleTask{Prompt: brief, ScheduleType: "cron", ScheduleValue: "0 7 * * *"})
	}
	time.Sleep(10 * time.Second)
	figure(fmt.Sprintf("The same, 10 s after %d requests: anonymous memory", 4*len(folders)),
		"%.1f MiB", r.sum("status", "RssAnon:")/1024)
}

func (r *rig) idle(with string) {
	const period = 12 * time.Second // a whole number of each program's timer periods
	// As after a boot: the groups were added in an earlier life.
	r.authority.Stop()
	r.bridge.Stop()
	r.start()
	time.Sleep(period) // the bridge lists every directory again in its first two scans
	before := r.cpuNanoseconds()
	for r.b.Loop() {
		time.Sleep(period)
	}
	measure := fmt.Sprintf("Idle with %d groups, %s", 200**scale, with)
	figure(measure+": CPU", "%.3f%% of a core", 100*(r.cpuNanoseconds()-before)/float64(r.b.Elapsed()))
	figure(measure+": resident memory", "%.1f MiB (%.1f anonymous)",
		r.sum("status", "VmRSS:")/1024, r.sum("status", "RssAnon:")/1024)
}

func (r *rig) cpuNanoseconds() float64 { return r.sum("task/*/schedstat", "") }

func (r *rig) childrenOf(process *testbed.Process) (pids []int) {
	lists, err := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", process.Process.Pid))
	expect.OK(r.b, err)
	for _, list := range lists {
		text, err := os.ReadFile(list)
		expect.OK(r.b, err)
		for word := range strings.FieldsSeq(string(text)) {
			pid, err := strconv.Atoi(word)
			expect.OK(r.b, err)
			pids = append(pids, pid)
		}
	}
	return pids
}

// sum adds up the number after label in some files under /proc, for both
// programs and the bridge's restarter.
func (r *rig) sum(pattern, label string) float64 {
	return r.sumOver(append(r.childrenOf(r.bridge), r.authority.Process.Pid, r.bridge.Process.Pid), pattern, label)
}

func (r *rig) sumOver(pids []int, pattern, label string) (total float64) {
	for _, pid := range pids {
		paths, err := filepath.Glob(fmt.Sprintf("/proc/%d/%s", pid, pattern))
		expect.OK(r.b, err)
		for _, path := range paths {
			text, err := os.ReadFile(path)
			expect.OK(r.b, err)
			_, after, _ := strings.Cut(string(text), label)
			var value float64
			expect.Must(fmt.Sscan(after, &value))
			total += value
		}
	}
	return total
}
