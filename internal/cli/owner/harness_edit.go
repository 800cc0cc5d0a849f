package owner

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/host-authority/host-authority/internal/base/hostpath"
	"github.com/host-authority/host-authority/internal/cli/command"
	"github.com/host-authority/host-authority/internal/confine/sandbox"
	"github.com/host-authority/host-authority/internal/power/harness/registry"
	"github.com/host-authority/host-authority/internal/power/harness/usage"
)

// bindEntry gives cmd a flag for each field that the owner chooses.
func bindEntry(cmd *cobra.Command, entry *registry.Entry) {
	flags := cmd.Flags()
	flags.StringVar(&entry.Wheel, "wheel", "", "the `file` that was installed")
	flags.StringVar(&entry.Files, "files", "",
		"with no wheel, the `path` to pin; by default the npm package, the environment or the command alone")
	flags.StringVar(&entry.Command, "command", "", "the installed program's `file`")
	flags.StringArrayVar(&entry.Subcommands, "subcommand", nil,
		"one to three `words` that agents may ask for, or a group of them; repeat for each")
	flags.StringArrayVar(&entry.GlobalFlags, "global-flag", nil,
		"a `flag` allowed before the subcommand: --json, or --project= if it takes a value")
	flags.StringArrayVar(&entry.ReadPaths, "read-path", nil,
		"a further `path` that the harness needs to read, such as an app in /opt")
	flags.BoolVar(&entry.Network, "network", false, "let it reach the network, this host's own ports included")
	flags.IntVar(&entry.TimeoutSeconds, "timeout", registry.DefaultTimeout, "`seconds` after which a run is killed")
	flags.IntVar(&entry.MemoryMiB, "memory", 0,
		fmt.Sprintf("`MiB` that a run may use (default %d)", sandbox.DefaultMemoryMiB))
	flags.IntVar(&entry.Processes, "processes", 0,
		fmt.Sprintf("the `number` of processes and threads that a run may have (default %d)", sandbox.DefaultProcesses))
	cmd.MarkFlagsMutuallyExclusive("wheel", "files")
}

func (a *app) harnessAdd() *cobra.Command {
	c := curation{pins: true, findsPrograms: true, readsHelp: true}
	cmd := &cobra.Command{
		Use:   "add [NAME] --command FILE [--wheel FILE] [--subcommand WORDS… | --all]",
		Short: "Pin an installed harness and list it in the registry",
		Long: `Pin an installed harness to its wheel, or else to its files, and list it in the registry.
Its help is read in the sandbox, to offer and check subcommands and to teach agents their use.
The name is by default the package's, without cli-anything-. Keep the wheel where it is.

With no wheel, the pin covers the npm package with its dependencies, the command's virtual or conda
environment, or else the command alone. The help layouts of click, typer, argparse, cobra, commander and
yargs are understood; with any other, your subcommands are listed unchecked. The texts are kept beside the
registry. A harness with over 32 subcommands becomes the entries NAME, NAME-2 and so on, which act as one.
It finds programs in its environment's bin and its read paths, but not through a version manager's shim.`,
		Example: `  authority harness add --wheel ~/harnesses/cli_anything_drawio-1.0.0-py3-none-any.whl \
    --command ~/harnesses/drawio/bin/cli-anything-drawio \
    --subcommand 'project new' --subcommand shape --global-flag=--json --global-flag=--project=`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			c.entry.Name = strings.Join(args, "")
			return a.curate(cmd, &c)
		},
	}
	bindEntry(cmd, &c.entry)
	cmd.Flags().BoolVar(&c.all, "all", false, "list every subcommand that its help offers")
	cmd.Flags().BoolVar(&c.replace, "replace", false, "replace the whole harness of the same name")
	cmd.MarkFlagsMutuallyExclusive("all", "subcommand")
	_ = cmd.MarkFlagRequired("command")
	return cmd
}

// lists names the fields that set can add to and drop from, as their flags do.
func lists(entry *registry.Entry) map[string]*[]string {
	return map[string]*[]string{
		"subcommand": &entry.Subcommands, "global-flag": &entry.GlobalFlags, "read-path": &entry.ReadPaths,
	}
}

