package agent

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/host-authority/host-authority/internal/cli/command"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

type harnessTopic struct {
	Name       string `json:"name" jsonschema:"a listed harness"`
	Subcommand string `json:"subcommand,omitempty" jsonschema:"a subcommand, or its first word for all that start so"`
}

func bindTopic(cmd *cobra.Command, topic *harnessTopic) {
	cmd.Args = func(_ *cobra.Command, words []string) error {
		if len(words) == 0 {
			return errors.New("give a harness, and perhaps a subcommand; harness list names them")
		}
		topic.Name, topic.Subcommand = words[0], strings.Join(words[1:], " ")
		return nil
	}
}

type harnessDescription struct {
	GlobalFlags []ipc.HarnessUsage    `json:"global_flags"`
	Subcommands []describedSubcommand `json:"subcommands"`
}

// describedSubcommand starts with the two arguments that run it.
type describedSubcommand struct {
	Name       string `json:"name"`
	Subcommand string `json:"subcommand"`
	Summary    string `json:"summary,omitempty"`
	Usage      string `json:"usage,omitempty"`
}

const noUsage = "The host has no usage for this. Try the argument --help, or ask the owner to run " +
	"authority harness set --read-help."

func (c Client) describeHarness(ctx context.Context, topic harnessTopic) (*harnessDescription, error) {
	if err := (ipc.RunHarness{Name: topic.Name, Subcommand: topic.Subcommand}).Check(); err != nil {
		return nil, err
	}
	list, err := c.askForHarnesses(ctx, ipc.ListHarnesses{Describe: topic.Name})
	if err != nil {
		return nil, err
	}
	entries := entriesOf(topic.Name, list.Harnesses)
	if topic.Name == "" || len(entries) == 0 {
		return nil, denied.errorf(refusal.Denied, "%s", unknownHarness(topic.Name, list.Harnesses))
	}
	var description harnessDescription
	for i, entry := range entries {
		for _, usage := range entry.Usage {
			described := describedSubcommand{Name: entry.Name, Subcommand: usage.Name, Summary: usage.Summary}
			switch {
			case strings.HasPrefix(usage.Name, "-"):
				if i == 0 { // every entry of a harness has the same
					description.GlobalFlags = append(description.GlobalFlags, usage)
				}
			case topic.Subcommand == "":
				description.Subcommands = append(description.Subcommands, described)
			case strings.HasPrefix(usage.Name+" ", topic.Subcommand+" "):
				described.Usage = cmp.Or(usage.Text, noUsage)
				description.Subcommands = append(description.Subcommands, described)
			}
		}
	}
	if len(description.Subcommands) == 0 {
		return nil, denied.errorf(refusal.Denied, "%s", unknownSubcommand(entries[0], topic.Subcommand, entries))
	}
	return &description, nil
}

func printDescription(cmd *cobra.Command, description *harnessDescription) error {
	if command.WantsJSON(cmd) {
		return command.JSON(cmd, description)
	}
	for _, s := range description.Subcommands {
		if s.Usage == "" {
			command.Printf(cmd, "%-36s  %s\n", s.Name+" "+s.Subcommand, s.Summary)
		} else {
			command.Printf(cmd, "ipc-bridge agent harness run %s %s -- ARG...\n%s\n\n", s.Name, s.Subcommand, s.Usage)
		}
	}
	for _, flag := range description.GlobalFlags {
		command.Printf(cmd, "%-36s  %s\n", "--global-flag="+flag.Name, flag.Summary)
	}
	return nil
}
