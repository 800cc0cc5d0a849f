package usage

import (
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/power/harness/registry"
)

// Any help gives distinct subcommands that it names and an entry can list, and flags of visible, bounded text.
func FuzzHelp(f *testing.F) {
	f.Add("Options:\n  -p, --project TEXT  The \x1b[2Jfile\n\nCommands:\n  add   Add,\n     more\n  tool show  All")
	f.Add("usage: tool [-h] {add,show} ...\n\n    add       Add one\n")
	f.Add("╭─ Commands ─╮\n│ add    Add │\n╰──╯\nAvailable Commands:\n    a, b,\n    c|d [x]\r\n")
	flagName := regexp.MustCompile(`^--[\w-]+=?$`)
	f.Fuzz(func(t *testing.T, help string) {
		names := Names(commandsIn(help, "tool"))
		for i, name := range names {
			expect.Says(t, boxLines.Replace(help), name)
			expect.Equal(t, registry.IsSubcommand(name) && name != "repl" && slices.Index(names, name) == i, true)
		}
		for _, flag := range flagsIn(help) {
			isText := utf8.ValidString(flag.Summary) && !strings.ContainsFunc(flag.Summary, unicode.IsControl)
			if !flagName.MatchString(flag.Name) || !isText || len(flag.Summary) > maxSummary {
				t.Fatalf("accepted %+v", flag)
			}
		}
	})
}
