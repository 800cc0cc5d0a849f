package owner

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/host-authority/host-authority/internal/base/printable"
	"github.com/host-authority/host-authority/internal/cli/command"
	"github.com/host-authority/host-authority/internal/importer"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

const schedulerWarning = "NanoClaw's own scheduler must be off, or each active task will run twice."

func (a *app) importCommands() []*cobra.Command {
	var tasks, yes bool
	cmd := &cobra.Command{
		Use: "nanoclaw DB", Short: "Bring over the groups, chats and tasks in NanoClaw's database; safe to repeat",
		Long: "Bring over the groups, chats and tasks in NanoClaw's database, which is only read. It is safe to repeat.\n" +
			"Agents can write that database, so you are asked about each new main or trusted group, rebound chat\n" +
			"and raised tier, and about active tasks. With no terminal and no --yes, those are left out.\n" +
			"The exit code is 1 if anything was left out that you did not decline yourself.",
		Example: `  authority import nanoclaw ~/nanoclaw/store/messages.db
  authority import nanoclaw ~/nanoclaw/store/messages.db --tasks`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error { return a.importNanoClaw(cmd, args[0], tasks, yes) },
	}
	cmd.Flags().BoolVar(&tasks, "tasks", false, "also import the tasks and your current time zone")
	cmd.Flags().BoolVar(&yes, "yes", false, "agree to all that the database holds, without being asked")
	return []*cobra.Command{command.Heading("import", "Bring over another host's groups and tasks", cmd)}
}

// importNanoClaw reads the database once, so what is stored is what was shown.
// It lets go of the authority while it prints and asks.
func (a *app) importNanoClaw(cmd *cobra.Command, path string, tasks, yes bool) error {
	source, err := importer.Read(cmd.Context(), path, tasks)
	if err != nil {
		return err
	}
	var plan *importPlan
	err = a.withAdmin(func(cmd *cobra.Command, _ []string, admin pb.AdminServiceClient) (err error) {
		plan, err = planImport(cmd.Context(), admin, source)
		return err
	})(cmd, nil)
	if err != nil {
		return err
	}
	plan.show(cmd)

	owner := consent{cmd: cmd, always: yes}
	if term.IsTerminal(int(os.Stdin.Fd())) && term.IsTerminal(int(os.Stdout.Fd())) {
		owner.keyboard = bufio.NewReader(os.Stdin)
	}
	plan.keepAgreed(&owner)
	if cmd.Context().Err() != nil {
		return errors.New("interrupted; nothing was changed")
	}

	var refused []string
	err = a.withAdmin(func(cmd *cobra.Command, _ []string, admin pb.AdminServiceClient) (err error) {
		refused, err = plan.apply(cmd.Context(), admin)
		return err
	})(cmd, nil)
	if err != nil {
		return err
	}
	printSection(cmd, "Refused", refused)
	plan.summarise(cmd, len(refused))

	var faults []error
	if rows := len(plan.skipped) + len(refused); rows > 0 {
		faults = append(faults, fmt.Errorf("%s could not be imported; each is listed with its cause", counted(rows, "row")))
	}
	if owner.unasked {
		faults = append(faults, errors.New("what needs your yes was left out, because there is no terminal to ask on; run this in one, or add --yes"))
	}
	return errors.Join(faults...)
}

// keepAgreed drops what needs a yes and does not get one, and the tasks that
// are then without their group.
func (p *importPlan) keepAgreed(owner *consent) {
	p.changes = slices.DeleteFunc(p.changes, func(change importer.Change) bool {
		return change.NeedsYes() && !owner.agrees(change.String()+"\nMake this change?")
	})
	p.roster = importer.After(p.current, p.changes)
	p.tasks = slices.DeleteFunc(p.tasks, func(t plannedTask) bool { return !p.roster.Holds(t.Task) })
	rest := slices.DeleteFunc(slices.Clone(p.tasks), plannedTask.NeedsYes)
	if active := len(p.tasks) - len(rest); active > 0 && !owner.agrees(schedulerWarning+"\nImport "+counted(active, "active task")+"?") {
		p.tasks = rest
	}
}

// consent gets the owner's answers.
type consent struct {
	cmd      *cobra.Command
	always   bool
	keyboard *bufio.Reader // nil without a terminal
	// unasked is set once a question could not be put.
	unasked bool
}

func (c *consent) agrees(question string) bool {
	ctx := c.cmd.Context()
	if c.always {
		return true
	}
	if c.keyboard == nil || ctx.Err() != nil {
		c.unasked = true
		return false
	}
	command.Printf(c.cmd, "\n%s [y/N] ", question)
	typed := make(chan string, 1)
	go func() {
		line, _ := c.keyboard.ReadString('\n') // the end of input is a no
		typed <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case answer := <-typed:
		return answer == "y" || answer == "yes"
	case <-ctx.Done():
		return false
	}
}

func (p *importPlan) show(cmd *cobra.Command) {
	mark := map[bool]string{true: "? ", false: "  "}
	var groups, tasks, other []string
	for _, change := range p.changes {
		groups = append(groups, mark[change.NeedsYes()]+change.String())
	}
	for _, t := range p.tasks {
		tasks = append(tasks, mark[t.NeedsYes()]+p.describe(t))
	}
	if slices.ContainsFunc(p.tasks, plannedTask.NeedsYes) {
		tasks = append(tasks, schedulerWarning)
	}
	if len(p.chats) > 0 {
		other = append(other, "  store the name and last activity of "+counted(len(p.chats), "chat"))
	}
	if p.zone != "" {
		other = append(other, fmt.Sprintf("  move your current time zone from %s to %s", p.oldZone, p.zone))
	}
	printSection(cmd, "Groups (? needs your yes)", groups)
	printSection(cmd, "Tasks (? needs your yes)", tasks)
	printSection(cmd, "Also", other)
	printSection(cmd, "Not in the database, and kept until you run authority group remove", p.absent)
	printSection(cmd, "Cannot be imported", p.skipped)
}

// describe shows the whole text of a task that would run, since that is what
// the owner agrees to.
func (p *importPlan) describe(t plannedTask) string {
	text := fmt.Sprintf("%s in %s: %s, %s %s", printable.Quote(t.ID), t.Folder, t.Status, t.Type, printable.Quote(t.Value))
	if t.Zone != "" {
		text += " in zone " + t.Zone
	}
	text += ", author " + p.roster.AuthorTier(t.Task).String()
	if t.historical {
		text += ", historical"
	}
	if t.due {
		text += ", due now"
	}
	if t.NeedsYes() {
		text += "\n      prompt " + printable.Quote(t.Prompt)
		if t.Script != "" {
			text += "\n      script " + printable.Quote(t.Script)
		}
	}
	return text
}

func (p *importPlan) summarise(cmd *cobra.Command, refused int) {
	if p.empty() {
		command.Printf(cmd, "Nothing changed.\n")
	} else {
		command.Printf(cmd, "Imported %s, %s and %s.\n", counted(len(p.changes), "group"), counted(len(p.chats), "chat"), counted(len(p.tasks)-refused, "task"))
	}
	if p.zone != "" {
		command.Printf(cmd, "Your current time zone is %s.\n", p.zone)
	}
	if p.repeats > 0 {
		command.Printf(cmd, "Left alone: %s imported before.\n", counted(p.repeats, "task"))
	}
}

func printSection(cmd *cobra.Command, title string, lines []string) {
	if len(lines) > 0 {
		command.Printf(cmd, "%s:\n  %s\n\n", title, strings.Join(lines, "\n  "))
	}
}

func counted(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
