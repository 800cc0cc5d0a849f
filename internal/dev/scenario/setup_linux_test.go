package scenario_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/dev/testbed"
)

// setupRig has an empty home, a token, and no setting but the way to the simulator.
type setupRig struct {
	t    *testing.T
	host *testbed.Host
	sim  *simulator.Simulator
	home string
	env  []string
}

func newSetupRig(t *testing.T) *setupRig {
	t.Parallel()
	h := testbed.New(t)
	r := &setupRig{t: t, host: h, sim: h.Simulator(), home: h.Root}
	r.env = []string{
		"HOME=" + h.Root, "PATH=" + os.Getenv("PATH"), "XDG_RUNTIME_DIR=" + h.Root,
		"HTTPS_PROXY=" + string(h.Direct.Proxy), "SSL_CERT_FILE=" + h.Direct.CertFile,
	}
	return r
}

func (r *setupRig) command(line string) *exec.Cmd {
	cmd := r.host.Command("authority", strings.Fields(line)...)
	cmd.Env = r.env
	return cmd
}

// run gives the token as standard input, and returns all that was printed.
func (r *setupRig) run(wantCode int, line string) string {
	r.t.Helper()
	cmd := r.command(line)
	cmd.Stdin = strings.NewReader(r.sim.TessieToken() + "\r\n")
	result := testbed.Finish(r.t, cmd)
	output := result.Stdout + result.Stderr
	if pids := regexp.MustCompile(`kill (\d+) (\d+)`).FindStringSubmatch(output); pids != nil {
		r.t.Cleanup(func() {
			for _, text := range pids[1:] {
				pid, _ := strconv.Atoi(text)
				_ = syscall.Kill(pid, syscall.SIGKILL)
			}
		})
	}
	if result.Code != wantCode || strings.Contains(output, r.sim.TessieToken()) {
		r.t.Fatalf("authority %s: exit %d, want %d and no token\n%s", line, result.Code, wantCode, output)
	}
	return output
}

const unattended = "setup --yes --token-stdin --no-service"

// decided is all that setup decides.
func (r *setupRig) decided() string {
	env, _ := os.ReadFile(filepath.Join(r.home, ".config/host-authority/env"))
	return string(env) + r.run(0, "policy show --json") + r.run(0, "rules list") + r.run(0, "group list") + r.run(0, "secret list --json")
}

func TestAnMCPClientReadsTheBatteryAfterSetupAlone(t *testing.T) {
	t.Parallel()
	t.Run("in a container", func(t *testing.T) { readBatteryAfterSetup(t, os.Getenv("PATH"), `"exec"`) })
	t.Run("without bubblewrap", func(t *testing.T) { readBatteryAfterSetup(t, t.TempDir(), `"--dir"`) })
}

func readBatteryAfterSetup(t *testing.T, path, wantArgument string) {
	r := newSetupRig(t)
	r.env = append(r.env, "PATH="+path, "XDG_STATE_HOME="+r.home+"/my state", "XDG_CONFIG_HOME="+r.home+"/config")
	output := r.run(0, "setup --yes --token-stdin")
	expect.Says(t, output, simulator.OwnedVIN, "ok    route", "ok    bridge", "ok    vehicles", wantArgument)

	var printed struct {
		Servers map[string]struct {
			Command string   `json:"command"`
			Args    []string `json:"args"`
		} `json:"mcpServers"`
	}
	expect.OK(t, json.Unmarshal([]byte(regexp.MustCompile(`\{"mcpServers.*`).FindString(output)), &printed))
	line := printed.Servers["host-authority"]
	server := exec.Command(line.Command, line.Args...)
	server.Env = []string{"PATH=" + path}
	session, err := mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(t.Context(), &mcp.CommandTransport{Command: server}, nil)
	expect.OK(t, err)
	defer session.Close()
	result, err := session.CallTool(t.Context(), &mcp.CallToolParams{Name: "read_battery"})
	expect.OK(t, err)
	expect.Says(t, result.Content[0].(*mcp.TextContent).Text, fmt.Sprintf(`"battery_level":%d`, r.sim.Car(simulator.OwnedVIN).Battery))

	expect.Says(t, r.run(0, "setup --yes"), "The authority is running.")
}

func TestSetupAgainChangesNothing(t *testing.T) {
	r := newSetupRig(t)
	expect.Says(t, r.run(0, unattended+" --group family --jid tg:1"), "authority serve & ")
	first := r.decided()
	expect.Says(t, first, "AUTHORITY_ROUTE=direct", "TESSIE_ENABLED=true", `"tg:1"`, `"default_vehicle": "Red"`, "ask", "unlock")
	expect.Equal(t, strings.Contains(first, simulator.SharedVIN), false)
	r.run(0, "setup --yes --no-service")
	expect.Equal(t, r.decided(), first)

	// Nor does it undo what the owner has decided since.
	r.run(0, "rules add allow --group family --control unlock")
	r.run(0, "rules revoke 1")
	r.run(0, "policy grant family read")
	since := r.decided()
	r.run(0, "setup --yes --no-service --group family")
	expect.Says(t, r.run(1, "setup --yes --no-service --group family --jid tg:2"), "belongs to the chat tg:1")
	r.sim.Intercept(simulator.Always(&simulator.Fault{Status: 401}))
	expect.Says(t, r.run(1, unattended), "the token was not stored", "401")
	expect.Equal(t, r.decided(), since)
}

