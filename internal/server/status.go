package server

import (
	"context"
	"errors"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/host-authority/host-authority/internal/server/doctor"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

func (s adminService) Status(context.Context, *pb.StatusRequest) (*pb.StatusResponse, error) {
	config := s.core.Settings
	unresolved, journalErr := s.tessie.Unresolved()
	tasks, tasksErr := s.tasks.Summary()
	response := &pb.StatusResponse{
		DataDir: config.DataDir, StorageFault: textOf(errors.Join(doctor.StorageFault(s.core), journalErr, tasksErr)),
		Paused: s.core.Pause.Check() != nil, Groups: int32(len(s.core.Groups.All())), Bridges: s.bridges.attached(),

		TessieEnabled: config.TessieEnabled, QueueDepth: int32(s.tessie.QueueDepth()), UncertainCommands: int32(len(unresolved)),

		HarnessesEnabled: config.HarnessRegistry != "", PendingApprovals: int32(s.harnesses.PendingApprovals()),

		TasksEnabled: config.TasksEnabled, Tasks: int32(tasks.Stored), DueTasks: int32(tasks.Due),
		Runners: int32(tasks.Runners), RunningTasks: int32(tasks.Running), UncertainRuns: int32(tasks.Uncertain),
	}
	if config.TessieEnabled {
		response.PolicyFault = textOf(s.tessie.PolicyErr())
	}
	if !s.startedAt.IsZero() {
		response.StartedAt = timestamppb.New(s.startedAt)
	}
	return response, nil
}

func textOf(err error) string {
	if err == nil {
		return ""
	}
	return forOwner(err)
}

func (s adminService) Diagnose(ctx context.Context, _ *pb.DiagnoseRequest) (*pb.DiagnoseResponse, error) {
	findings := doctor.Examine(ctx, doctor.Patient{
		Core: s.core, Tessie: s.tessie, Harnesses: s.harnesses, Tasks: s.tasks, Serving: !s.startedAt.IsZero(),
		Bridges: each(s.bridges.attached(), func(b *pb.AttachBridgeRequest) doctor.Bridge {
			return doctor.Bridge{IPCDir: b.GetIpcDir(), Confinement: b.GetConfinement(), Problems: b.GetProblems()}
		}),
	})
	return &pb.DiagnoseResponse{Findings: each(findings, func(f doctor.Finding) *pb.Finding {
		return &pb.Finding{Check: f.Check, Result: string(f.Result), Detail: f.Detail, Fix: f.Fix}
	})}, nil
}
