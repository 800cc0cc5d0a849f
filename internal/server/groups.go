package server

import (
	"context"
	"errors"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/wire/refusal"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

func groupMessage(g *group.Group) *pb.Group {
	return &pb.Group{
		Folder: g.Folder, Jid: g.JID, Tier: g.Tier.String(), Name: g.Name, AddedAt: timestamppb.New(g.AddedAt),
		ContainerConfigJson: g.ContainerConfig, RequiresTrigger: g.RequiresTrigger,
	}
}

func groupOf(message *pb.Group) (group.Group, error) {
	tier, err := group.ParseTier(message.GetTier())
	g := group.Group{
		Folder: message.GetFolder(), JID: message.GetJid(), Tier: tier, Name: message.GetName(),
		ContainerConfig: message.GetContainerConfigJson(),
	}
	if message != nil {
		g.RequiresTrigger = message.RequiresTrigger
	}
	return g, refusal.InvalidRequest.Wrap(err)
}

func (s adminService) AddGroup(_ context.Context, request *pb.AddGroupRequest) (*pb.AddGroupResponse, error) {
	given, err := groupOf(request.GetGroup())
	if err != nil {
		return nil, err
	}
	g, err := s.core.Groups.Add(given)
	if err != nil {
		return nil, err
	}
	return &pb.AddGroupResponse{Group: groupMessage(g)}, nil
}

func (s adminService) ImportGroups(
	_ context.Context, request *pb.ImportGroupsRequest,
) (_ *pb.ImportGroupsResponse, err error) {
	groups := make([]group.Group, len(request.GetGroups()))
	for i, message := range request.GetGroups() {
		if groups[i], err = groupOf(message); err != nil {
			return nil, err
		}
	}
	return &pb.ImportGroupsResponse{}, s.core.Groups.Import(groups)
}

func (s adminService) ListGroups(context.Context, *pb.ListGroupsRequest) (*pb.ListGroupsResponse, error) {
	return &pb.ListGroupsResponse{Groups: each(s.core.Groups.All(), groupMessage)}, nil
}

func (s adminService) SetGroup(_ context.Context, request *pb.SetGroupRequest) (*pb.SetGroupResponse, error) {
	tier, err := group.ParseTier(request.GetTier())
	if request.Tier != nil && err != nil {
		return nil, refusal.InvalidRequest.Wrap(err)
	}
	g, err := s.core.Groups.Update(request.GetFolder(), func(g *group.Group) {
		if request.Tier != nil {
			g.Tier = tier
		}
		if request.Name != nil {
			g.Name = request.GetName()
		}
		if request.ContainerConfigJson != nil {
			g.ContainerConfig = request.GetContainerConfigJson()
		}
		if request.RequiresTrigger != nil {
			g.RequiresTrigger = request.RequiresTrigger
		}
	})
	if err != nil {
		return nil, err
	}
	return &pb.SetGroupResponse{Group: groupMessage(g)}, nil
}

func (s adminService) RemoveGroup(_ context.Context, request *pb.RemoveGroupRequest) (*pb.RemoveGroupResponse, error) {
	err := s.core.Groups.Remove(append(request.GetOtherFolders(), request.GetFolder())...)
	if errors.Is(err, group.ErrFilesLeft) {
		return &pb.RemoveGroupResponse{FilesFault: textOf(err)}, nil
	}
	return &pb.RemoveGroupResponse{}, err
}

func (s adminService) ReportChats(_ context.Context, request *pb.ReportChatsRequest) (*pb.ReportChatsResponse, error) {
	chats := each(request.GetChats(), func(c *pb.Chat) group.Chat {
		return group.Chat{JID: c.GetJid(), Name: c.GetName(), LastActivity: c.GetLastActivity()}
	})
	return &pb.ReportChatsResponse{}, s.core.Groups.ReportChats(chats, request.GetReplace())
}

func (s adminService) ListChats(context.Context, *pb.ListChatsRequest) (*pb.ListChatsResponse, error) {
	chats, err := s.core.Groups.Chats()
	return &pb.ListChatsResponse{Chats: each(chats, func(c group.Chat) *pb.Chat {
		return &pb.Chat{Jid: c.JID, Name: c.Name, LastActivity: c.LastActivity}
	})}, err
}
