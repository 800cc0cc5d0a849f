package server

import (
	"context"
	"os"

	"github.com/host-authority/host-authority/internal/confine/mount"
	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/power/harness/registry"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

func (s adminService) PlanMounts(_ context.Context, request *pb.PlanMountsRequest) (*pb.PlanMountsResponse, error) {
	executable, err := os.Executable()
	if err != nil {
		return nil, err
	}
	planner := mount.Planner{Core: s.core, Executable: executable, HarnessFiles: registry.Protected}
	plan, err := planner.Plan(mount.Request{
		Folder:  request.GetFolder(),
		Session: request.GetSession(),
		Project: request.GetProject(),
		Extras: each(request.GetAdditionalMounts(), func(m *pb.AdditionalMount) mount.Extra {
			return mount.Extra{HostPath: m.GetHostPath(), Name: m.GetName(), Writable: m.GetWritable()}
		}),
		ByDescriptor: request.GetByDescriptor(),
	})
	if err != nil {
		return nil, err
	}
	s.abilities.publish(request.GetFolder())
	if err := s.refreshSnapshot(request.GetFolder()); err != nil {
		plan.Notes = append(plan.Notes, "the task snapshot could not be refreshed: "+err.Error())
	}
	return &pb.PlanMountsResponse{
		Mounts: each(plan.Mounts, func(m mount.Mount) *pb.Mount {
			return &pb.Mount{Source: m.Source, Target: m.Target, Writable: m.Writable, Opaque: m.Opaque}
		}),
		Environment: plan.Environment, User: plan.User, HiddenPaths: plan.Hidden, Notes: plan.Notes,
	}, nil
}

// refreshSnapshot lets a container start with a fresh declaration, however long
// its group's tasks have been left alone.
func (s adminService) refreshSnapshot(folder string) error {
	g, err := s.core.Groups.Identify(folder)
	if err == nil && g.Tier >= group.Trusted && s.core.Settings.TasksEnabled && !s.startedAt.IsZero() {
		_, err = s.tasks.Snapshot(folder)
	}
	return err
}