func TestSetupKeepsAGateway(t *testing.T) {
	r := newSetupRig(t)
	gateway := r.sim.OneCLI()
	r.env = append(r.env, "ONECLI_URL="+gateway.URL, "ONECLI_AGENT="+gateway.Agent, "ONECLI_API_KEY="+string(gateway.APIKey))
	expect.Says(t, r.run(0, "setup --yes --no-service"), "ok    gateway")
	expect.Equal(t, strings.Contains(r.decided(), "AUTHORITY_ROUTE"), false)
}

func TestSetupAsksInATerminal(t *testing.T) {
	r := newSetupRig(t)
	expect.Says(t, r.run(1, "setup"), "--yes")
	term := testbed.InTerminal(t, r.command("setup --no-service"), nil)
	for _, step := range [][2]string{
		{"press Enter: ", r.sim.TessieToken()}, {"own the cars? [main] ", "me"}, {"? [y/N] ", "maybe"}, {"? [y/N] ", "Y"},
		{"names none? [Red] ", "Pink"}, {"names none? [Red] ", " red "},
	} {
		term.Until(step[0])
		term.Press(step[1] + "\n")
	}
	expect.Equal(t, term.Exit(), 0)
	expect.Says(t, term.Screen(), "claude mcp add", "authority telegram pair")
	expect.Equal(t, strings.Contains(term.Screen(), r.sim.TessieToken()), false)
	expect.Says(t, r.run(0, "policy show"), "local:me  owner", simulator.SharedVIN+"  yes     no", simulator.OwnedVIN+"  no      yes")
}

func TestRolesAreGivenWithoutWritingJSON(t *testing.T) {
	r := newSetupRig(t)
	r.env = append(r.env, "AUTHORITY_ROUTE=direct")
	r.run(0, "init")
	expect.Says(t, r.run(0, "secret list"), "No secret is set")
	r.run(0, "secret set tessie")
	red := regexp.MustCompile(simulator.OwnedVIN + ` +Red +owner +(.*)`)
	expect.Equal(t, red.FindStringSubmatch(r.run(0, "vehicles"))[1], "-")
	expect.Says(t, r.run(1, "policy show"), "no policy yet")
	expect.Says(t, r.run(1, "policy grant kids read"), "no group")
	r.run(0, "group add kids --jid tg:7 --tier trusted")
	expect.Says(t, r.run(1, "policy grant kids admin"), "read, control or owner")
	r.run(0, "policy grant kids owner")
	r.run(0, "policy grant kids read")
	expect.Says(t, r.run(0, "policy show"), "kids    tg:7  read")
	expect.Equal(t, red.FindStringSubmatch(r.run(0, "vehicles"))[1], "Red")

	r.run(0, "group remove kids")
	expect.Says(t, r.run(1, "policy revoke kids"), "no group")
	r.run(0, "policy revoke tg:7")
	expect.Equal(t, strings.Contains(r.run(0, "policy show"), "tg:7"), false)
}

func TestRevokingTheEnrolledChatEndsItsEnrollment(t *testing.T) {
	r := newSetupRig(t)
	r.run(0, unattended)
	enrolled := strings.Replace(r.run(0, "policy show --json"), `"schema_version": 2,`, `"schema_version": 3,
		"charge_automation": {"schema_version": 2, "enrollment_id": "0123456789abcdef0123456789abcdef",
		"owner_chat": "local:main", "default_vehicle": null, "daily_limit_percent": 80, "home_timezone": "UTC",
		"home_saved_locations": ["Home"], "event_vehicles": {}, "person_vehicles": {}, "evening_hour": 20,
		"cold_buffer_fraction": 0, "highway_buffer_fraction": 0, "reserve_percent": 10, "charge_rate_kw": null},`, 1)
	file := filepath.Join(r.home, "enrolled.json")
	expect.OK(t, os.WriteFile(file, []byte(enrolled), 0o600))
	for _, line := range []string{"policy revoke main", "policy grant main control"} {
		r.run(0, "policy install "+file)
		expect.Says(t, r.run(0, line), "enrollment (charge_automation) has ended")
		expect.Says(t, r.run(0, "policy show --json"), `"charge_automation": null`, `"owner_chats": []`)
	}
}

func TestVehiclesSaysWhyItCannotAskTessie(t *testing.T) {
	r := newSetupRig(t)
	r.run(0, "init")
	expect.Says(t, r.run(1, "vehicles"), "run authority setup, which needs no gateway")
	r.run(0, "secret set tessie")
	expect.Says(t, r.run(1, "vehicles"), "only the direct route uses it")
	expect.Equal(t, r.sim.Count(), 0)
	r.sim.RotateTessieToken()
	expect.Says(t, r.run(1, "vehicles --route direct"), "does not accept the token")
}

func TestAMisspeltSettingIsReported(t *testing.T) {
	r := newSetupRig(t)
	dir := filepath.Join(r.home, ".config/host-authority")
	expect.OK(t, os.MkdirAll(dir, 0o700), os.WriteFile(dir+"/env", []byte("TESSIE_ENABLE=true\nhttp_proxy=x\n"), 0o600))
	output := r.run(0, "init")
	expect.Says(t, output, "warning: TESSIE_ENABLE in "+dir+"/env is not a setting")
	expect.Equal(t, strings.Count(output, "warning"), 1)
}
