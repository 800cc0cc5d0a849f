package server_test

import (
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/dev/testbed"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

type finding struct {
	Check  string `json:"check"`
	Result string `json:"result"`
	Detail string `json:"detail"`
	Fix    string `json:"fix"`
}

func TestAHealthyHostPassesAndNothingIsDone(t *testing.T) {
	r := newRig(t)
	expect.Equal(t, r.complaints(), nil)
	expect.Says(t, r.Run("doctor"), "ok    gateway ", "ok    harness notes", "ok    vehicles")
	expect.Says(t, r.Run("status"), "running for", "Groups     3", "Bridge     attached", "Vehicles   on")
	for _, request := range r.sim.Requests() {
		expect.Equal(t, request.Method+" "+request.Path, "GET /vehicles")
	}
}

func closedPort(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	expect.OK(t, err, listener.Close())
	return listener.Addr().String()
}

func editPolicy(old, changed string) func(*rig) error {
	return func(r *rig) error { r.InstallPolicy(strings.Replace(testbed.Policy, old, changed, 1)); return nil }
}

func do(breakIt func(*rig)) func(*rig) error {
	return func(r *rig) error { breakIt(r); return nil }
}

func restartWith(breakIt func(*rig)) func(*rig) error {
	return func(r *rig) error { breakIt(r); r.restart(); return nil }
}

// Each fault must bring exactly one complaint, which begins with the first
// of says and holds the others.
var faults = map[string]struct {
	breakIt func(*rig) error
	says    []string
}{
	"loose store":          {func(r *rig) error { return os.Chmod(r.DataDir+"/tessie-authority", 0o755) }, []string{"fail stores", "mode is 0755"}},
	"log removed":          {func(r *rig) error { return os.Remove(r.DataDir + "/authority/events-000000000001.jsonl") }, []string{"fail event log", "moved or replaced", "log verify"}},
	"agent socket removed": {func(r *rig) error { return os.Remove(r.AgentSocket()) }, []string{"fail sockets", "agent/authority.sock"}},
	"server down":          {do(func(r *rig) { r.authority.Kill() }), []string{"fail sockets", "authority serve"}},
	"long socket path":     {do(func(r *rig) { r.authority.Stop(); r.RunDir += strings.Repeat("x", 100) }), []string{"fail sockets", "the limit is"}},
	"bridge down":          {do(func(r *rig) { r.bridge.Kill(); r.awaitBridges(0) }), []string{"fail bridge", "ipc-bridge serve"}},
	"bridge elsewhere": {func(r *rig) error {
		r.bridge.Kill()
		r.awaitBridges(0)
		r.IPCDir = filepath.Join(r.Root, "elsewhere")
		err := os.Mkdir(r.IPCDir, 0o700)
		r.Bridge()
		r.awaitBridges(1)
		return err
	}, []string{"fail bridge", "elsewhere", "AUTHORITY_IPC_DIR"}},
	"bridge degraded": {func(r *rig) error {
		r.bridge.Kill()
		r.awaitBridges(0)
		stream, err := r.Agent.AttachBridge(r.t.Context())
		expect.OK(r.t, err, stream.Send(&pb.AttachBridgeRequest{IpcDir: r.IPCDir, Problems: []string{"no file events"}}))
		r.awaitBridges(1)
		return nil
	}, []string{"fail bridge", "degraded: no file events"}},
	"reply directory gone": {func(r *rig) error { return os.Remove(r.IPCDir + "/read/input-maintenance") }, []string{"fail groups", "input-maintenance"}},
	"paused":               {do(func(r *rig) { r.Run("pause") }), []string{"warn pause", "authority resume"}},
	"allowlist":            {func(r *rig) error { return os.WriteFile(r.MountAllowlist, []byte("{,}"), 0o600) }, []string{"fail mount allowlist", "line 1"}},

	"no policy":       {func(r *rig) error { return os.Remove(r.DataDir + "/tessie-authority/policy.json") }, []string{"fail policy", "policy install"}},
	"misspelt key":    {editPolicy("read_chats", "reed_chats"), []string{"fail policy", `line 2`, `unknown key "reed_chats"`}},
	"chat of nobody":  {editPolicy("read@", "reed@"), []string{"fail policy", "no group has these chats: reed@chat.test"}},
	"untrusted chat":  {do(func(r *rig) { r.Run("group", "set", "read", "--tier", "untrusted") }), []string{"warn policy", "nothing: read"}},
	"car not ours":    {editPolicy(simulator.OwnedVIN, simulator.SharedVIN), []string{"fail vehicles", simulator.SharedVIN, `"shared": true`}},
	"no gateway":      {restartWith(func(r *rig) { r.OneCLI.URL = "" }), []string{"fail gateway settings", "ONECLI_URL"}},
	"closed API port": {restartWith(func(r *rig) { r.OneCLI.URL = "http://" + closedPort(r.t) }), []string{"fail gateway api", "connection refused", "ONECLI_URL"}},
	"proxy as API":    {restartWith(func(r *rig) { r.OneCLI.URL = "http://" + r.sim.ProxyAddr() }), []string{"fail gateway api", "proxy"}},
	"wrong key":       {restartWith(func(r *rig) { r.OneCLI.APIKey = "oc_wrong" }), []string{"fail gateway key"}},
	"wrong agent":     {restartWith(func(r *rig) { r.OneCLI.Agent = "other" }), []string{"fail gateway agent", "ONECLI_AGENT"}},
	"closed proxy":    {restartWith(func(r *rig) { r.OneCLI.ProxyAddr = closedPort(r.t) }), []string{"fail gateway proxy", "ONECLI_PROXY_ADDR"}},
	"no route":        {do(func(r *rig) { r.sim.InterceptLookup(simulator.Always(&simulator.Fault{Body: `{"env":{}}`})) }), []string{"fail gateway route"}},
	"no tunnel":       {do(func(r *rig) { r.sim.InterceptConnect(simulator.Always(&simulator.Fault{Status: 502})) }), []string{"fail gateway connect"}},
	"no TLS": {do(func(r *rig) {
		r.sim.InterceptConnect(simulator.Always(&simulator.Fault{Drop: true, Raw: "HTTP/1.1 200 OK\r\n\r\n"}))
	}), []string{"fail gateway tls"}},
	"blocked":   {do(func(r *rig) { r.sim.Intercept(simulator.Always(simulator.GatewayAnswer(403, "blocked_by_policy"))) }), []string{"fail gateway rule"}},
	"no grant":  {do(func(r *rig) { r.sim.SetNoGrant(true) }), []string{"fail gateway credential"}},
	"no Tessie": {do(func(r *rig) { r.sim.Intercept(simulator.Always(simulator.ResolutionFailed(false))) }), []string{"fail gateway upstream"}},
	"bad token": {do(func(r *rig) { r.sim.Intercept(simulator.Always(&simulator.Fault{Status: 401})) }), []string{"fail gateway:", "status 401", "new Tessie token"}},
	"keyless":   {do(func(r *rig) { r.sim.SetKeyless(true) }), []string{"fail gateway bypass", "go round"}},
	"uncertain": {do(func(r *rig) {
		r.sim.Intercept(func(request simulator.Request) *simulator.Fault {
			return map[string]*simulator.Fault{"POST": {Drop: true}}[request.Method]
		})
		r.Ask("owner", ipc.Vehicle{Method: "POST", Path: "/" + simulator.OwnedVIN + "/command/lock", Confirmation: new("Red:lock")})
		expect.Says(r.t, r.Run("status"), "1 UNCERTAIN")
	}), []string{"fail journal", "journal resolve"}},

	"no bubblewrap": {func(r *rig) error {
		r.authority.Stop()
		serve := r.Command("authority", "serve")
		serve.Env = append(serve.Env, "PATH=/nowhere")
		r.Start(serve)
		r.awaitBridges(1)
		return nil
	}, []string{"fail sandbox", "bubblewrap"}},
	"broken registry": {func(r *rig) error { return os.WriteFile(r.notes.Registry, []byte("{"), 0o600) }, []string{"fail registry", "ends before"}},
	"dropped entry":   {func(r *rig) error { r.notes.Entry.SHA256 = "x"; return r.notes.WriteRegistry() }, []string{"fail harness notes", "sha256"}},
	"changed harness": {func(r *rig) error { return os.WriteFile(r.notes.Script, []byte("exit"), 0o600) }, []string{"fail harness notes", "notes.sh"}},
	"no runner": {func(r *rig) error {
		_, err := r.Agent.ScheduleTask(r.t.Context(), &pb.ScheduleTaskRequest{
			Group: "owner", RequestId: "r", Prompt: "p", ScheduleType: "once", ScheduleValue: "2020-01-01T00:00:00Z",
		})
		return err
	}, []string{"fail tasks", "due: 1", "tasks dispatch"}},
}

func TestEachFaultGetsItsOwnDiagnosis(t *testing.T) {
	for name, fault := range faults {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			expect.OK(t, fault.breakIt(r))
			lines := r.complaints()
			if len(lines) != 1 || !strings.HasPrefix(lines[0], fault.says[0]) {
				t.Fatalf("want only %q, got %q", fault.says[0], lines)
			}
			expect.Says(t, lines[0], fault.says...)
		})
	}
}

func TestTheRestIsExaminedWhileTheServerIsDown(t *testing.T) {
	r := newRig(t)
	r.authority.Stop()
	r.sim.SetNoGrant(true)
	expect.Says(t, r.complaints()[1], "fail gateway credential")
	expect.OK(t, os.Chmod(r.DataDir+"/authority", 0o755))
	expect.Says(t, r.complaints()[1], "fail stores", "mode is 0755")
	r.DataDir = filepath.Join(r.Root, "mistyped")
	expect.Says(t, r.complaints()[1], "authority init")
	_, err := os.Stat(r.DataDir)
	expect.Equal(t, errors.Is(err, os.ErrNotExist), true)
}
