package bench

import (
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/host-authority/host-authority/internal/dev/coretest"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/dev/testbed"
	"github.com/host-authority/host-authority/internal/dev/workflowtest"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

// storeCommands need the database, and so the service if one runs. logCommands read the log's files themselves.
var (
	storeCommands = []string{
		"status", "doctor", "journal list --limit 20", "journal list --unresolved", "journal show " + controlID(0)[:12],
		"charging status", "late status", "tasks show task-0", "tasks list --group g0",
		"tasks list", "tasks list --json", "notices list", "rules list", "group list",
	}
	logCommands = []string{"log --since 1h", "log --group g0", "log --json", "log verify"}
)

// BenchmarkHistory gives each of the owner's commands on a host with a long past,
// and beside it on one with almost none.
func BenchmarkHistory(b *testing.B) {
	long := past{groups: 200 * *scale, tasks: 10_000 * *scale, controls: 10_000 * *scale}
	var ours, floors []reading
	for b.Loop() {
		ours, floors = readOwner(b, long), readOwner(b, past{groups: 1, tasks: 1, controls: 1})
	}
	heading := fmt.Sprintf("**With %d groups, %d tasks, %d controls and %d records**",
		long.groups, long.tasks, long.controls, long.controls*(readsPerControl+2))
	figure(heading, "**In brackets, with one of each**")
	for i, our := range ours {
		figure(our.measure, "%s (%s)", our.value, floors[i].value)
	}
}

type reading struct{ measure, value string }

// owner takes readings on one host.
type owner struct {
	*rig
	readings []reading
}

func readOwner(b *testing.B, p past) []reading {
	o := &owner{rig: newRig(b)}
	o.MetricsAddr, o.LogLevel = "127.0.0.1:0", slog.LevelInfo
	o.WithDirectTessie()
	o.WithWorkflows(12)
	o.authority = o.Serve()
	o.once("Importing the groups", func() { o.importGroups(testbed.Folders(p.groups)) })
	o.importVariedTasks(p)
	o.authority.Stop()
	o.storeMessages(p)
	o.writeControls(p)
	unix.Sync()

	o.once("The first start, which gives each journal file its row", o.serve)
	o.authority.Stop()
	o.commands("", logCommands)
	o.commands(", stopped", storeCommands)
	o.addGroups(", stopped")
	o.once("A later start", o.serve)
	o.notePeak("The service's peak memory after that start")
	o.commands("", storeCommands)
	o.notePeak("The service's peak memory after those commands")
	o.addGroups("")
	o.repeat("A scrape of the metrics", o.scrape)
	o.repeat("`/status` in Telegram", o.phoneStatus())
	o.repeat("`log --follow --since 1h`, to its first record", o.followLog)
	expect.Must(o.Agent.Request(b.Context(), lockRequest()))
	o.once("A stop after a control", func() { o.authority.Stop() })
	o.commands(", stopped after that control", []string{"status"})
	return o.readings
}

func (o *owner) note(measure, format string, args ...any) {
	o.readings = append(o.readings, reading{measure: measure, value: fmt.Sprintf(format, args...)})
}

// serve is Serve with no limit on the wait, since a first start grows with the scale.
func (o *owner) serve() {
	o.authority = o.Start(o.Command("authority", "serve"))
	for !strings.Contains(o.authority.Output(), "msg=serving ") {
		if o.authority.Exited() {
			o.b.Fatal("the authority ended")
		}
		time.Sleep(time.Millisecond)
	}
	expect.Eventually(o.b, "the authority serves", o.Serving)
}

func (o *owner) once(measure string, work func()) {
	var times samples
	times.time(work)
	o.note(measure, "%.0f ms", times.ms(50))
}

// fewTimes repeats work up to five times, for as long as that is quick.
func fewTimes(work func()) {
	start := time.Now()
	for i := 0; i < 5 && time.Since(start) < 300*time.Millisecond; i++ {
		work()
	}
}

func (o *owner) repeat(measure string, work func()) {
	var times samples
	fewTimes(func() { times.time(work) })
	o.note(measure, "%.1f ms", times.ms(50))
}

func (o *owner) commands(condition string, lines []string) {
	for _, line := range lines {
		o.command("`"+line+"`"+condition, func() []string { return strings.Fields(line) })
	}
}

func (o *owner) addGroups(condition string) {
	o.command("`group add`"+condition, func() []string {
		folder := fmt.Sprint("added", time.Now().UnixNano())
		return []string{"group", "add", folder, "--jid", coretest.JID(folder), "--tier", "trusted"}
	})
}

// command notes a command's time, and its own CPU time and peak memory.
func (o *owner) command(measure string, args func() []string) {
	self := expect.Must(os.Executable())
	var times, cpuTimes samples
	var peakKiB int
	fewTimes(func() {
		cmd := exec.Command(self, o.Command("authority", args()...).Args...)
		cmd.Env, cmd.Dir = append(o.Environ(), roleVariable+"=parent"), o.Root
		result := testbed.Finish(o.b, cmd)
		var took, cpu time.Duration
		var code int
		expect.Must(fmt.Sscan(result.Stdout, &took, &cpu, &peakKiB, &code))
		// With no word of an error, exit code 1 says only that no service or no bridge runs.
		if code > 1 || code != 0 && result.Stderr != "" {
			o.b.Fatalf("%s: exit code %d: %s", measure, code, result.Stderr)
		}
		times, cpuTimes = append(times, took), append(cpuTimes, cpu)
	})
	o.note(measure, "%.0f ms, %.0f of CPU, %d MiB", times.ms(50), cpuTimes.ms(50), peakKiB>>10)
}

func init() { roles["parent"] = printUsage }

// printUsage runs a command from a small process, since Linux counts a parent's memory in its child's peak.
func printUsage(args []string) error {
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Stderr = os.Stderr
	start := time.Now()
	err := cmd.Run()
	if ended := cmd.ProcessState; ended != nil {
		cpu, peakKiB := ended.UserTime()+ended.SystemTime(), ended.SysUsage().(*syscall.Rusage).Maxrss
		fmt.Println(int64(time.Since(start)), int64(cpu), peakKiB, ended.ExitCode())
	}
	return err
}

func (o *owner) notePeak(measure string) {
	status, err := os.ReadFile(filepath.Join("/proc", fmt.Sprint(o.authority.Process.Pid), "status"))
	expect.OK(o.b, err)
	_, after, _ := strings.Cut(string(status), "VmHWM:")
	var kib int
	expect.Must(fmt.Sscan(after, &kib))
	o.note(measure, "%d MiB", kib>>10)
}

var metricsURL = regexp.MustCompile(`http://\S+/metrics`)

func (o *owner) scrape() {
	response, err := http.Get(metricsURL.FindString(o.authority.Output()))
	expect.OK(o.b, err)
	metrics, err := io.ReadAll(response.Body)
	expect.OK(o.b, err, response.Body.Close())
	expect.Says(o.b, metrics, "authority_uncertain_commands 0")
}

func (o *owner) phoneStatus() func() {
	bot := o.PairPhone()
	var answer simulator.Message
	return func() {
		last := answer.ID
		bot.Say(testbed.PhoneUser, "/status")
		var err error
		answer, err = bot.Await(o.b.Context(), func(m simulator.Message) bool {
			return m.ID > last && strings.Contains(m.Text, "Vehicles: on")
		})
		expect.OK(o.b, err)
	}
}

func (o *owner) followLog() {
	cmd := o.Command("authority", "log", "--follow", "--since", "1h", "--kind", "service", "--json")
	out, err := cmd.StdoutPipe()
	expect.OK(o.b, err, cmd.Start())
	expect.Must(out.Read(make([]byte, 1)))
	expect.OK(o.b, cmd.Process.Kill())
	_ = cmd.Wait() // it was killed
}

func lockRequest() *pb.RequestRequest {
	return &pb.RequestRequest{
		Group: workflowtest.Main, RequestId: ipc.NewID(), Method: "POST", Path: red + "/command/lock",
		Confirmation: new("Red:lock"),
	}
}
