package owner

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"google.golang.org/grpc/status"

	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/importer"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

// importPlan is what an import would change, and what it leaves.
type importPlan struct {
	current []group.Group
	changes []importer.Change
	roster  importer.Roster // after the changes
	chats   []group.Chat
	tasks   []plannedTask
	// zone is empty if it stays.
	zone, oldZone string

	absent  []string // folders that the database lacks
	skipped []string
	repeats int // tasks that were imported before
}

type plannedTask struct {
	*importer.Task
	historical, due bool
}

func (p *importPlan) empty() bool {
	return len(p.changes)+len(p.chats)+len(p.tasks) == 0 && p.zone == ""
}

func planImport(ctx context.Context, admin pb.AdminServiceClient, source *importer.Source) (p *importPlan, err error) {
	p = &importPlan{skipped: source.Skipped}
	if p.current, err = registeredGroups(ctx, admin); err != nil {
		return nil, err
	}
	p.changes = importer.Changes(p.current, source.Groups)
	p.roster = importer.After(p.current, p.changes)
	for _, g := range p.current {
		if _, stays := p.roster[g.Folder]; stays && !slices.ContainsFunc(source.Groups, func(other group.Group) bool { return other.Folder == g.Folder }) {
			p.absent = append(p.absent, g.Folder)
		}
	}

	reported, err := admin.ListChats(ctx, &pb.ListChatsRequest{})
	if err != nil {
		return nil, err
	}
	var chats []group.Chat
	for _, chat := range reported.GetChats() {
		chats = append(chats, group.Chat{JID: chat.GetJid(), Name: chat.GetName(), LastActivity: chat.GetLastActivity()})
	}
	p.chats = importer.NewChats(chats, source.Chats)

	if source.Zone != "" {
		now, err := admin.Timezone(ctx, &pb.TimezoneRequest{})
		if err != nil {
			return nil, err
		}
		if now.GetZone() != source.Zone {
			p.zone, p.oldZone = source.Zone, now.GetZone()
		}
	}
	return p, p.rehearse(ctx, admin, source.Tasks)
}

func registeredGroups(ctx context.Context, admin pb.AdminServiceClient) (groups []group.Group, err error) {
	response, err := admin.ListGroups(ctx, &pb.ListGroupsRequest{})
	for _, g := range response.GetGroups() {
		tier, err := group.ParseTier(g.GetTier())
		if err != nil {
			return nil, err
		}
		groups = append(groups, group.Group{
			Folder: g.GetFolder(), JID: g.GetJid(), Tier: tier, Name: g.GetName(), AddedAt: g.GetAddedAt().AsTime(),
			ContainerConfig: g.GetContainerConfigJson(), RequiresTrigger: g.RequiresTrigger,
		})
	}
	return groups, err
}

// rehearse has the authority say which of tasks it would take.
func (p *importPlan) rehearse(ctx context.Context, admin pb.AdminServiceClient, tasks []importer.Task) error {
	if len(tasks) == 0 {
		return nil
	}
	request := &pb.ImportTasksRequest{DryRun: true, PlannedGroups: map[string]string{}}
	for folder, g := range p.roster {
		request.PlannedGroups[folder] = g.JID
	}
	for i := range tasks {
		message := p.taskMessage(&tasks[i])
		message.ChatJid = "" // a folder that is to be rebound still has its old chat
		request.Tasks = append(request.Tasks, message)
	}
	response, err := admin.ImportTasks(ctx, request)
	for i, result := range response.GetResults() {
		switch t := &tasks[i]; {
		case result.GetOutcome() == "already_imported":
			p.repeats++
		case result.GetOutcome() != "imported":
			p.skipped = append(p.skipped, importer.Skip("task", t.ID, result.GetReason()))
		case !p.roster.Holds(t):
			p.skipped = append(p.skipped, importer.Skip("task", t.ID, fmt.Sprintf("folder %s is not registered to its chat %q", t.Folder, t.JID)))
		default:
			p.tasks = append(p.tasks, plannedTask{Task: t, historical: result.GetHistorical(), due: result.GetDue()})
		}
	}
	return err
}

