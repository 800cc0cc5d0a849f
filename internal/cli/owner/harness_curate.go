package owner

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/host-authority/host-authority/internal/base/printable"
	"github.com/host-authority/host-authority/internal/cli/command"
	"github.com/host-authority/host-authority/internal/confine/sandbox"
	"github.com/host-authority/host-authority/internal/power/harness"
	"github.com/host-authority/host-authority/internal/power/harness/pin"
	"github.com/host-authority/host-authority/internal/power/harness/registry"
	"github.com/host-authority/host-authority/internal/power/harness/usage"
)

// curation is one harness on its way into the registry, and the steps that it needs.
type curation struct {
	entry                          registry.Entry
	pins, findsPrograms, readsHelp bool
	all, replace                   bool
}

func (a *app) curate(cmd *cobra.Command, c *curation) error {
	file, entry := registry.At(&a.Settings, nil), &c.entry
	if err := checkChoices(entry); err != nil {
		return err
	}
	if c.pins {
		if err := pin.Fill(entry); err != nil {
			return err
		}
	}
	if c.findsPrograms {
		findPrograms(entry)
	}
	var help *usage.Usage
	if c.readsHelp {
		var err error
		if help, err = c.readHelp(cmd, file); err != nil {
			return err
		}
	}
	entry.Subcommands = appendNew(nil, entry.Subcommands...)
	old, _ := file.Whole(entry.Name) // Add says what is wrong with the file
	if err := file.Add(entry, c.replace); err != nil {
		return err
	}
	printCurated(cmd, old, entry, help)
	if help != nil {
		if err := help.Save(file.UsageDir(), entry); err != nil {
			return fmt.Errorf("the entry is written, and its usage is not: %w", err)
		}
	}
	if old.Entry == nil {
		return nil
	}
	return a.reportLapses(cmd, entry.Name)
}

// checkChoices refuses what the registry would take but its owner cannot have
// meant, and makes the paths absolute.
func checkChoices(entry *registry.Entry) (err error) {
	if entry.TimeoutSeconds < 1 || entry.TimeoutSeconds > registry.MaxTimeout {
		return fmt.Errorf("the timeout must be 1 to %d seconds", registry.MaxTimeout)
	}
	if slices.Contains(entry.Subcommands, "repl") {
		return errors.New("repl needs a terminal, which a harness never gets; list the commands themselves")
	}
	if entry.Command == "" || slices.Contains(entry.ReadPaths, "") {
		return errors.New("a path is empty")
	}
	paths := []*string{&entry.Wheel, &entry.Files, &entry.Command}
	for i := range entry.ReadPaths {
		paths = append(paths, &entry.ReadPaths[i])
	}
	for _, path := range paths {
		if *path != "" && err == nil {
			*path, err = filepath.Abs(*path)
		}
	}
	return err
}

// findPrograms notes where the owner's shell finds the harness's programs. The
// service has another PATH.
func findPrograms(entry *registry.Entry) {
	installation, _ := entry.Locate() // the registry's check says what is missing
	dirs, links := installation.FromOwnersPath(os.Getenv("PATH"), sandbox.SystemPath)
	entry.Path = appendNew(dirs, entry.Path...)
	entry.ReadPaths = appendNew(entry.ReadPaths, links...)
}

func appendNew(list []string, values ...string) []string {
	for _, value := range values {
		if !slices.Contains(list, value) {
			list = append(list, value)
		}
	}
	return list
}

func without(list, unwanted []string) []string {
	return slices.DeleteFunc(slices.Clone(list), func(value string) bool { return slices.Contains(unwanted, value) })
}

// readHelp settles the entry's subcommands. It returns nil if the program has no help to read.
func (c *curation) readHelp(cmd *cobra.Command, file *registry.File) (*usage.Usage, error) {
	entry := &c.entry
	// The sandbox depends on no subcommand, and there may be none yet.
	trial := *entry
	trial.Subcommands = []string{"help"}
	listing, err := file.Check(&trial)
	if err != nil {
		return nil, err
	}
	help, err := usage.Read(cmd.Context(), harness.Confinement(listing, nil), entry.Command, entry.Subcommands)
	switch {
	case errors.Is(err, usage.ErrNoHelp) && len(entry.Subcommands) > 0:
		cmd.PrintErrln(printable.Line(fmt.Sprintf(
			"Warning: the subcommands of %s are unchecked and agents get no usage, since %v.", entry.Name, err)))
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("%s: %w", entry.Name, err)
	case len(help.Commands) == 0:
		return nil, fmt.Errorf("the help of %s has no list of subcommands; name them with --subcommand", entry.Name)
	case len(entry.Subcommands) > 0 || c.all:
		entry.Subcommands = usage.Names(help.Commands)
	default:
		entry.Subcommands, err = chooseSubcommands(cmd, help.Commands)
	}
	return help, err
}

