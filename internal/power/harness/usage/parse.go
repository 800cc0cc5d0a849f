package usage

import (
	"regexp"
	"slices"
	"strings"

	"github.com/host-authority/host-authority/internal/power/harness/registry"
)

// These read the layouts of click, typer, argparse, cobra, commander and yargs.
var (
	boxLines      = strings.NewReplacer("╭", "", "╮", "", "─", "", "│", " ", "╰", "end", "\r", "", "\t", "    ")
	commandsTitle = regexp.MustCompile(`(?i)^ ?(\w+ ){0,2}(sub)?commands:?\s*$`)
	columnGap     = regexp.MustCompile(`\s{2,}`)
	// Argparse names its subcommands in the usage line, as {add,show} ...
	argparseChoices = regexp.MustCompile(`\{([\w:.,-]+)\}\s+\.\.\.`)
	optionLine      = regexp.MustCompile(`^ +(?:-\w(?: \S+)?,? +)?(--[A-Za-z0-9][\w-]*)([ =][^\s/,])?`)
	commaList       = regexp.MustCompile(`^([\w:.-]+, ?)+[\w:.-]*$`)
)

// notForAgents needs a terminal, or is about the tool itself.
var notForAgents = []string{"repl", "help", "completion"}

// columns splits a line of a list into its term and its description.
func columns(line string) (term, description string) {
	parts := columnGap.Split(strings.TrimSpace(line), 2)
	return parts[0], columnGap.ReplaceAllString(strings.Join(parts[1:], ""), " ")
}

// commandsIn lists the subcommands that a help text offers. Some tools start
// each with invocation, which is the program and the words so far.
func commandsIn(help, invocation string) (commands []Topic) {
	add := func(name, summary string) {
		isNew := !slices.ContainsFunc(commands, func(c Topic) bool { return c.Name == name })
		isUsable := registry.IsSubcommand(name) && !slices.Contains(notForAgents, name)
		if isNew && isUsable && len(commands) <= maxCommands {
			commands = append(commands, Topic{Name: name, Summary: summary})
		}
	}
	help = boxLines.Replace(help)
	if match := argparseChoices.FindStringSubmatch(help); match != nil {
		for name := range strings.SplitSeq(match[1], ",") {
			_, line, _ := strings.Cut(help, "\n    "+name+" ")
			line, _, _ = strings.Cut(line, "\n")
			add(name, strings.TrimSpace(line))
		}
		return commands
	}
	for _, line := range listedCommands(help) {
		term, summary := columns(line)
		if summary == "" && commaList.MatchString(term) {
			for name := range strings.SplitSeq(term, ",") {
				add(strings.TrimSpace(name), "")
			}
			continue
		}
		term = strings.TrimPrefix(term, invocation+" ")
		end := strings.IndexAny(term+" ", " ,|")
		if summary == "" && !strings.ContainsAny(term, "[<") { // cobra leaves one space after its longest name
			summary = strings.TrimSpace(term[end:])
		}
		add(strings.TrimSuffix(term[:end], ":"), summary)
	}
	return commands
}

// listedCommands returns the first line of each item under a title such as "Commands:".
func listedCommands(help string) (items []string) {
	inList, itemIndent := false, 0
	for line := range strings.Lines(help) {
		indent := len(line) - len(strings.TrimLeft(line, " "))
		switch {
		case strings.TrimSpace(line) == "":
		case commandsTitle.MatchString(line):
			inList, itemIndent = true, 0
		case indent == 0:
			inList = false
		case inList && (itemIndent == 0 || indent == itemIndent):
			items, itemIndent = append(items, line), indent
		}
	}
	return items
}

// flagsIn lists the long options of a help text. One that takes a value ends in =.
func flagsIn(help string) (flags []Topic) {
	for line := range strings.Lines(boxLines.Replace(help)) {
		match := optionLine.FindStringSubmatch(line)
		if match == nil || match[1] == "--help" || match[1] == "--version" || len(flags) == maxCommands {
			continue
		}
		flag := Topic{Name: match[1]}
		if match[2] != "" {
			flag.Name += "="
		}
		_, flag.Summary = columns(line)
		flags = append(flags, flag.bounded())
	}
	return flags
}
