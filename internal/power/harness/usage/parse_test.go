package usage

import (
	"strings"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/power/harness/registry"
)

func TestLayoutsOfHelp(t *testing.T) {
	for layout, help := range map[string]string{
		"click": `Usage: tool [OPTIONS] COMMAND [ARGS]...

  Tool commands.

Options:
  --json              As JSON
  -p, --project TEXT  The file
  --help              Show this message and exit.

Commands:
  add   Add one,
        which wraps
  repl  Interactive
  show  Show all`,
		"typer": `╭─ Options ──────────────╮
│ --json          As JSON │
│ --project TEXT  The file │
╰────────────────────────╯
╭─ Commands ─────────────╮
│ add    Add one,        │
│ show   Show all        │
╰────────────────────────╯
 Made by us`,
		"argparse": `usage: tool [-h] [--json] [--project PROJECT]
            {add,show} ...

positional arguments:
  {add,show}
    add       Add one,
    show      Show all

options:
  -h, --help  show this help message and exit
  --json      As JSON
  -p PROJECT, --project PROJECT  The file`,
		"cobra": "Available Commands:\r\n  add  Add one,\r\n  help Help\r\n\r\nOther Commands:\r\n  show Show all\r\n\r\n" +
			"Flags:\r\n      --json   As JSON\r\n  -p, --project string   The file\r\n",
		"commander": `Options:
  --json                As JSON
  -p, --project <file>  The file

Commands:
  add|a [options] <text>  Add one,
  show, s                 Show all`,
		"yargs": `Commands:
  tool add <text>  Add one,
  tool show        Show all

Options:
  --json            As JSON
  --project=<file>  The file`,
	} {
		t.Run(layout, func(t *testing.T) {
			expect.Equal(t, commandsIn(help, "tool"), []Topic{{Name: "add", Summary: "Add one,"}, {Name: "show", Summary: "Show all"}})
			expect.Equal(t, flagsIn(help), []Topic{{Name: "--json", Summary: "As JSON"}, {Name: "--project=", Summary: "The file"}})
		})
	}
	expect.Equal(t, Names(commandsIn("All commands:\n\n    add, show,\n    undo\n", "tool")), []string{"add", "show", "undo"})
}

func TestAnyHelpGivesListableNamesAndBoundedText(t *testing.T) {
	pieces := []string{"Commands:\n", "\n", "  ", " ", "add", "{a,*} ...", ",", "|", "--x", "\x1b[2J", "\xff", "│", strings.Repeat("é", 3000)}
	expect.Property(t, func(t *rapid.T) {
		help := strings.Join(rapid.SliceOf(rapid.SampledFrom(pieces)).Draw(t, "help"), "")
		for _, command := range commandsIn(help, "tool") {
			if !registry.IsSubcommand(command.Name) {
				t.Fatalf("it offers %q", command.Name)
			}
		}
		kept := About([]string{"a"}, []Topic{{Name: "a", Summary: help, Text: help}})[0]
		if all := kept.Summary + kept.Text; len(all) > maxSummary+maxText || !utf8.ValidString(all) || strings.Contains(all, "\x1b") {
			t.Fatalf("it keeps %q", all)
		}
	})
}
