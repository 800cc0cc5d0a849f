package scenario_test

import (
	"bufio"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/dev/coretest"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/sample"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/dev/testbed"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/refusal"
	"github.com/host-authority/host-authority/internal/wire/rpc"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "8") // these tests mostly wait for other processes
	testbed.Main(m)
}

// family is the group that each host starts with. testbed.Policy lets it control the car.
const family = "control"

// rig is an installation with every power on.
type rig struct {
	*testbed.Host
	t     *testing.T
	sim   *simulator.Simulator
	notes *sample.Harness
}

// newRig returns a host on which nothing runs yet. Each of adjust may first change its directories.
func newRig(t *testing.T, adjust ...func(*testbed.Host)) *rig {
	r := &rig{Host: testbed.New(t), t: t}
	for _, change := range adjust {
		change(r.Host)
	}
	r.sim, r.notes, r.TasksEnabled = r.WithTessie(), r.WithHarness(), true
	return r
}

// start serves, and registers family.
func (r *rig) start() *testbed.Process {
	r.t.Helper()
	service := r.Serve()
	r.AddGroup(family, "trusted")
	return service
}

func (r *rig) data(path ...string) string { return filepath.Join(r.DataDir, filepath.Join(path...)) }

// control sends a command to the car Red in family's name.
func (r *rig) control(id, action string) error {
	_, err := r.Agent.Request(r.t.Context(), &pb.RequestRequest{
		Group: family, RequestId: id, Method: "POST", Path: "/" + simulator.OwnedVIN + "/command/" + action,
		Confirmation: new("Red:" + action),
	})
	return err
}

// echo runs the sample harness in family's name.
func (r *rig) echo(id string, args ...string) error {
	_, err := r.Agent.RunHarness(r.t.Context(), &pb.RunHarnessRequest{
		Group: family, RequestId: id, Name: sample.Name, Subcommand: "echo", Args: args,
	})
	return err
}

// schedule stores a task for a group.
func (r *rig) schedule(folder, id, prompt string) error {
	_, err := r.Agent.ScheduleTask(r.t.Context(), &pb.ScheduleTaskRequest{
		Group: folder, RequestId: id, TaskId: id, Prompt: prompt, ScheduleType: "cron", ScheduleValue: "0 7 1 1 *",
	})
	return err
}

// grantEcho gives family a standing rule for echo, and returns the rule's id.
func (r *rig) grantEcho() string {
	r.t.Helper()
	ran := make(chan error, 1)
	go func() { ran <- r.echo(ipc.NewID()) }()
	var pending []identified
	expect.Eventually(r.t, "the run waits for the owner", func() bool {
		if len(ran) > 0 {
			r.t.Fatalf("the run ended unasked: %v", <-ran)
		}
		pending = expect.JSON[[]identified](r.t, r.Run("approvals", "list", "--json"))
		return len(pending) > 0
	})
	r.Run("approvals", "approve", "--always", pending[0].ID)
	expect.OK(r.t, <-ran)
	return r.rules()[0].ID
}

type identified struct {
	ID string `json:"id"`
}

func (r *rig) rules() []identified {
	r.t.Helper()
	return expect.JSON[[]identified](r.t, r.Run("rules", "list", "--json"))
}

// tiers returns each group's tier, by folder.
func (r *rig) tiers() map[string]string {
	r.t.Helper()
	tiers := map[string]string{}
	for _, line := range slices.Collect(strings.Lines(r.Run("group", "list")))[1:] {
		columns := strings.Fields(line)
		tiers[columns[0]] = columns[2]
	}
	return tiers
}

func (r *rig) isPaused() bool {
	r.t.Helper()
	return expect.JSON[struct {
		Paused bool `json:"paused"`
	}](r.t, r.Try("status", "--json").Stdout).Paused // status exits with 1 on a full disk
}

// effects returns the log's effects of one kind and action.
func (r *rig) effects(kind audit.Kind, action string) []audit.Record {
	r.t.Helper()
	records := coretest.Events(r.t, r.Settings, audit.Filter{Kind: kind, EffectsOnly: true})
	return slices.DeleteFunc(records, func(record audit.Record) bool { return record.Action != action })
}

func (r *rig) expectRefused(err error, code refusal.Code) {
	r.t.Helper()
	if got := rpc.RefusalCode(err); got != code {
		r.t.Fatalf("want refusal %q, got %q: %v", code, got, err)
	}
}

// container is a shell that stays in a group's container.
type container struct {
	t      *testing.T
	input  io.Writer
	output *bufio.Scanner
}

func (r *rig) container(folder string) *container {
	r.t.Helper()
	cmd := r.Command("authority", "exec", folder, "--", "sh")
	input, inputErr := cmd.StdinPipe()
	output, outputErr := cmd.StdoutPipe()
	cmd.Stderr = cmd.Stdout
	expect.OK(r.t, inputErr, outputErr, cmd.Start())
	r.t.Cleanup(func() {
		_ = input.Close()
		_ = cmd.Wait()
	})
	c := &container{t: r.t, input: input, output: bufio.NewScanner(output)}
	c.run("true")
	return c
}

// try runs a line of shell, and returns what it printed and its exit code.
func (c *container) try(line string) (output string, code int) {
	c.t.Helper()
	_, err := fmt.Fprintf(c.input, "{ %s; } </dev/null; printf '\\nexit code %%d\\n' $?\n", line)
	expect.OK(c.t, err)
	for c.output.Scan() {
		if number, isLast := strings.CutPrefix(c.output.Text(), "exit code "); isLast {
			code, err = strconv.Atoi(number)
			expect.OK(c.t, err)
			return output, code
		}
		output += c.output.Text() + "\n"
	}
	c.t.Fatalf("the container ended: %s", output)
	return "", 0
}

// run is try for a line that must succeed.
func (c *container) run(line string) string {
	c.t.Helper()
	output, code := c.try(line)
	if code != 0 {
		c.t.Fatalf("%s: exit %d\n%s", line, code, output)
	}
	return output
}

// Who a test is inside its user namespace.
const (
	asMounter = 0    // may mount file systems
	asUser    = 1000 // has no capability, so file modes count even if root runs the tests
)

const namespaceVariable = "SCENARIO_IN_NAMESPACE"

// inNamespace runs body in a copy of this test that has user and mount namespaces of its own.
func inNamespace(t *testing.T, id int, body func()) {
	if os.Getenv(namespaceVariable) != "" {
		body()
		return
	}
	self := expect.Must(os.Executable())
	cmd := exec.Command(self, "-test.v", "-test.run=^"+strings.ReplaceAll(t.Name(), "/", "$/^")+"$")
	programs := filepath.Dir(testbed.Binary(t, "authority"))
	cmd.Env = append(os.Environ(), namespaceVariable+"=1", testbed.BinVariable+"="+programs)
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS,
		UidMappings: []syscall.SysProcIDMap{{ContainerID: id, HostID: os.Geteuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{ContainerID: id, HostID: os.Getegid(), Size: 1}},
	}
	result := testbed.Finish(t, cmd)
	if result.Code != 0 || !strings.Contains(result.Stdout, "--- PASS: "+t.Name()+" ") {
		t.Fatalf("in its namespace:\n%s%s", result.Stdout, result.Stderr)
	}
}
