package owner

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"al.essio.dev/pkg/shellescape"
	"github.com/go-json-experiment/json"
	"google.golang.org/grpc/status"

	"github.com/host-authority/host-authority/internal/cli/install"
	"github.com/host-authority/host-authority/internal/confine/sandbox"
	"github.com/host-authority/host-authority/internal/core"
	"github.com/host-authority/host-authority/internal/core/secret"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

// attachTimeout is how long setup waits for the bridge before it lets doctor say what is wrong.
const attachTimeout = 15 * time.Second

func (s *setup) startServices() (err error) {
	if s.program, err = os.Executable(); err != nil {
		return err
	}
	s.say("\nTwo services do the work: ipc-bridge carries each agent's requests, and authority decides on them.")
	if s.noService {
		s.sayHowToStart()
		return nil
	}
	ctx := s.cmd.Context()
	systemd, unsuitable := install.FindSystemd(ctx, &s.Settings)
	isServing := core.IsServing(s.DataDir)
	if isServing && (systemd == nil || !systemd.IsActive(ctx)) {
		s.sayHowToStart()
		return nil
	}
	installer := &install.Installer{Confirm: s.confirm, Say: s.say}
	if s.program, err = installer.Programs(s.program); err != nil || s.err != nil {
		return err
	}
	switch {
	case unsuitable != nil:
		err = s.startInBackground(unsuitable)
	case isServing:
		err = installer.Units(ctx, systemd)
		changed := s.savedSettings || installer.Changed
		if err == nil && changed && s.confirm("Restart them, so that the changes apply?", true) {
			err = systemd.Restart(ctx)
		}
	default:
		err = s.startUnderSystemd(installer, systemd)
	}
	if err == nil && core.IsServing(s.DataDir) {
		s.awaitBridge()
	}
	return err
}

func (s *setup) startUnderSystemd(installer *install.Installer, systemd *install.Systemd) error {
	if err := installer.Units(s.cmd.Context(), systemd); err != nil || s.err != nil {
		return err
	}
	if err := systemd.Restart(s.cmd.Context()); err != nil {
		return err
	}
	s.say("Started both under systemd. To keep them running while you are logged out: loginctl enable-linger")
	return nil
}

func (s *setup) startInBackground(why error) error {
	s.say("They cannot start by themselves here, because %v. docs/install.md has other ways.", why)
	if !s.confirm("Run them in the background until this host restarts?", true) {
		s.sayHowToStart()
		return nil
	}
	stop, err := install.StartInBackground(s.cmd.Context(), s.program, &s.Settings)
	if err == nil {
		s.say("Started both. To stop them: %s\nAfter a restart, run authority setup again.", stop)
	}
	return err
}

func (s *setup) sayHowToStart() {
	switch {
	case !core.IsServing(s.DataDir):
		s.say("Start them with:\n\n  %s serve & %s serve &",
			shellescape.Quote(s.program), shellescape.Quote(install.BridgeBeside(s.program)))
	case s.savedSettings:
		s.say("The authority is running with the earlier settings. Restart it as you started it.")
	default:
		s.say("The authority is running.")
	}
}

func (s *setup) awaitBridge() {
	for deadline := time.Now().Add(attachTimeout); time.Now().Before(deadline); time.Sleep(10 * pollInterval) {
		response, err := s.admin.Status(s.cmd.Context(), &pb.StatusRequest{})
		if err != nil || len(response.GetBridges()) > 0 {
			return
		}
	}
}

// offerPhone lets setup go on if pairing fails, since the rest works without a phone.
func (s *setup) offerPhone() error {
	response, err := s.admin.GetTelegramPairing(s.cmd.Context(), &pb.GetTelegramPairingRequest{})
	if err != nil || response.GetPairing().GetInForce() {
		return err
	}
	s.say("\nA Telegram bot of your own can put each question on your phone, with buttons to answer it.")
	if core.IsServing(s.DataDir) && s.confirm("Pair a phone now?", false) {
		if err = s.pairPhone(); err == nil {
			return nil
		}
		s.say("No phone was paired: %s", status.Convert(err).Message())
	}
	s.say("To pair one later: authority secret set telegram, then authority telegram pair")
	return s.cmd.Context().Err()
}

func (s *setup) pairPhone() error {
	secrets := secret.In(s.stores.Authority)
	keep := !secrets.SetAt(secret.Telegram).IsZero() && s.confirm("A bot's token is stored. Keep it?", true)
	if !keep && s.err == nil {
		s.say("In Telegram, send /newbot to @BotFather, which answers with a token. Let no other program use that bot.")
		token, err := readSecret(s.cmd, secret.Telegram)
		if err != nil {
			return err
		}
		if err := secrets.Set(secret.Telegram, token); err != nil {
			return err
		}
	}
	if s.err != nil {
		return s.err
	}
	return pairByCode(s.cmd, nil, s.admin)
}

// finish runs doctor and prints the MCP lines. Its error is for a check that
// failed, other than for services that the owner has yet to start.
func (s *setup) finish() error {
	s.say("\nauthority doctor checks the whole way to the car:")
	findings := s.diagnose(s.cmd)
	if !core.IsServing(s.DataDir) {
		findings = slices.DeleteFunc(findings, func(f *pb.Finding) bool { return f.GetCheck() == "sockets" })
	}
	printFindings(s.cmd, findings)
	if err := s.printMCP(); err != nil {
		return err
	}
	if !slices.Contains(filepath.SplitList(os.Getenv("PATH")), filepath.Dir(s.program)) {
		s.say("\nTo run authority by its name, add %s to your PATH.", filepath.Dir(s.program))
	}
	if slices.ContainsFunc(findings, hasFailed) {
		return fmt.Errorf("a check failed; follow its fix above, then run %s doctor", s.program)
	}
	return nil
}

// printMCP names every path in full, since a client may pass its server no environment.
func (s *setup) printMCP() error {
	folder := s.group.GetFolder()
	argv := []string{s.program, "--data-dir", s.DataDir, "exec", folder, "--", "ipc-bridge", "agent", "mcp"}
	if sandbox.ProbeSystem(s.cmd.Context()) != nil {
		dir := filepath.Join(s.served().IPCDir, folder)
		argv = []string{install.BridgeBeside(s.program), "agent", "--dir", dir, "mcp"}
	}
	server, err := json.Marshal(struct {
		Command string   `json:"command"`
		Args    []string `json:"args"`
	}{argv[0], argv[1:]})
	if err != nil {
		return err
	}
	s.say("%s", strings.Join([]string{
		"\nMCP is how an assistant is given tools. For Claude Code, run:",
		"  claude mcp add host-authority -- " + shellescape.QuoteCommand(argv),
		"For another MCP client, put this in its settings:",
		`  {"mcpServers":{"host-authority":` + string(server) + `}}`,
		"An assistant that can also run commands as you can go round all this. Keep that kind in a container.",
	}, "\n\n"))
	return nil
}
