package harness_test

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/testbed"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

// paint is a program with no wheel, and with help like that of a click tool.
const paint = `#!/bin/sh
case $* in
--help) printf 'Options:\n  --json          As JSON\n  --project TEXT  The file\n\nCommands:\n'
	printf '  brush  Brushes\n  layer  Layers\n  repl   Interactive\n  wipe   Destroy all\n' ;;
'layer --help') printf 'Commands:\n  list  List layers\n  new   Make a layer\n' ;;
'brush --help') echo Commands:; seq -f '  b%g  A brush' 33 ;;
'layer list --help' | 'layer new --help' | 'wipe --help' | 'brush b'*' --help') printf 'Usage: %s %s %s \033[2J\n' $0 $1 $2 ;;
*--help) exit 2 ;;
*) echo "did $*" ;;
esac
`

func (r *hostRig) program(path, script string) string {
	path = filepath.Join(r.Root, path)
	expect.OK(r.t, os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(script), 0o700))
	return path
}

// runs makes a call that a rule must allow.
func (r *hostRig) runs(name, subcommand string, args ...string) string {
	r.t.Helper()
	response, err := r.Agent.RunHarness(r.t.Context(), &pb.RunHarnessRequest{
		Group: "family", RequestId: ipc.NewID(), Name: name, Subcommand: subcommand, Args: args,
	})
	expect.OK(r.t, err)
	return response.GetStdout() + response.GetStderr()
}

func (r *hostRig) describe(name string) (text string) {
	response, err := r.Agent.ListHarnesses(r.t.Context(), &pb.ListHarnessesRequest{Group: "family", Describe: name})
	expect.OK(r.t, err)
	for _, harness := range response.GetHarnesses() {
		for _, usage := range harness.GetUsage() {
			text += fmt.Sprintf("%s|%s|%s\n", usage.GetName(), usage.GetSummary(), usage.GetText())
		}
	}
	return text
}

func TestAddOffersChecksAndDescribesSubcommands(t *testing.T) {
	r := newHostRig(t)
	add := []string{"harness", "add", "--command", r.program("bin/paint", paint)}
	expect.Says(t, r.fails(add...), "layer new", "Make a layer", "brush b33", "--all")
	expect.Says(t, r.fails(append(add, "--subcommand", "layer nwe")...), `no subcommand "layer nwe"; layer has list, new`)
	expect.Says(t, r.fails(append(add, "--subcommand", "lyer new")...), `no subcommand "lyer"; the program has brush, layer, wipe`)
	expect.Says(t, r.Run(append(add, "--subcommand", "layer", "--global-flag=--project=")...),
		"Added paint", "paint runs layer list, layer new.", "global flags --json.")
	expect.Equal(t, r.describe("paint"), `--project=|The file|
layer list|List layers|Usage: paint layer list \x1b[2J
layer new|Make a layer|Usage: paint layer new \x1b[2J
`)
	r.Run("harness", "set", "paint", "--drop-subcommand", "layer list", "--drop-global-flag=--project=")
	expect.Equal(t, r.describe("paint"), `layer new|Make a layer|Usage: paint layer new \x1b[2J`+"\n")
	expect.Equal(t, r.describe("notes"), "--json||\n--book=||\nadd||\nshow||\necho||\nwait||\nfail||\n")
}

func TestAddAsksOnATerminal(t *testing.T) {
	r := newHostRig(t)
	cmd := r.Command("authority", "harness", "add", "--command", r.program("bin/paint", paint))
	term := testbed.InTerminal(t, cmd, nil)
	term.Until("or all: ")
	term.Press("36, 34-35\n")
	term.Until("paint runs wipe, layer list, layer new.")
	expect.Equal(t, term.Exit(), 0)
}

func TestHelpIsReadWithNoNetwork(t *testing.T) {
	r := newHostRig(t)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	expect.OK(t, err)
	defer listener.Close()
	tool := r.program("bin/tool", "#!/bin/sh\necho $1 sees $(grep -c . /proc/net/tcp) line")
	r.Run("harness", "add", "--command", tool, "--subcommand", "go", "--network")
	expect.Equal(t, r.describe("tool"), "go||go sees 1 line\n")
}

