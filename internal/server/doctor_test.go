package server_test

import (
	"errors"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/sample"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/dev/testbed"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

// clinic is a host with every power on and nothing wrong.
type clinic struct {
	*testbed.Host
	t                 *testing.T
	sim               *simulator.Simulator
	notes             *sample.Harness
	authority, bridge *testbed.Process
}

func newClinic(t *testing.T) *clinic {
	t.Helper()
	t.Parallel()
	c := &clinic{Host: testbed.New(t), t: t}
	c.sim = c.WithTessie()
	var err error
	c.notes, err = sample.Install(filepath.Join(c.Root, "harness"))
	expect.OK(t, err)
	c.TasksEnabled, c.HarnessRegistry = true, c.notes.Registry
	c.authority = c.Serve()
	for _, folder := range []string{"owner", "control", "read"} {
		c.AddGroup(folder, "trusted")
	}
	c.bridge = c.Bridge()
	c.awaitBridges(1)
	return c
}

func (c *clinic) awaitBridges(n int) {
	testbed.Eventually(c.t, "the bridges are counted", func() bool {
		status, err := c.Admin.Status(c.t.Context(), &pb.StatusRequest{})
		return err == nil && len(status.GetBridges()) == n
	})
}

func (c *clinic) restart() {
	c.authority.Stop()
	c.authority = c.Serve()
	c.awaitBridges(1)
}

type finding struct {
	Check  string `json:"check"`
	Result string `json:"result"`
	Detail string `json:"detail"`
	Fix    string `json:"fix"`
}

// complaints runs doctor and returns its warnings and failures, one a line.
func (c *clinic) complaints() (lines []string) {
	result := c.Try("doctor", "--json")
	var findings []finding
	expect.OK(c.t, json.Unmarshal([]byte(result.Stdout), &findings))
	for _, f := range findings {
		if f.Result == "fail" || f.Result == "warn" {
			expect.Equal(c.t, f.Detail != "" && f.Fix != "", true)
			lines = append(lines, f.Result+" "+f.Check+": "+f.Detail+" Fix: "+f.Fix)
		}
	}
	expect.Equal(c.t, result.Code == 1, slices.ContainsFunc(findings, func(f finding) bool { return f.Result == "fail" }))
	for _, secret := range c.sim.Secrets() {
		expect.Equal(c.t, strings.Contains(result.Stdout+result.Stderr, secret), false)
	}
	return lines
}

func TestAHealthyHostPassesAndNothingIsDone(t *testing.T) {
	c := newClinic(t)
	expect.Equal(t, c.complaints(), nil)
	expect.Says(t, c.Run("doctor"), "ok    gateway ", "ok    harness notes", "ok    vehicles")
	expect.Says(t, c.Run("status"), "running for", "Groups     3", "Bridge     attached", "Vehicles   on")
	for _, request := range c.sim.Requests() {
		expect.Equal(t, request.Method+" "+request.Path, "GET /vehicles")
	}
}

func always(fault *simulator.Fault) simulator.Interceptor {
	return func(simulator.Request) *simulator.Fault { return fault }
}

func closedPort(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	expect.OK(t, err, listener.Close())
	return listener.Addr().String()
}

func editPolicy(old, changed string) func(*clinic) error {
	return func(c *clinic) error { c.InstallPolicy(strings.Replace(testbed.Policy, old, changed, 1)); return nil }
}

func do(breakIt func(*clinic)) func(*clinic) error {
	return func(c *clinic) error { breakIt(c); return nil }
}

func restartWith(breakIt func(*clinic)) func(*clinic) error {
	return func(c *clinic) error { breakIt(c); c.restart(); return nil }
}

// Each fault must bring exactly one complaint, which begins with the first
// of says and holds the others.
var faults = map[string]struct {
	breakIt func(*clinic) error
	says    []string
}{
	"loose store":          {func(c *clinic) error { return os.Chmod(c.DataDir+"/tessie-authority", 0o755) }, []string{"fail stores", "mode is 0755"}},
	"log removed":          {func(c *clinic) error { return os.Remove(c.DataDir + "/authority/events-000000000001.jsonl") }, []string{"fail event log", "moved or replaced", "log verify"}},
	"agent socket removed": {func(c *clinic) error { return os.Remove(c.AgentSocket()) }, []string{"fail sockets", "agent/authority.sock"}},
	"server down":          {do(func(c *clinic) { c.authority.Kill() }), []string{"fail sockets", "authority serve"}},
	"long socket path":     {do(func(c *clinic) { c.authority.Stop(); c.RunDir += strings.Repeat("x", 100) }), []string{"fail sockets", "the limit is"}},
	"bridge down":          {do(func(c *clinic) { c.bridge.Kill(); c.awaitBridges(0) }), []string{"fail bridge", "ipc-bridge serve"}},
	"bridge elsewhere": {func(c *clinic) error {
		c.bridge.Kill()
		c.awaitBridges(0)
		c.IPCDir = filepath.Join(c.Root, "elsewhere")
		err := os.Mkdir(c.IPCDir, 0o700)
		c.Bridge()
		c.awaitBridges(1)
		return err
	}, []string{"fail bridge", "elsewhere", "AUTHORITY_IPC_DIR"}},
	"bridge degraded": {func(c *clinic) error {
		c.bridge.Kill()
		c.awaitBridges(0)
		stream, err := c.Agent.AttachBridge(c.t.Context())
		expect.OK(c.t, err, stream.Send(&pb.AttachBridgeRequest{IpcDir: c.IPCDir, Problems: []string{"no file events"}}))
		c.awaitBridges(1)
		return nil
	}, []string{"fail bridge", "degraded: no file events"}},
	"reply directory gone": {func(c *clinic) error { return os.Remove(c.IPCDir + "/read/input-maintenance") }, []string{"fail groups", "input-maintenance"}},
	"paused":               {do(func(c *clinic) { c.Run("pause") }), []string{"warn pause", "authority resume"}},
	"allowlist":            {func(c *clinic) error { return os.WriteFile(c.MountAllowlist, []byte("{,}"), 0o600) }, []string{"fail mount allowlist", "line 1"}},

	"no policy":       {func(c *clinic) error { return os.Remove(c.DataDir + "/tessie-authority/policy.json") }, []string{"fail policy", "policy install"}},
	"misspelt key":    {editPolicy("read_chats", "reed_chats"), []string{"fail policy", `line 2`, `unknown key "reed_chats"`}},
	"chat of nobody":  {editPolicy("read@", "reed@"), []string{"fail policy", "no group has these chats: reed@chat.test"}},
	"untrusted chat":  {do(func(c *clinic) { c.Run("group", "set", "read", "--tier", "untrusted") }), []string{"warn policy", "nothing: read"}},
	"car not ours":    {editPolicy(simulator.OwnedVIN, simulator.SharedVIN), []string{"fail vehicles", simulator.SharedVIN, `"shared": true`}},
	"no gateway":      {restartWith(func(c *clinic) { c.OneCLI.URL = "" }), []string{"fail gateway settings", "ONECLI_URL"}},
	"closed API port": {restartWith(func(c *clinic) { c.OneCLI.URL = "http://" + closedPort(c.t) }), []string{"fail gateway api", "connection refused", "ONECLI_URL"}},
	"proxy as API":    {restartWith(func(c *clinic) { c.OneCLI.URL = "http://" + c.sim.ProxyAddr() }), []string{"fail gateway api", "proxy"}},
	"wrong key":       {restartWith(func(c *clinic) { c.OneCLI.APIKey = "oc_wrong" }), []string{"fail gateway key"}},
	"wrong agent":     {restartWith(func(c *clinic) { c.OneCLI.Agent = "other" }), []string{"fail gateway agent", "ONECLI_AGENT"}},
	"closed proxy":    {restartWith(func(c *clinic) { c.OneCLI.ProxyAddr = closedPort(c.t) }), []string{"fail gateway proxy", "ONECLI_PROXY_ADDR"}},
	"no route":        {do(func(c *clinic) { c.sim.InterceptLookup(always(&simulator.Fault{Body: `{"env":{}}`})) }), []string{"fail gateway route"}},
	"no tunnel":       {do(func(c *clinic) { c.sim.InterceptConnect(always(&simulator.Fault{Status: 502})) }), []string{"fail gateway connect"}},
	"no TLS": {do(func(c *clinic) {
		c.sim.InterceptConnect(always(&simulator.Fault{Drop: true, Raw: "HTTP/1.1 200 OK\r\n\r\n"}))
	}), []string{"fail gateway tls"}},
	"blocked":   {do(func(c *clinic) { c.sim.Intercept(always(simulator.GatewayAnswer(403, "blocked_by_policy"))) }), []string{"fail gateway rule"}},
	"no grant":  {do(func(c *clinic) { c.sim.SetNoGrant(true) }), []string{"fail gateway credential"}},
	"no Tessie": {do(func(c *clinic) { c.sim.Intercept(always(simulator.ResolutionFailed(false))) }), []string{"fail gateway upstream"}},
	"bad token": {do(func(c *clinic) { c.sim.Intercept(always(&simulator.Fault{Status: 401})) }), []string{"fail gateway:", "status 401", "new Tessie token"}},
	"keyless":   {do(func(c *clinic) { c.sim.SetKeyless(true) }), []string{"fail gateway bypass", "go round"}},
	"uncertain": {do(func(c *clinic) {
		c.sim.Intercept(func(r simulator.Request) *simulator.Fault {
			return map[string]*simulator.Fault{"POST": {Drop: true}}[r.Method]
		})
		c.Ask("owner", ipc.Vehicle{Method: "POST", Path: "/" + simulator.OwnedVIN + "/command/lock", Confirmation: new("Red:lock")})
		expect.Says(c.t, c.Run("status"), "1 UNCERTAIN")
	}), []string{"fail journal", "journal resolve"}},

	"no bubblewrap": {func(c *clinic) error {
		c.authority.Stop()
		serve := c.Command("authority", "serve")
		serve.Env = append(serve.Env, "PATH=/nowhere")
		c.Start(serve)
		c.awaitBridges(1)
		return nil
	}, []string{"fail sandbox", "bubblewrap"}},
	"broken registry": {func(c *clinic) error { return os.WriteFile(c.notes.Registry, []byte("{"), 0o600) }, []string{"fail registry", "ends before"}},
	"dropped entry":   {func(c *clinic) error { c.notes.Entry.SHA256 = "x"; return c.notes.WriteRegistry() }, []string{"fail harness notes", "sha256"}},
	"changed harness": {func(c *clinic) error { return os.WriteFile(c.notes.Script, []byte("exit"), 0o600) }, []string{"fail harness notes", "notes.sh"}},
	"no runner": {func(c *clinic) error {
		_, err := c.Agent.ScheduleTask(c.t.Context(), &pb.ScheduleTaskRequest{
			Group: "owner", RequestId: "r", Prompt: "p", ScheduleType: "once", ScheduleValue: "2020-01-01T00:00:00Z",
		})
		return err
	}, []string{"fail tasks", "due: 1", "tasks dispatch"}},
}

func TestEachFaultGetsItsOwnDiagnosis(t *testing.T) {
	for name, fault := range faults {
		t.Run(name, func(t *testing.T) {
			c := newClinic(t)
			expect.OK(t, fault.breakIt(c))
			lines := c.complaints()
			if len(lines) != 1 || !strings.HasPrefix(lines[0], fault.says[0]) {
				t.Fatalf("want only %q, got %q", fault.says[0], lines)
			}
			expect.Says(t, lines[0], fault.says...)
		})
	}
}

func TestTheRestIsExaminedWhileTheServerIsDown(t *testing.T) {
	c := newClinic(t)
	c.authority.Stop()
	c.sim.SetNoGrant(true)
	expect.Says(t, c.complaints()[1], "fail gateway credential")
	expect.OK(t, os.Chmod(c.DataDir+"/authority", 0o755))
	expect.Says(t, c.complaints()[1], "fail stores", "mode is 0755")
	c.DataDir = filepath.Join(c.Root, "mistyped")
	expect.Says(t, c.complaints()[1], "authority init")
	_, err := os.Stat(c.DataDir)
	expect.Equal(t, errors.Is(err, os.ErrNotExist), true)
}
