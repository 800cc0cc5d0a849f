// Package demo shows the three powers with the real programs and a simulated
// car and phone, and checks that each step turns out as narrated.
package demo

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"al.essio.dev/pkg/shellescape"

	"github.com/host-authority/host-authority/internal/core/settings"
	"github.com/host-authority/host-authority/internal/dev/sample"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/wire/rpc"
)

var policy = fmt.Sprintf(`{
  "schema_version": 2,
  "vehicle_selection": "explicit",
  "owner_chats": ["demo:parents"],
  "control_chats": ["demo:family"],
  "read_chats": ["demo:babysitter"],
  "vehicles": [{"vin": %q, "alias": "Red", "shared": false}],
  "default_vehicle": "Red",
  "low_battery_percent": 20
}
`, simulator.OwnedVIN)

// Run narrates the demo to out. With keep it then goes on until ctx ends,
// and takes each line of in as a press on the phone.
func Run(ctx context.Context, in io.Reader, out io.Writer, keep bool) error {
	root, err := makeRoot()
	if err != nil {
		return err
	}
	defer os.RemoveAll(root)
	sim, err := simulator.Start()
	if err != nil {
		return err
	}
	defer sim.Close()
	ctx, stop := context.WithCancel(ctx)
	s := &session{ctx: ctx, out: out, root: root, sim: sim, bot: sim.Telegram()}
	s.google, s.garage = sim.ServeGoogle(), sim.OpenGarage()
	defer func() {
		stop()
		for _, service := range s.services {
			_ = service.Wait() // it was told to stop
		}
	}()

	s.setUp()
	s.car()
	s.harness()
	s.tasks()
	s.phone()
	s.summary()
	s.late()
	s.charging()
	s.say("\nThe record")
	s.run(s.owner("log", "verify")).expect(0, "The chain holds")
	s.say("\nEvery step turned out as told.")
	if keep {
		s.keep(in)
	}
	if s.err != nil {
		log, _ := os.ReadFile(filepath.Join(root, "authority.log"))
		return fmt.Errorf("the demo failed: %w\nthe authority said:\n%s", s.err, log)
	}
	return nil
}

// makeRoot makes the demo's directory in $TMPDIR, or in /tmp if its sockets' paths would be too long there.
func makeRoot() (string, error) {
	const prefix, longestSuffix = "authority-demo-", "4294967295"
	parent, err := filepath.Abs(os.TempDir())
	if err == nil {
		parent, err = filepath.EvalSymlinks(parent)
	}
	if err != nil {
		return "", fmt.Errorf("no place for the demo's files: %w; set TMPDIR", err)
	}
	longest := settings.Settings{RunDir: filepath.Join(parent, prefix+longestSuffix, "run")}
	if rpc.CheckPath(longest.AdminSocket()) != nil {
		parent = "/tmp"
	}
	return os.MkdirTemp(parent, prefix)
}

func (s *session) setUp() {
	self, err := os.Executable()
	s.check(err)
	self, err = filepath.EvalSymlinks(self)
	s.check(err)
	s.bin = filepath.Dir(self)
	if _, err := os.Stat(filepath.Join(s.bin, "ipc-bridge")); err != nil {
		s.check(fmt.Errorf("ipc-bridge must lie beside authority: %w", err))
	}
	notes, err := sample.Install(filepath.Join(s.root, "harness"))
	s.check(err)
	s.check(os.WriteFile(filepath.Join(s.root, "policy.json"), []byte(policy), 0o600))
	if s.err != nil {
		return
	}
	s.Settings = settings.Settings{
		DataDir: filepath.Join(s.root, "data"), IPCDir: filepath.Join(s.root, "data", "ipc"),
		RunDir: filepath.Join(s.root, "run"), MountAllowlist: filepath.Join(s.root, "mount-allowlist.json"),
		ApprovalTTL: 5 * time.Minute, TessieEnabled: true, OneCLI: s.sim.OneCLI(), TasksEnabled: true,
		HarnessRegistry: notes.Registry, Direct: s.sim.Direct(),
	}

	s.say("Starting the authority, the bridge and a simulated car in %s.", s.root)
	s.startAuthority()
	for _, g := range [][2]string{{"parents", "main"}, {"family", "trusted"}, {"babysitter", "trusted"}} {
		s.runQuietly(s.owner("group", "add", g[0], "--jid", "demo:"+g[0], "--tier", g[1])).expect(0)
	}
	s.runQuietly(s.owner("policy", "install", "policy.json")).expect(0)
	s.serve("bridge.log", filepath.Join(s.bin, "ipc-bridge"), "serve")
	s.say("Three chats have agents. The parents own the car, the family may control it, " +
		"and the babysitter may only read.")

	probe := s.runQuietly(s.owner("exec", "parents", "--", "true"))
	s.contained = probe.code == 0
	if s.contained {
		s.say("Each agent runs in a container of its own, made by authority exec.")
	} else {
		s.say("No container can start here, so the agents run on the host:")
		probe.show()
	}
}

// keep leaves the services running with the car locked, which is where docs/tour.md begins.
func (s *session) keep(in io.Reader) {
	s.runQuietly(s.agent("family", "control", "lock")).expect(0, "lock confirmed")
	script := "export PATH=" + shellescape.Quote(s.bin) + ":\"$PATH\"\n"
	for _, pair := range s.Environ() {
		if !strings.HasSuffix(pair, "=") {
			script += "export " + shellescape.Quote(pair) + "\n"
		}
	}
	path := filepath.Join(s.root, "env")
	s.check(os.WriteFile(path, []byte(script), 0o600))
	agent := "authority exec family -- ipc-bridge agent"
	if !s.contained {
		agent = "ipc-bridge agent --dir \"$AUTHORITY_IPC_DIR/family\""
	}
	shown := s.bot.Messages()
	s.say(`
It is all still running, and the car is locked. To ask as an agent, run this in a second terminal.
The owner's commands work there too, and the tour in docs/tour.md goes on from there.

  . %s
  %s control unlock

This terminal is now the owner's phone. Press Ctrl-C here to stop it all and remove %s.`,
		shellescape.Quote(path), agent, s.root)
	s.actAsPhone(in, shown)
}
