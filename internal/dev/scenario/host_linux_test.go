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

	"github.com/go-json-experiment/json"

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

// host is an installation with every power on.
type host struct {
	*testbed.Host
	t     *testing.T
	sim   *simulator.Simulator
	notes *sample.Harness
}

// newHost returns a host on which nothing runs yet. Each of adjust may first change its directories.
func newHost(t *testing.T, adjust ...func(*testbed.Host)) *host {
	h := &host{Host: testbed.New(t), t: t}
	for _, change := range adjust {
		change(h.Host)
	}
	notes, err := sample.Install(filepath.Join(h.Root, "harnesses"))
	expect.OK(t, err)
	h.sim, h.notes = h.WithTessie(), notes
	h.TasksEnabled, h.HarnessRegistry = true, notes.Registry
	return h
}

// start serves, and registers family.
func (h *host) start() *testbed.Process {
	h.t.Helper()
	service := h.Serve()
	h.AddGroup(family, "trusted")
	return service
}

func (h *host) data(path ...string) string { return filepath.Join(h.DataDir, filepath.Join(path...)) }

// control sends a command to the car Red in family's name.
func (h *host) control(id, action string) error {
	_, err := h.Agent.Request(h.t.Context(), &pb.RequestRequest{
		Group: family, RequestId: id, Method: "POST", Path: "/" + simulator.OwnedVIN + "/command/" + action,
		Confirmation: new("Red:" + action),
	})
	return err
}

// echo runs the sample harness in family's name.
func (h *host) echo(id string, args ...string) error {
	_, err := h.Agent.RunHarness(h.t.Context(), &pb.RunHarnessRequest{
		Group: family, RequestId: id, Name: sample.Name, Subcommand: "echo", Args: args,
	})
	return err
}

// schedule stores a task for a group.
func (h *host) schedule(folder, id, prompt string) error {
	_, err := h.Agent.ScheduleTask(h.t.Context(), &pb.ScheduleTaskRequest{
		Group: folder, RequestId: id, TaskId: id, Prompt: prompt, ScheduleType: "cron", ScheduleValue: "0 7 1 1 *",
	})
	return err
}

// grantEcho gives family a standing rule for echo, and returns the rule's id.
func (h *host) grantEcho() string {
	h.t.Helper()
	ran := make(chan error, 1)
	go func() { ran <- h.echo(ipc.NewID()) }()
	var pending []identified
	testbed.Eventually(h.t, "the run waits for the owner", func() bool {
		if len(ran) > 0 {
			h.t.Fatalf("the run ended unasked: %v", <-ran)
		}
		pending = decode[[]identified](h.t, h.Run("approvals", "list", "--json"))
		return len(pending) > 0
	})
	h.Run("approvals", "approve", "--always", pending[0].ID)
	expect.OK(h.t, <-ran)
	return h.rules()[0].ID
}

type identified struct {
	ID string `json:"id"`
}

func (h *host) rules() []identified {
	h.t.Helper()
	return decode[[]identified](h.t, h.Run("rules", "list", "--json"))
}

// tiers returns each group's tier, by folder.
func (h *host) tiers() map[string]string {
	h.t.Helper()
	tiers := map[string]string{}
	for _, line := range slices.Collect(strings.Lines(h.Run("group", "list")))[1:] {
		columns := strings.Fields(line)
		tiers[columns[0]] = columns[2]
	}
	return tiers
}

func (h *host) isPaused() bool {
	h.t.Helper()
	return decode[struct {
		Paused bool `json:"paused"`
	}](h.t, h.Try("status", "--json").Stdout).Paused // status exits with 1 on a full disk
}

// effects returns the log's effects of one kind and action.
func (h *host) effects(kind audit.Kind, action string) []audit.Record {
	h.t.Helper()
	records := coretest.Events(h.t, h.Settings, audit.Filter{Kind: kind, EffectsOnly: true})
	return slices.DeleteFunc(records, func(r audit.Record) bool { return r.Action != action })
}

func (h *host) expectRefused(err error, code refusal.Code) {
	h.t.Helper()
	if got := rpc.RefusalCode(err); got != code {
		h.t.Fatalf("want refusal %q, got %q: %v", code, got, err)
	}
}

func decode[T any](t *testing.T, text string) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("%v: %s", err, text)
	}
	return value
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func glob(t *testing.T, pattern string) []string {
	t.Helper()
	paths, err := filepath.Glob(pattern)
	expect.OK(t, err)
	return paths
}

// container is a shell that stays in a group's container.
type container struct {
	t      *testing.T
	input  io.Writer
	output *bufio.Scanner
}

func (h *host) container(folder string) *container {
	h.t.Helper()
	cmd := h.Command("authority", "exec", folder, "--", "sh")
	input, inputErr := cmd.StdinPipe()
	output, outputErr := cmd.StdoutPipe()
	cmd.Stderr = cmd.Stdout
	expect.OK(h.t, inputErr, outputErr, cmd.Start())
	h.t.Cleanup(func() {
		_ = input.Close()
		_ = cmd.Wait()
	})
	c := &container{t: h.t, input: input, output: bufio.NewScanner(output)}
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
	self, err := os.Executable()
	expect.OK(t, err)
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