func (a *app) harnessSet() *cobra.Command {
	c := curation{replace: true}
	cmd := &cobra.Command{
		Use: "set NAME FLAG...", Short: "Change the fields that you name, and keep the rest",
		Example: `  authority harness set drawio --timeout 120 --add-subcommand 'export render'
  authority harness set drawio --wheel ~/harnesses/cli_anything_drawio-1.1.0-py3-none-any.whl`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			changes := false
			cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) { changes = changes || flag.Changed })
			if !changes {
				return errors.New("name a field to change; authority harness set --help lists them")
			}
			old, err := registry.At(&a.Settings, nil).Whole(args[0])
			if err != nil {
				return err
			}
			if c.entry, err = applyFlags(cmd.LocalFlags(), *old.Entry, c.entry); err != nil {
				return err
			}
			given := func(names ...string) bool { return slices.ContainsFunc(names, cmd.Flags().Changed) }
			c.pins = c.pins || given("wheel", "files", "command")
			moved := !hostpath.Within(hostpath.Real(c.entry.Command), hostpath.Real(c.entry.Files))
			if c.pins && moved && !given("files") {
				c.entry.Files = "" // so that they are found anew
			}
			c.findsPrograms = c.pins || given("read-path", "add-read-path")
			c.readsHelp = c.readsHelp || c.pins || given("subcommand", "add-subcommand")
			return a.curate(cmd, &c)
		},
	}
	bindEntry(cmd, &c.entry)
	for name := range lists(&c.entry) {
		cmd.Flags().StringArray("add-"+name, nil, "add this `value` to the list that --"+name+" would replace")
		cmd.Flags().StringArray("drop-"+name, nil, "take this `value` out of that list")
	}
	cmd.Flags().BoolVar(&c.pins, "repin", false, "pin the program as it is now installed")
	cmd.Flags().BoolVar(&c.readsHelp, "read-help", false, "read its help again, as after an edit by hand")
	return cmd
}

// applyFlags returns entry with those fields of given whose flags were used.
func applyFlags(flags *pflag.FlagSet, entry, given registry.Entry) (registry.Entry, error) {
	for name, take := range map[string]func(){
		"wheel":     func() { entry.Wheel, entry.Files = given.Wheel, "" },
		"files":     func() { entry.Wheel, entry.Files = "", given.Files },
		"command":   func() { entry.Command = given.Command },
		"network":   func() { entry.Network = given.Network },
		"timeout":   func() { entry.TimeoutSeconds = given.TimeoutSeconds },
		"memory":    func() { entry.MemoryMiB = given.MemoryMiB },
		"processes": func() { entry.Processes = given.Processes },
	} {
		if flags.Changed(name) {
			take()
		}
	}
	for name, list := range lists(&entry) {
		if flags.Changed(name) {
			*list = *lists(&given)[name]
		}
		added, _ := flags.GetStringArray("add-" + name)
		dropped, _ := flags.GetStringArray("drop-" + name)
		for _, value := range dropped {
			if !slices.Contains(*list, value) {
				return entry, fmt.Errorf("--drop-%s: %s does not list %q; it lists %q", name, entry.Name, value, *list)
			}
		}
		*list = without(slices.Concat(*list, added), dropped)
	}
	if len(entry.Subcommands) == 0 {
		return entry, errors.New("that would leave no subcommand; use harness remove")
	}
	return entry, nil
}

func (a *app) harnessRemove() *cobra.Command {
	return &cobra.Command{
		Use: "remove NAME", Short: "Take a harness out of the registry, with its rules and its home directories",
		Example: "  authority harness remove drawio", Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			file := registry.At(&a.Settings, nil)
			removed, err := file.Remove(args[0])
			if err != nil {
				return err
			}
			command.Printf(cmd, "Removed %s. Its program stays installed.\n", strings.Join(removed, ", "))
			return errors.Join(usage.Remove(file.UsageDir(), args[0]), a.forgetHarness(cmd, args[0]))
		},
	}
}
