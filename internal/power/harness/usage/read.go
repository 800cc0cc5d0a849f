package usage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/host-authority/host-authority/internal/base/printable"
	"github.com/host-authority/host-authority/internal/confine/sandbox"
	"github.com/host-authority/host-authority/internal/power/harness/registry"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

const (
	maxCommands = 1024 // as many as a registry can list
	helpTimeout = 20 * time.Second
)

// ErrNoHelp means that the program may work, and its help could not be read.
var ErrNoHelp = errors.New("its help could not be read")

// page is the help of one command.
type page struct {
	words    []string
	parent   *page
	summary  string
	text     string // empty if it has none of its own
	commands []Topic
}

func (p *page) name() string { return strings.Join(p.words, " ") }

// reader runs one program for its help.
type reader struct {
	spec    sandbox.Spec
	command string
	wanted  [][]string // nil for all
}

// Read runs command with --help in spec's sandbox, with no network and an empty
// workspace, for each wanted subcommand or else for all. A group of subcommands
// stands for all that are in it. One that the program does not know is an error.
func Read(ctx context.Context, spec sandbox.Spec, command string, wanted []string) (*Usage, error) {
	workspace, remove, err := sandbox.EmptyWorkspace()
	if err != nil {
		return nil, err
	}
	defer remove()
	// check: help-has-no-effect
	spec.Workspace, spec.Home, spec.Network, spec.Timeout = workspace, nil, false, helpTimeout
	r := reader{spec: spec, command: command}
	for _, name := range wanted {
		r.wanted = append(r.wanted, strings.Split(name, " "))
	}
	root := &page{}
	result, err := r.read(ctx, root)
	if err := checkStart(root, result, err); err != nil {
		return nil, err
	}
	usage := &Usage{Flags: flagsIn(root.text)}
	for level, count := r.below(root), 0; len(level) > 0; {
		if count += len(level); count > maxCommands {
			return nil, fmt.Errorf("it has more than %d subcommands; name those that you want", maxCommands)
		}
		if err := r.readAll(ctx, level); err != nil {
			return nil, err
		}
		var next []*page
		for _, p := range level {
			if err := p.checkKnown(); err != nil {
				return nil, err
			}
			if r.wantsAllOf(p) && len(p.commands) == 0 {
				command := Topic{Name: p.name(), Summary: p.summary, Text: p.text}
				usage.Commands = append(usage.Commands, command.bounded())
			}
			next = append(next, r.below(p)...)
		}
		level = next
	}
	// Entries fill up in this order, so a subcommand that is added later goes last.
	slices.SortFunc(usage.Commands, func(a, b Topic) int {
		return cmp.Or(cmp.Compare(r.rank(a), r.rank(b)), cmp.Compare(a.Name, b.Name))
	})
	return usage, nil
}

// checkStart tells a program that cannot start from one that may only lack --help.
func checkStart(root *page, result sandbox.Result, err error) error {
	const advice = "give --read-path for what it needs outside /usr and its own installation"
	lines := strings.Split(strings.TrimSpace(cmp.Or(result.Stderr, result.Stdout)), "\n")
	said := printable.Cut(printable.Line(strings.Join(lines[max(0, len(lines)-3):], " ")), 600)
	switch {
	case refusal.CodeOf(err) == refusal.SandboxUnavailable:
		return fmt.Errorf("%w: %w", ErrNoHelp, err)
	case err != nil:
		return err
	case result.RC == 126 || result.RC == 127: // as shells, env and the dynamic linker report it
		return fmt.Errorf("it does not start in the sandbox: %s; %s", said, advice)
	case root.text == "" && result.RC != 0:
		return fmt.Errorf("%w: in the sandbox, --help ended with status %d: %s; if it works in your shell, %s",
			ErrNoHelp, result.RC, said, advice)
	}
	return nil
}

func (r reader) read(ctx context.Context, p *page) (sandbox.Result, error) {
	r.spec.Argv = slices.Concat([]string{r.command}, p.words, []string{"--help"})
	result, err := sandbox.Run(ctx, r.spec)
	program := filepath.Base(r.command)
	text := strings.TrimSpace(strings.ReplaceAll(cmp.Or(result.Stdout, result.Stderr), r.command, program))
	// Some tools print the help of the last word that they know, which names commands that are not listed.
	for above := p.parent; above != nil; above = above.parent {
		if text == above.text {
			return result, err
		}
	}
	commands := commandsIn(text, strings.TrimSpace(program+" "+p.name()))
	if result.RC == 0 || p.parent == nil && len(commands) > 0 { // some tools count --help alone as a mistake
		p.text = text
		p.commands = slices.DeleteFunc(commands, func(c Topic) bool {
			return !registry.IsSubcommand(strings.TrimSpace(p.name() + " " + c.Name))
		})
	}
	return result, err
}

func (r reader) readAll(ctx context.Context, pages []*page) error {
	runs, ctx := errgroup.WithContext(ctx)
	runs.SetLimit(sandbox.MaxRunning)
	for _, p := range pages {
		runs.Go(func() error {
			_, err := r.read(ctx, p)
			return err
		})
	}
	return runs.Wait()
}

// below returns the wanted pages that have one more word than p.
func (r reader) below(p *page) (pages []*page) {
	var words []string
	if r.wantsAllOf(p) {
		words = Names(p.commands)
	}
	for _, wanted := range r.wanted {
		if len(wanted) > len(p.words) && startsWith(wanted, p.words) && !slices.Contains(words, wanted[len(p.words)]) {
			words = append(words, wanted[len(p.words)])
		}
	}
	for _, topic := range About(words, p.commands) {
		longer := slices.Concat(p.words, []string{topic.Name})
		pages = append(pages, &page{words: longer, parent: p, summary: topic.Summary})
	}
	return pages
}

func (r reader) wantsAllOf(p *page) bool {
	return r.wanted == nil || r.rank(Topic{Name: p.name()}) >= 0
}

// rank is the place among the wanted subcommands of the first that covers the command.
func (r reader) rank(command Topic) int {
	words := strings.Split(command.Name, " ")
	return slices.IndexFunc(r.wanted, func(wanted []string) bool { return startsWith(words, wanted) })
}

func startsWith(words, start []string) bool {
	return len(words) >= len(start) && slices.Equal(words[:len(start)], start)
}

// checkKnown refuses a word that its parent does not offer, unless it has help
// of its own, as an alias or a hidden command does.
func (p *page) checkKnown() error {
	offered := Names(p.parent.commands)
	if len(offered) == 0 || p.text != "" || slices.Contains(offered, p.words[len(p.words)-1]) {
		return nil
	}
	return fmt.Errorf("there is no subcommand %q; %s has %s",
		p.name(), cmp.Or(p.parent.name(), "the program"), strings.Join(offered, ", "))
}