func TestALongHarnessIsEditedAndRenewedAsOne(t *testing.T) {
	r := newHostRig(t)
	command := r.program("bin/paint", paint)
	expect.Says(t, r.Run("harness", "add", "--command", command, "--all", "--global-flag=--json"), "paint-2 runs brush b9, layer list")
	expect.Says(t, r.Run("harness", "allow", "paint", "notes", "--group", "family", "--for", "1d"), "32 subcommands of paint", "4 subcommands of paint-2")
	expect.Equal(t, r.runs("paint-2", "layer new"), "did layer new\n")

	expect.Says(t, r.Try("harness", "set", "paint").Stderr, "name a field to change")
	edited := r.Run("harness", "set", "paint", "--timeout", "9", "--drop-subcommand", "brush b1")
	expect.Says(t, edited, "- timeout 60", "+ timeout 9", `- subcommands "brush b1"`, "has lapsed: allow paint-2 layer new by family", "harness renew paint")
	expect.Equal(t, strings.Count(edited, "has lapsed"), 36)
	expect.Says(t, r.Run("harness", "renew", "paint"), "allow paint brush b9 by family, until", "Revoked rule 1: allow paint brush b1 ")
	expect.Equal(t, strings.Count(r.Run("rules", "list"), "in force, until"), 35+5)
	expect.Equal(t, r.runs("paint", "brush b9"), "did brush b9\n")
	expect.Says(t, r.Run("harness", "list", "--json"), `"--json"`)

	r.program("bin/paint", paint+"# upgraded\n")
	expect.Says(t, r.fails("harness", "verify", "paint"), "has changed since it was pinned")
	expect.Says(t, r.fails("harness", "renew", "paint"), "authority harness set paint --repin")
	expect.Says(t, r.Run("harness", "set", "paint", "--repin"), "harness renew paint")
	r.authority.Stop()
	r.Run("harness", "renew", "paint")
	expect.Says(t, r.Run("harness", "add", "--command", command, "--subcommand", "wipe", "--replace"), `- global_flags "--json"`, "has lapsed")

	homes := filepath.Join(r.DataDir, "authority", "homes", "*")
	before, _ := filepath.Glob(homes)
	r.Run("harness", "remove", "paint")
	after, _ := filepath.Glob(homes)
	expect.Equal(t, []int{len(before), len(after)}, []int{1, 0})
	if left := r.Run("rules", "list") + r.Run("harness", "list"); strings.Contains(left, "paint") || strings.Count(left, "notes") < 6 {
		t.Errorf("after the removal: %s", left)
	}
	expect.Says(t, r.fails("harness", "remove", "paint"), "no harness")
}

func TestWhatTheOwnersShellFindsIsFoundInTheSandbox(t *testing.T) {
	r := newHostRig(t)
	// An npm package, whose interpreter is known only to the owner's PATH.
	r.program("nvm/bin/runtime", "#!/bin/sh\n. \"$1\"")
	r.program("nvm/lib/node_modules/@us/draw/package.json", `{"name": "@us/draw", "version": "2.1.0"}`)
	part := r.program("nvm/lib/node_modules/@us/draw/part.js", "office; linked")
	script := r.program("nvm/lib/node_modules/@us/draw/cli.js", "#!/usr/bin/env runtime\n. "+part)
	r.program("suite/program/office", "#!/bin/sh\necho office")
	r.program("local/other", "")
	expect.OK(t, os.Symlink(r.program("suite/libexec/start", "#!/bin/sh\necho linked; ls "+r.Root+"/local"), r.Root+"/local/linked"))

	add := []string{"harness", "add", "--command", script, "--subcommand", "go", "--read-path", r.Root + "/suite"}
	expect.Says(t, r.fails(add...), "does not start in the sandbox", "runtime", "--read-path")
	cmd := r.Command("authority", add...)
	cmd.Env = append(cmd.Env, fmt.Sprintf("PATH=%[1]s/nvm/bin:%[1]s/suite/program:%[1]s/local:%s", r.Root, os.Getenv("PATH")))
	output, err := cmd.CombinedOutput()
	expect.OK(t, err)
	expect.Says(t, string(output), "Added draw: @us/draw 2.1.0", "digest of "+filepath.Dir(script))
	r.Run("harness", "allow", "draw", "--group", "family")
	expect.Equal(t, r.runs("draw", "go"), "office\nlinked\nlinked\n")

	expect.Says(t, r.Run("harness", "verify", "draw"), "matches its pinned files")
	expect.OK(t, os.WriteFile(part, nil, 0o600))
	expect.Says(t, r.fails("harness", "verify", "draw"), "has changed")
	expect.Says(t, r.Run("harness", "set", "draw", "--command", r.program("v2/draw", "#!/bin/sh")), `+ files "`+r.Root+`/v2/draw"`)
}