func (p *importPlan) taskMessage(t *importer.Task) *pb.Task {
	return &pb.Task{
		Id: t.ID, Group: t.Folder, ChatJid: t.JID, Prompt: t.Prompt, Script: t.Script,
		ScheduleType: t.Type, ScheduleValue: t.Value, Timezone: t.Zone, ContextMode: t.Context,
		Status: string(t.Status), NextRun: t.NextRun, ContinuationCycleId: t.Continuation,
		AuthorTier: p.roster.AuthorTier(t).String(),
	}
}

// apply makes the changes, and returns a line for each task that was refused after all.
func (p *importPlan) apply(ctx context.Context, admin pb.AdminServiceClient) (refused []string, err error) {
	now, err := registeredGroups(ctx, admin)
	if err != nil {
		return nil, err
	}
	// Or a tier that was lowered meanwhile would be raised again unasked.
	if !reflect.DeepEqual(now, p.current) {
		return nil, errors.New("the groups changed after the plan was made, so nothing was imported; run the import again")
	}
	for _, step := range []func(context.Context, pb.AdminServiceClient) error{p.applyGroups, p.applyChats, p.applyZone} {
		if err := step(ctx, admin); err != nil {
			return nil, stoppedPartWay(err)
		}
	}
	if len(p.tasks) == 0 {
		return nil, nil
	}
	request := &pb.ImportTasksRequest{}
	for _, t := range p.tasks {
		request.Tasks = append(request.Tasks, p.taskMessage(t.Task))
	}
	response, err := admin.ImportTasks(ctx, request)
	if err != nil {
		return nil, stoppedPartWay(err)
	}
	for _, result := range response.GetResults() {
		if result.GetOutcome() == "refused" {
			refused = append(refused, importer.Skip("task", result.GetTaskId(), result.GetReason()))
		}
	}
	return refused, nil
}

func stoppedPartWay(err error) error {
	return fmt.Errorf("the import stopped part-way: %s; run it again to finish", status.Convert(err).Message())
}

func (p *importPlan) applyGroups(ctx context.Context, admin pb.AdminServiceClient) (err error) {
	for _, folder := range importer.Removals(p.changes) {
		if _, err := admin.RemoveGroup(ctx, &pb.RemoveGroupRequest{Folder: folder}); err != nil {
			return err
		}
	}
	for _, change := range p.changes {
		g, tier := change.Group, change.Group.Tier.String()
		if change.Before == nil {
			_, err = admin.AddGroup(ctx, &pb.AddGroupRequest{Group: &pb.Group{
				Folder: g.Folder, Jid: g.JID, Tier: tier, Name: g.Name, ContainerConfigJson: g.ContainerConfig, RequiresTrigger: g.RequiresTrigger,
			}})
		} else {
			_, err = admin.SetGroup(ctx, &pb.SetGroupRequest{
				Folder: g.Folder, Tier: &tier, Name: &g.Name, ContainerConfigJson: &g.ContainerConfig, RequiresTrigger: g.RequiresTrigger,
			})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (p *importPlan) applyChats(ctx context.Context, admin pb.AdminServiceClient) error {
	if len(p.chats) == 0 {
		return nil
	}
	request := &pb.ReportChatsRequest{}
	for _, chat := range p.chats {
		request.Chats = append(request.Chats, &pb.Chat{Jid: chat.JID, Name: chat.Name, LastActivity: chat.LastActivity})
	}
	_, err := admin.ReportChats(ctx, request)
	return err
}

// applyZone comes before the tasks, whose due times it would otherwise move.
func (p *importPlan) applyZone(ctx context.Context, admin pb.AdminServiceClient) error {
	if p.zone == "" {
		return nil
	}
	_, err := admin.Timezone(ctx, &pb.TimezoneRequest{Zone: p.zone})
	return err
}
