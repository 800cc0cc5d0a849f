// Package importer brings a NanoClaw host's groups, chats and tasks into the
// authority, through the admin API. Agents can write NanoClaw's database, so
// nothing in it is trusted, and nothing in it grants anything without the owner's yes.
package importer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/host-authority/host-authority/internal/base/printable"
	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/power/task"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

const schedulerWarning = "NanoClaw's own scheduler must be off, or each active task will run twice."

// plan is a Source, cut down to what would change the authority.
type plan struct {
	*Source
	admin pb.AdminServiceClient
	out   io.Writer

	current *pb.ListGroupsResponse
	changes []change
	after   map[string]*pb.Group // by folder, once the changes are made
	repeats int                  // tasks that were imported before
	held    map[*pb.Task]bool    // tasks that are stored but cannot run
}

// Import prints what source would change, asks about whatever needs a yes, and
// then stores exactly what was shown and agreed. It consumes source.
func Import(
	ctx context.Context, admin pb.AdminServiceClient, source *Source, out io.Writer, agrees func(question string) bool,
) error {
	p := &plan{Source: source, admin: admin, out: out, held: map[*pb.Task]bool{}}
	for _, step := range []func(context.Context) error{p.planGroups, p.planTasks, p.planChatsAndZone} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	var absent []string
	for _, g := range p.current.Groups {
		if p.after[g.Folder] == g && !p.folders[strings.ToLower(g.Folder)] {
			absent = append(absent, g.Folder)
		}
	}
	p.printSection("Not in the database, and kept until you run authority group remove", absent)
	p.printSection("Cannot be imported", p.Skipped)

	p.keepAgreed(agrees)
	if ctx.Err() != nil {
		return errors.New("interrupted; nothing was changed")
	}
	// Without this check, a tier that was lowered during the questions could be raised again unasked.
	now, err := admin.ListGroups(ctx, &pb.ListGroupsRequest{})
	if err != nil {
		return err
	}
	if !proto.Equal(now, p.current) {
		return errors.New("the groups changed after the plan was made, so nothing was imported; run the import again")
	}
	refused, err := p.apply(ctx)
	if err != nil {
		return fmt.Errorf("the import stopped part-way: %s; run it again to finish", status.Convert(err).Message())
	}
	return p.summarize(refused)
}

func (p *plan) planGroups(ctx context.Context) (err error) {
	if p.current, err = p.admin.ListGroups(ctx, &pb.ListGroupsRequest{}); err != nil {
		return err
	}
	p.changes = changesFor(p.current.Groups, p.Groups)
	p.after = groupsAfter(p.current.Groups, p.changes)
	var lines []string
	for _, c := range p.changes {
		lines = append(lines, marks[c.needsYes()]+c.String())
	}
	p.printSection("Groups (? needs your yes)", lines)
	return nil
}

// planTasks keeps the tasks that the authority accepts in a dry run.
func (p *plan) planTasks(ctx context.Context) error {
	if len(p.Tasks) == 0 {
		return nil
	}
	request := &pb.ImportTasksRequest{DryRun: true, PlannedGroups: map[string]string{}}
	for folder, g := range p.after {
		request.PlannedGroups[folder] = g.Jid
	}
	for _, t := range p.Tasks {
		p.limitAuthor(t)
		trial := proto.CloneOf(t)
		trial.ChatJid = "" // a folder that is to be rebound still has its old chat
		request.Tasks = append(request.Tasks, trial)
	}
	response, err := p.admin.ImportTasks(ctx, request)
	var kept []*pb.Task
	var lines, held []string
	for i, result := range response.GetResults() {
		switch t := p.Tasks[i]; {
		case result.Outcome == "already_imported":
			p.repeats++
		case result.Outcome != "imported":
			p.Skipped = append(p.Skipped, skipLine("task", t.Id, result.Reason))
		case p.lacksGroup(t):
			reason := fmt.Sprintf("folder %s is not registered to its chat %q", t.Group, t.ChatJid)
			p.Skipped = append(p.Skipped, skipLine("task", t.Id, reason))
		case result.Reason != "":
			kept, p.held[t] = append(kept, t), true
			line := skipLine("task", t.Id, cmp.Or(p.taskFaults[t], result.Reason))
			held = append(held, marks[isActive(t)]+line+describeText(t))
		default:
			kept = append(kept, t)
			lines = append(lines, marks[isActive(t)]+describeTask(t, result))
		}
	}
	p.Tasks = kept
	if slices.ContainsFunc(kept, isActive) {
		lines = append(lines, schedulerWarning)
	}
	p.printSection("Tasks (? needs your yes)", lines)
	p.printSection("Tasks that cannot run, and are held so that no agent takes them for absent", held)
	return err
}

