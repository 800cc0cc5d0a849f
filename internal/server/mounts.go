package server

import (
	"cmp"
	"context"
	"os"

	"github.com/host-authority/host-authority/internal/ipc"
	"github.com/host-authority/host-authority/internal/mount"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

func (s adminService) PlanMounts(_ context.Context, request *pb.PlanMountsRequest) (*pb.PlanMountsResponse, error) {
	executable, err := os.Executable()
	if err != nil {
		return nil, err
	}
	plan, err := mount.Planner{Core: s.core, Executable: executable}.Plan(mount.Request{
		Folder:  request.GetFolder(),
		Session: cmp.Or(ipc.Session(request.GetSession()), ipc.DefaultSession),
		Project: request.GetProject(),
		Extras: each(request.GetAdditionalMounts(), func(m *pb.AdditionalMount) mount.Extra {
			return mount.Extra{HostPath: m.GetHostPath(), Name: m.GetName(), Writable: m.GetWritable()}
		}),
		ByDescriptor: request.GetByDescriptor(),
	})
	if err != nil {
		return nil, err
	}
	return &pb.PlanMountsResponse{
		Mounts: each(plan.Mounts, func(m mount.Mount) *pb.Mount {
			return &pb.Mount{Source: m.Source, Target: m.Target, Writable: m.Writable, Opaque: m.Opaque}
		}),
		Environment: plan.Environment, User: plan.User, HiddenPaths: plan.Hidden, Notes: plan.Notes,
	}, nil
}
