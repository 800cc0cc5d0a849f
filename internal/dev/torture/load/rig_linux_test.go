package load_test

import (
	"flag"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/sample"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/dev/testbed"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

var (
	long    = flag.Bool("long", false, "run at full size, and print the counts")
	percent = flag.Int("percent", 100, "how much of the full flood, journal and soak to run")
)

func scaled(full int) int { return full * *percent / 100 }

func TestMain(m *testing.M) { testbed.Main(m) }

// sized picks between the two forms.
func sized[T any](short, full T) T {
	if *long {
		return full
	}
	return short
}

// count prints one line of a long form's result.
func count(subject, format string, args ...any) {
	if *long {
		fmt.Printf("%-7s %s\n", subject, fmt.Sprintf(format, args...))
	}
}

const mebibyte = 1 << 20

// What the kernel lets each process map for its heap and stacks. One that asks
// for more dies, which fails the test. Go maps some 75 MiB before it uses any.
const (
	authorityCap = 512 * mebibyte
	bridgeCap    = 256 * mebibyte
)

// folders have the Tessie role that they are named for.
var folders = []string{"owner", "control", "read", "none"}

// rig is a host with every power on and both programs under a memory cap.
type rig struct {
	*testbed.Host
	t                 testing.TB
	sim               *simulator.Simulator
	harness           *sample.Harness
	authority, bridge *testbed.Process
	bridgePeak        float64 // of all that were started
}

// newRig lets prepare change the host before anything starts.
func newRig(t testing.TB, prepare ...func(*rig)) *rig {
	t.Helper()
	r := &rig{Host: testbed.New(t), t: t}
	r.sim, r.harness, r.TasksEnabled = r.WithTessie(), r.WithHarness(), true
	for _, change := range prepare {
		change(r)
	}
	r.authority = r.capped(r.Serve(), authorityCap)
	for i, tier := range []string{"main", "trusted", "trusted", "trusted"} {
		r.AddGroup(folders[i], tier)
	}
	r.startBridge()
	return r
}

func (r *rig) startBridge() {
	r.t.Helper()
	r.bridge = r.capped(r.Bridge(), bridgeCap)
	r.Ask("owner", ipc.Policy{})
}

func (r *rig) capped(p *testbed.Process, bytes uint64) *testbed.Process {
	r.t.Helper()
	expect.OK(r.t, unix.Prlimit(p.Process.Pid, unix.RLIMIT_DATA, &unix.Rlimit{Cur: bytes, Max: bytes}, nil))
	return p
}

func withMetrics(r *rig) {
	free, err := net.Listen("tcp", "127.0.0.1:0")
	expect.OK(r.t, err)
	r.MetricsAddr = free.Addr().String()
	expect.OK(r.t, free.Close())
}

func (r *rig) metrics() string {
	r.t.Helper()
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Get("http://" + r.MetricsAddr + "/metrics")
	expect.OK(r.t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	expect.OK(r.t, err)
	return string(text)
}

// standInForOwner answers each approval until the test ends: always, unless it
// is for the subcommand fail.
func (r *rig) standInForOwner() {
	r.t.Helper()
	ctx := r.t.Context()
	approvals, err := r.Admin.WatchApprovals(ctx, &pb.WatchApprovalsRequest{})
	expect.OK(r.t, err)
	go func() {
		for next, err := approvals.Recv(); err == nil; next, err = approvals.Recv() {
			answer := &pb.AnswerApprovalRequest{Id: next.GetApproval().GetId(), Answer: pb.Answer_ANSWER_ALWAYS}
			if next.GetApproval().GetSubcommand() == "fail" {
				answer.Answer = pb.Answer_ANSWER_DENY
			}
			if next.GetApproval().GetState() == "pending" {
				_, _ = r.Admin.AnswerApproval(ctx, answer) // the run that waits for it reports a failure
			}
		}
	}()
}

// number finds the number that follows label at the start of a line.
func (r *rig) number(text, label string) int {
	r.t.Helper()
	found := regexp.MustCompile(`(?m)^` + label + `\s+(\d+)`).FindStringSubmatch(text)
	if found == nil {
		r.t.Fatalf("no %s in: %s", label, text)
	}
	n, err := strconv.Atoi(found[1])
	expect.OK(r.t, err)
	return n
}

// memory is a field of the process's status, in MiB: VmHWM for the most that was
// ever resident, and RssAnon for what is now, less the program's own file.
func (r *rig) memory(p *testbed.Process, field string) float64 {
	r.t.Helper()
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.Process.Pid))
	expect.OK(r.t, err)
	return float64(r.number(string(status), field+":")) / 1024
}

// peaks fails the test if either program has died.
func (r *rig) peaks() string {
	r.t.Helper()
	r.bridgePeak = max(r.bridgePeak, r.memory(r.bridge, "VmHWM"))
	return fmt.Sprintf("peak resident memory: authority %.0f MiB under a cap of %d, bridge %.0f MiB under %d",
		r.memory(r.authority, "VmHWM"), authorityCap/mebibyte, r.bridgePeak, bridgeCap/mebibyte)
}

// eachFile visits the regular files at or beneath path that stay long enough.
func eachFile(path string, visit func(path string, info fs.FileInfo)) {
	_ = filepath.WalkDir(path, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			if info, err := entry.Info(); err == nil {
				visit(path, info)
			}
		}
		return nil
	})
}

// usage is how many files there are beneath path, and how much disk they take.
func usage(path ...string) (files, bytes int) {
	eachFile(filepath.Join(path...), func(_ string, info fs.FileInfo) {
		files, bytes = files+1, bytes+512*int(info.Sys().(*syscall.Stat_t).Blocks)
	})
	return files, bytes
}

func atMost[T int | float64](t testing.TB, what string, got, bound T) {
	t.Helper()
	if got > bound {
		t.Errorf("%s: %v, which is past %v", what, got, bound)
	}
}

// repeated is n copies of item with commas between them. A %d in it counts.
func repeated(item string, n int) string {
	if !strings.Contains(item, "%") {
		return strings.Repeat(item+",", n-1) + item
	}
	var all []byte
	for i := range n {
		all = fmt.Appendf(all, item+",", i)
	}
	return string(all[:len(all)-1])
}