func isActive(t *pb.Task) bool { return t.Status == string(task.Active) }

func (p *plan) lacksGroup(t *pb.Task) bool {
	return p.after[t.Group] == nil || p.after[t.Group].Jid != t.ChatJid
}

// limitAuthor lowers the tier that t claims to the one that the owner gave its
// group. Nobody is asked about a task that is not active, and a trusted agent may
// have planted it for main to resume, so such a task never counts as main's own.
func (p *plan) limitAuthor(t *pb.Task) {
	tier := min(tierOf(t.AuthorTier), tierOf(p.after[t.Group].GetTier()))
	if !isActive(t) {
		tier = min(tier, group.Trusted)
	}
	t.AuthorTier = tier.String()
}

func (p *plan) planChatsAndZone(ctx context.Context) error {
	reported, err := p.admin.ListChats(ctx, &pb.ListChatsRequest{})
	if err != nil {
		return err
	}
	known := map[string]*pb.Chat{}
	for _, chat := range reported.Chats {
		known[chat.Jid] = chat
	}
	p.Chats = slices.DeleteFunc(p.Chats, func(chat *pb.Chat) bool { return proto.Equal(chat, known[chat.Jid]) })
	var lines []string
	if len(p.Chats) > 0 {
		lines = append(lines, "  store the name and last activity of "+counted(len(p.Chats), "chat"))
	}
	for _, z := range p.zones() {
		switch now, err := p.admin.Timezone(ctx, &pb.TimezoneRequest{Home: z.isHome}); {
		case err != nil:
			return err
		case now.Zone == *z.zone:
			*z.zone = ""
		default:
			from := cmp.Or(now.Zone, "none")
			lines = append(lines, fmt.Sprintf("  move your %s time zone from %s to %s", z.name, from, *z.zone))
		}
	}
	p.printSection("Also", lines)
	return nil
}

// plannedZone is one of the owner's two time zones.
type plannedZone struct {
	name   string
	isHome bool
	zone   *string
}

// zones lists the zones that the plan would set.
func (p *plan) zones() []plannedZone {
	both := []plannedZone{{"current", false, &p.Zone}, {"home", true, &p.Home}}
	return slices.DeleteFunc(both, func(z plannedZone) bool { return *z.zone == "" })
}

// keepAgreed drops what needs a yes and does not get one, and the tasks that
// are then without their group.
func (p *plan) keepAgreed(agrees func(question string) bool) {
	p.changes = slices.DeleteFunc(p.changes, func(c change) bool {
		return c.needsYes() && !agrees(c.String()+"\nMake this change?")
	})
	p.after = groupsAfter(p.current.Groups, p.changes)
	p.Tasks = slices.DeleteFunc(p.Tasks, p.lacksGroup)
	for _, t := range p.Tasks {
		p.limitAuthor(t) // the owner may have declined to raise its group
	}
	inactive := slices.DeleteFunc(slices.Clone(p.Tasks), isActive)
	active := len(p.Tasks) - len(inactive)
	if active > 0 && !agrees(schedulerWarning+"\nImport "+counted(active, "active task")+"?") {
		p.Tasks = inactive
	}
}

