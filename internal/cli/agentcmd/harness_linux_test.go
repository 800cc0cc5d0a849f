package agentcmd_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/testbed"
)

// paint has 34 subcommands that the owner lists, and wipe, which they do not.
const paint = `#!/bin/sh
case $* in
--help) printf 'Options:\n  --json  As JSON\n  --project TEXT  The file\n  --url TEXT  A server\nCommands:\n'
	printf '  brush  Brushes\n  layer  Layers\n  wipe  Destroy all\n' ;;
'layer --help') printf 'Commands:\n  list  List layers\n  new   Make a layer\n' ;;
'brush --help') echo Commands:; seq -f '  b%g  A brush' 32 ;;
*--help) echo "Usage: paint $1 $2 --size N" ;;
'layer new --project'*) exit 2 ;;
*) echo "did $1 $2 with ${#3}" ;;
esac
`

func TestAnAgentLearnsAHarnessAndMendsItsMistakes(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	program := filepath.Join(r.Root, "paint")
	expect.OK(t, os.WriteFile(program, []byte(paint), 0o700))
	r.Run("harness", "add", "--command", program, "--subcommand", "brush", "--subcommand", "layer",
		"--global-flag=--json", "--global-flag=--project=")

	overview := r.expect(success, "Make a layer", "family", "harness describe paint")
	expect.Says(t, overview, "paint brush b1 ", "paint-2 layer new ", "--global-flag=--project=", "The file")
	if strings.Contains(overview, "wipe") || strings.Contains(overview, "--url") {
		t.Errorf("it discloses what is not listed: %s", overview)
	}
	r.expect(success, "run paint-2 layer new -- ARG...\nUsage: paint layer new --size N", "family", "harness describe paint layer new")
	r.expect(success, "Usage: paint brush b1 --size", "family", "harness describe paint-2 brush")
	r.expect(success, "--read-help", "family", "harness describe notes add")

	for line, advice := range map[string]string{
		"describe pant":                                 `no harness "pant". The owner lists notes, paint, paint-2.`,
		"describe paint wipe":                           `paint lists no subcommand "wipe". It lists brush b1,`,
		"run pant layer new":                            `no harness "pant". The owner lists notes, paint, paint-2.`,
		"run paint-2 layer nwe":                         `Under layer it lists layer list, layer new.`,
		"run paint layer new":                           `"layer new" is in paint-2`,
		"run paint-2 layer new top":                     `"top" belongs among the arguments, which on the command line follow --`,
		"run paint-2 layer new --global-flag=--project": "as one: --project=VALUE",
		"run paint-2 layer new --global-flag=--size=3":  "which lists --json, --project=. A subcommand's own flags go among",
	} {
		r.expect(denied, advice, "family", "harness "+line)
	}
	r.expect(denied, "has no flags in it", "family", "harness run paint-2", "layer new --json")
	r.expect(usage, "arguments after --", "family", "harness run paint-2 layer new --size 3")
	r.expect(failure, "(too_large): an argument has 4001 characters, and the limit is 4000",
		"family", "harness run paint-2 layer new --", strings.Repeat("é", 4001))
	r.expect(failure, "33 arguments, and the limit is 32", "family", "harness run paint-2 layer new --"+strings.Repeat(" a", 33))

	r.Run("harness", "allow", "paint", "--group", "family")
	r.expect(success, "did layer new with 4000", "family", "harness run paint-2 layer new --", strings.Repeat("a", 4000))
	r.expect(failure, "--project was among the arguments", "family", "harness run paint-2 layer new -- --project a")

	r.Run("group", "set", "family", "--tier", "untrusted")
	for _, line := range []string{"describe paint", "run pant go"} {
		agent := r.Command("ipc-bridge", strings.Fields("agent --dir "+filepath.Join(r.IPCDir, "family")+" harness "+line)...)
		if got := testbed.Finish(t, agent); got.Code != denied || strings.Contains(got.Stdout+got.Stderr, "paint") {
			t.Errorf("an untrusted group: %+v", got)
		}
	}
}

func TestPipedInputIsRefused(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.Run("harness", "allow", "notes", "--group", "family")
	const run = "ipc-bridge agent harness run notes add -- x"
	for script, code := range map[string]int{
		"echo text | " + run: usage, run + " </etc/passwd": usage, "true | " + run: success, "sleep 0.5 | " + run: success,
	} {
		got := testbed.Finish(t, r.Command("authority", "exec", "family", "--", "sh", "-c", script))
		if got.Code != code || strings.Contains(got.Stderr, "no standard input") != (code == usage) {
			t.Errorf("%s: %+v", script, got)
		}
	}
	r.expect(success, "x\nx\n", "family", "harness run notes show")
}

func TestATaskThatIsTooLongIsToldTheLimit(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	for _, line := range []string{"tasks update a --prompt", "tasks schedule --interval 60000 --prompt"} {
		r.expect(failure, "the prompt is 65537 bytes and the script 0; the limit for each is 65536", "family", line, strings.Repeat("a", 65537))
	}
}