// chooseSubcommands lists what is on offer and, on a terminal, asks which agents may use.
func chooseSubcommands(cmd *cobra.Command, offered []usage.Topic) ([]string, error) {
	for i, topic := range offered {
		command.Printf(cmd, "%3d  %-28s %s\n", i+1, topic.Name, printable.Cut(topic.Summary, 64))
	}
	if !term.IsTerminal(int(os.Stdin.Fd())) {
		return nil, errors.New("nothing was added; choose from these with --subcommand, or give --all")
	}
	command.Printf(cmd, "Which may agents ask for? Give numbers such as 1 4-9, or all: ")
	line, err := readLine(cmd)
	if errors.Is(err, errInterrupted) { // after any other failure, an empty answer chooses nothing
		return nil, cmd.Context().Err()
	}
	return parseChoice(string(line), usage.Names(offered))
}

func parseChoice(answer string, offered []string) (chosen []string, err error) {
	if strings.TrimSpace(answer) == "all" {
		return offered, nil
	}
	for field := range strings.FieldsSeq(strings.ReplaceAll(answer, ",", " ")) {
		from, to, isRange := strings.Cut(field, "-")
		if !isRange {
			to = from
		}
		first, _ := strconv.Atoi(from) // zero is out of range
		last, _ := strconv.Atoi(to)
		if first < 1 || first > last || last > len(offered) {
			return nil, fmt.Errorf("nothing was added: %q is not a number or a range from 1 to %d", field, len(offered))
		}
		chosen = appendNew(chosen, offered[first-1:last]...)
	}
	return chosen, nil
}

func printCurated(cmd *cobra.Command, old registry.Listing, entry *registry.Entry, help *usage.Usage) {
	verb := "Added"
	if old.Entry != nil {
		verb = "Updated"
	}
	command.Printf(cmd, "%s %s: %s %s, sha256 %s.\n", verb, entry.Name, entry.Package, entry.Version, entry.SHA256)
	if old.Entry != nil {
		printChanges(cmd, old, entry)
		return
	}
	if entry.Files != "" {
		command.Printf(cmd, "That is the digest of %s, since no --wheel was given.\n", entry.Files)
	}
	for _, part := range registry.Split(entry) {
		command.Printf(cmd, "%s runs %s.\n", part.Name, strings.Join(part.Subcommands, ", "))
	}
	if help != nil {
		others := without(usage.Names(help.Flags), entry.GlobalFlags)
		if len(others) > 0 {
			command.Printf(cmd,
				"It also has the global flags %s.\nAllow one with harness set %s --add-global-flag=FLAG.\n",
				strings.Join(others, " "), entry.Name)
		}
	}
}

// printChanges names each field that differs, so that nothing is dropped unseen.
func printChanges(cmd *cobra.Command, old registry.Listing, entry *registry.Entry) {
	before, after := valuesOf(old.Entry), valuesOf(entry)
	for _, value := range without(before, after) {
		command.Printf(cmd, "  - %s\n", printable.Line(value))
	}
	for _, value := range without(after, before) {
		command.Printf(cmd, "  + %s\n", printable.Line(value))
	}
	if old.Unusable != nil {
		command.Printf(cmd, "  - what could not be used: %s\n", oneLine(old.Unusable))
	}
}

// valuesOf has a "key value" for each field of the entry, or each item of a list.
func valuesOf(entry *registry.Entry) (values []string) {
	encoded, _ := json.Marshal(entry) // the registry has encoded it too
	var fields map[string]jsontext.Value
	_ = json.Unmarshal(encoded, &fields)
	for key, field := range fields {
		var items []jsontext.Value
		if json.Unmarshal(field, &items) != nil {
			items = []jsontext.Value{field}
		}
		for _, item := range items {
			values = append(values, key+" "+string(item))
		}
	}
	return slices.Sorted(slices.Values(values))
}