// apply makes the changes, and returns a line for each task that was refused after all.
func (p *plan) apply(ctx context.Context) (refused []string, err error) {
	// Every removal comes first, since two groups may have swapped their chats.
	if err := p.removeDisplaced(ctx); err != nil {
		return nil, err
	}
	var groups []*pb.Group
	for _, c := range p.changes {
		groups = append(groups, c.group)
	}
	if len(groups) > 0 {
		_, err = p.admin.ImportGroups(ctx, &pb.ImportGroupsRequest{Groups: groups})
	}
	if err == nil && len(p.Chats) > 0 {
		_, err = p.admin.ReportChats(ctx, &pb.ReportChatsRequest{Chats: p.Chats})
	}
	// The zone comes before the tasks, whose due times it would otherwise move.
	for _, z := range p.zones() {
		if err == nil {
			_, err = p.admin.Timezone(ctx, &pb.TimezoneRequest{Zone: *z.zone, Home: z.isHome})
		}
	}
	if err != nil || len(p.Tasks) == 0 {
		return nil, err
	}
	response, err := p.admin.ImportTasks(ctx, &pb.ImportTasksRequest{Tasks: p.Tasks})
	for _, result := range response.GetResults() {
		if result.Outcome == "refused" {
			refused = append(refused, skipLine("task", result.TaskId, result.Reason))
		}
	}
	return refused, err
}

// removeDisplaced ends, in one call, each registration that loses its folder or its chat.
func (p *plan) removeDisplaced(ctx context.Context) error {
	var folders []string
	for _, g := range p.current.Groups {
		if p.after[g.Folder].GetJid() != g.Jid {
			folders = append(folders, g.Folder)
		}
	}
	if len(folders) == 0 {
		return nil
	}
	removed, err := p.admin.RemoveGroup(ctx, &pb.RemoveGroupRequest{Folder: folders[0], OtherFolders: folders[1:]})
	if removed.GetFilesFault() != "" {
		p.printf("Removed %s, but for at least one, %s.\n", counted(len(folders), "group"), removed.FilesFault)
	}
	return err
}

func (p *plan) summarize(refused []string) error {
	p.printSection("Refused", refused)
	if len(p.changes)+len(p.Chats)+len(p.Tasks)+len(p.zones()) == 0 {
		p.printf("Nothing changed.\n")
	} else {
		p.printf("Imported %s, %s and %s.\n",
			counted(len(p.changes), "group"), counted(len(p.Chats), "chat"), counted(len(p.Tasks)-len(refused), "task"))
	}
	for _, z := range p.zones() {
		p.printf("Your %s time zone is %s.\n", z.name, *z.zone)
	}
	if p.repeats > 0 {
		p.printf("Left alone: %s imported before.\n", counted(p.repeats, "task"))
	}
	if rows := len(p.Skipped) + len(refused); rows > 0 {
		return fmt.Errorf("%s could not be imported; each is listed with its cause", counted(rows, "row"))
	}
	if slices.ContainsFunc(p.Tasks, func(t *pb.Task) bool { return p.held[t] }) {
		return errors.New("the held tasks will not run, and can keep agents from reading their task lists; " +
			"remove each with authority tasks cancel, and schedule anew those that you need")
	}
	return nil
}

func describeTask(t *pb.Task, dryRun *pb.ImportedTask) string {
	quote := printable.Quote
	text := fmt.Sprintf("%s in %s: %s, %s %s", quote(t.Id), t.Group, t.Status, t.ScheduleType, quote(t.ScheduleValue))
	if t.Timezone != "" {
		text += " in zone " + t.Timezone
	}
	text += ", author " + t.AuthorTier
	if dryRun.Historical {
		text += ", historical"
	}
	if dryRun.Due {
		text += ", due now"
	}
	return text + describeText(t)
}

// describeText shows the whole text of an active task, since that is what the owner agrees to.
func describeText(t *pb.Task) (text string) {
	if isActive(t) {
		text += "\n      prompt " + printable.Quote(t.Prompt)
	}
	if isActive(t) && t.Script != "" {
		text += "\n      script " + printable.Quote(t.Script)
	}
	return text
}

// marks starts a line of the plan, by whether it needs a yes.
var marks = map[bool]string{true: "? ", false: "  "}

func (p *plan) printSection(title string, lines []string) {
	if len(lines) > 0 {
		p.printf("%s:\n  %s\n\n", title, strings.Join(lines, "\n  "))
	}
}

func (p *plan) printf(format string, args ...any) {
	fmt.Fprint(p.out, printable.Text(fmt.Sprintf(format, args...)))
}

func counted(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
