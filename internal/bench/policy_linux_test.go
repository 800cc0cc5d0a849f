package bench

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/host-authority/host-authority/internal/core/coretest"
	"github.com/host-authority/host-authority/internal/expect"
	"github.com/host-authority/host-authority/internal/ipc"
	"github.com/host-authority/host-authority/internal/testbed"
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

// BenchmarkSustained keeps four policy files under way in each group. The
// writer shares the cores with both programs, and reads each reply.
func BenchmarkSustained(b *testing.B) {
	folders := numbered(50 * *scale)
	h := newHost(b).start(folders...)
	chats := `"read@chat.test"`
	for _, folder := range folders {
		chats += fmt.Sprintf(",%q", coretest.JID(folder))
	}
	h.InstallPolicy(strings.Replace(testbed.Policy, `"read@chat.test"`, chats, 1))
	replies, senders := h.replies(folders...), map[string]string{}
	template, err := ipc.Request{ID: ipc.NewID(), Session: ipc.DefaultSession, Body: ipc.Policy{}}.Encode()
	expect.OK(b, err)
	at := strings.Index(string(template), `"requestId":"`) + len(`"requestId":"`)
	send := func(folder string) {
		id := ipc.NewID()
		copy(template[at:], id)
		senders[ipc.ReplyName(id)] = folder
		expect.OK(b, bareWrite(h.TaskPath(folder, id+".json"), template))
	}
	for _, folder := range slices.Repeat(folders, 4) {
		send(folder)
	}
	var arrived []string
	reply := make([]byte, 4096)
	for b.Loop() {
		if len(arrived) == 0 {
			arrived = replies.next()
		}
		folder := senders[arrived[0]]
		n, err := bareTake(h.IPCDir+"/"+folder+"/input-default/"+arrived[0], reply)
		if err != nil || !bytes.Contains(reply[:n], []byte(`"status":200`)) {
			b.Fatalf("%v: %s", err, reply)
		}
		delete(senders, arrived[0])
		arrived = arrived[1:]
		send(folder)
	}
	figure(fmt.Sprintf("Sustained `policy` files from %d groups", len(folders)), "%.0f a second", float64(b.N)/b.Elapsed().Seconds())
}

// bareWrite and bareTake make no system call that a client could do without.
func bareWrite(path string, data []byte) error {
	fd, err := unix.Open(path+".tmp", unix.O_WRONLY|unix.O_CREAT, 0o600)
	if err != nil {
		return err
	}
	_, err = unix.Write(fd, data)
	return errors.Join(err, unix.Close(fd), unix.Rename(path+".tmp", path))
}

func bareTake(path string, into []byte) (int, error) {
	fd, err := unix.Open(path, unix.O_RDONLY, 0)
	if err != nil {
		return 0, err
	}
	n, err := unix.Read(fd, into)
	return n, errors.Join(err, unix.Close(fd), unix.Unlink(path))
}

func BenchmarkIdle(b *testing.B) {
	const period = 10 * time.Second
	folders := numbered(200**scale - 2)
	h := newHost(b).start(folders...)
	// As after a boot: the groups were added in an earlier life.
	h.authority.Stop()
	h.bridge.Stop()
	h.start()
	time.Sleep(period / 2)
	before := h.cpuNanoseconds()
	for b.Loop() {
		time.Sleep(period)
	}
	measure := fmt.Sprintf("Idle with %d groups, both processes", len(folders)+2)
	figure(measure+": CPU", "%.3f%% of a core", 100*(h.cpuNanoseconds()-before)/float64(b.Elapsed()))
	figure(measure+": resident memory", "%.1f MiB (%.1f anonymous)", h.sum("status", "VmRSS:")/1024, h.sum("status", "RssAnon:")/1024)
}

func (h *host) cpuNanoseconds() float64 { return h.sum("task/*/schedstat", "") }

// sum adds up the number after label in some files under /proc, for both programs.
func (h *host) sum(pattern, label string) (total float64) {
	for _, process := range []*testbed.Process{h.authority, h.bridge} {
		paths, err := filepath.Glob(fmt.Sprintf("/proc/%d/%s", process.Process.Pid, pattern))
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
