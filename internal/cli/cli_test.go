package cli_test

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
	"github.com/spf13/cobra"

	"github.com/host-authority/host-authority/internal/cli/agentcmd"
	"github.com/host-authority/host-authority/internal/cli/bridgecmd"
	"github.com/host-authority/host-authority/internal/cli/owner"
	"github.com/host-authority/host-authority/internal/dev/demo"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/dev/testbed"
)

func TestMain(m *testing.M) { testbed.Main(m) }

// Each script has a host of its own, with a simulated car and the sample
// harness at hand, and every power off.
func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir: "testdata", RequireExplicitExec: true,
		Setup: func(env *testscript.Env) error {
			h := testbed.New(t)
			h.Simulator()
			notes := h.WithHarness()
			h.HarnessRegistry = ""
			env.Vars = append(append(env.Vars, h.Environ()...),
				"NOW="+time.Now().Format(time.RFC3339),
				"ROOT="+h.Root, "VIN="+simulator.OwnedVIN, "WHEEL="+notes.Entry.Wheel, "HARNESS="+notes.Entry.Command)
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			// await PATTERN COMMAND… repeats the command until its output holds the text.
			"await": func(script *testscript.TestScript, _ bool, args []string) {
				expect.Eventually(t, strings.Join(args, " "), func() bool {
					return script.Exec(args[1], args[2:]...) == nil && strings.Contains(script.ReadFile("stdout"), args[0])
				})
			},
			// expand FILE puts the environment's values in the file.
			"expand": func(script *testscript.TestScript, _ bool, args []string) {
				script.Check(os.WriteFile(script.MkAbs(args[0]), []byte(os.Expand(script.ReadFile(args[0]), script.Getenv)), 0o600))
			},
		},
	})
}

func TestEveryCommandHasAnExampleOfItself(t *testing.T) {
	var visit func(*cobra.Command)
	visit = func(cmd *cobra.Command) {
		if cmd.Short == "" || !strings.Contains(cmd.Example, cmd.CommandPath()) {
			t.Errorf("%s: summary %q, example %q", cmd.CommandPath(), cmd.Short, cmd.Example)
		}
		for _, child := range cmd.Commands() {
			visit(child)
		}
	}
	for _, root := range []*cobra.Command{owner.Command(demo.Command()), bridgecmd.Command(), agentcmd.Command()} {
		visit(root)
	}
}
