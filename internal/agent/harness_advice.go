package agent

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// The host's refusals have fixed messages. The advice here is worked out from
// the group's own list of harnesses, so it can disclose nothing else.

// explainDenial replaces a denial by the mistake that caused it, if there was one.
func (c Client) explainDenial(ctx context.Context, run harnessRun, err error) error {
	if refused, ok := errors.AsType[*callError](err); !ok || refused.Code != string(refusal.Denied) {
		return err
	}
	list, listErr := c.listHarnesses(ctx, struct{}{})
	if listErr != nil {
		return err
	}
	if mistake := mistakeIn(run, list.Harnesses); mistake != "" {
		return denied.errorf(refusal.Denied, "%s Nothing ran.", mistake)
	}
	return err
}

func mistakeIn(run harnessRun, listed []ipc.Harness) string {
	index := slices.IndexFunc(listed, func(h ipc.Harness) bool { return h.Name == run.Name })
	if index < 0 {
		return unknownHarness(run.Name, listed)
	}
	harness := listed[index]
	if !slices.Contains(harness.Subcommands, run.Subcommand) {
		return unknownSubcommand(harness, run.Subcommand, entriesOf(run.Name, listed))
	}
	for _, flag := range run.GlobalFlags {
		switch name, _, _ := strings.Cut(flag, "="); {
		case isGlobalFlag(harness, flag):
		case slices.Contains(harness.GlobalFlags, name+"="):
			return fmt.Sprintf("Give the global flag and its value as one: %s=VALUE.", name)
		default:
			return fmt.Sprintf("%.64q is not a global flag of %s, which lists %s. "+
				"A subcommand's own flags go among its arguments.", flag, harness.Name, oneOf(harness.GlobalFlags))
		}
	}
	return ""
}

func unknownHarness(name string, listed []ipc.Harness) string {
	var names []string
	for _, harness := range listed {
		names = append(names, harness.Name)
	}
	return fmt.Sprintf("There is no harness %.64q. The owner lists %s.", name, oneOf(names))
}

// unknownSubcommand says what was meant. entries is all that make up the harness.
func unknownSubcommand(harness ipc.Harness, subcommand string, entries []ipc.Harness) string {
	var all, inGroup []string
	words := strings.Fields(subcommand)
	if slices.ContainsFunc(words, func(word string) bool { return strings.HasPrefix(word, "-") }) {
		return "A subcommand has no flags in it. " +
			"Its own go among the arguments, and the harness's among the global flags."
	}
	for _, entry := range entries {
		for _, known := range entry.Subcommands {
			shown := known
			if entry.Name != harness.Name {
				shown += " (in " + entry.Name + ")"
			}
			switch {
			case known == subcommand:
				return fmt.Sprintf("The subcommand %q is in %s; give that as the harness's name.", known, entry.Name)
			case strings.HasPrefix(subcommand, known+" "):
				return fmt.Sprintf("The subcommand is %s, and %.64q belongs among the arguments, "+
					"which on the command line follow --.", shown, subcommand[len(known)+1:])
			case len(words) > 0 && strings.HasPrefix(known, words[0]+" "):
				inGroup = append(inGroup, shown)
			}
			all = append(all, shown)
		}
	}
	if len(inGroup) > 0 {
		return fmt.Sprintf("%s lists no subcommand %.64q. Under %s it lists %s.",
			harness.Name, subcommand, words[0], oneOf(inGroup))
	}
	return fmt.Sprintf("%s lists no subcommand %.64q. It lists %s.", harness.Name, subcommand, oneOf(all))
}

// misplacedFlag ends the message of a run that failed, if a global flag was among its arguments.
func (c Client) misplacedFlag(ctx context.Context, run harnessRun) string {
	if !slices.ContainsFunc(run.Args, func(arg string) bool { return strings.HasPrefix(arg, "-") }) {
		return ""
	}
	list, err := c.listHarnesses(ctx, struct{}{})
	if err != nil {
		return ""
	}
	for _, harness := range entriesOf(run.Name, list.Harnesses) {
		for _, arg := range run.Args {
			if isGlobalFlag(harness, arg) || isGlobalFlag(harness, arg+"=") {
				name, _, _ := strings.Cut(arg, "=")
				return fmt.Sprintf("; %s was among the arguments, and may belong among the global flags, which are %s",
					name, oneOf(harness.GlobalFlags))
			}
		}
	}
	return ""
}

func isGlobalFlag(harness ipc.Harness, flag string) bool {
	if name, _, hasValue := strings.Cut(flag, "="); hasValue {
		flag = name + "="
	}
	return slices.Contains(harness.GlobalFlags, flag)
}

// entriesOf returns all the entries of the harness that has an entry with that name.
func entriesOf(name string, listed []ipc.Harness) []ipc.Harness {
	for _, harness := range listed {
		if harness.Name == name && harness.PartOf != "" {
			name = harness.PartOf
			break
		}
	}
	isOther := func(h ipc.Harness) bool { return h.Name != name && h.PartOf != name }
	return slices.DeleteFunc(slices.Clone(listed), isOther)
}

func oneOf(choices []string) string {
	if len(choices) == 0 {
		return "none"
	}
	return strings.Join(choices, ", ")
}
