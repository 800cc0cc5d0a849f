package server

import (
	"context"
	"errors"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/host-authority/host-authority/internal/core/gate"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

func (s adminService) Status(context.Context, *pb.StatusRequest) (*pb.StatusResponse, error) {
	response := &pb.StatusResponse{
		DataDir: s.core.Settings.DataDir,
		Paused:  s.core.Pause.Check() != nil,
		Groups:  int32(len(s.core.Groups.All())),
		Bridges: s.bridges.attached(),

		RestoreAdvice: s.restoreAdvice(),

		AdminSocket: s.core.Settings.AdminSocket(),
		AgentSocket: s.core.Settings.AgentSocket(),
	}
	if !s.startedAt.IsZero() {
		response.StartedAt = timestamppb.New(s.startedAt)
	}
	faults := []error{s.checkStores(), s.checkSpace(), s.core.Log.Sync()}
	powers, counts := map[gate.Power]*pb.PowerStatus{}, map[string]int32{}
	for _, power := range s.powers {
		health := power.Health()
		message := &pb.PowerStatus{Name: health.Name, Enabled: health.On, Fault: textOf(health.Fault)}
		for _, gauge := range health.Gauges {
			count := &pb.Count{Name: gauge.Name, Label: gauge.Label, Value: int32(gauge.Value)}
			message.Counts = append(message.Counts, count)
			counts[gauge.Name] = int32(gauge.Value)
		}
		powers[power] = message
		response.Powers = append(response.Powers, message)
		faults = append(faults, health.Unreadable)
	}
	response.StorageFault = textOf(errors.Join(faults...))

	response.TessieEnabled, response.PolicyFault = powers[s.vehicles].GetEnabled(), powers[s.vehicles].GetFault()
	response.HarnessesEnabled, response.TasksEnabled = powers[s.harnesses].GetEnabled(), powers[s.tasks].GetEnabled()
	response.QueueDepth, response.UncertainCommands = counts["queue_depth"], counts["uncertain_commands"]
	response.PendingApprovals, response.Runners = counts["pending_approvals"], counts["runners"]
	response.Tasks, response.DueTasks = counts["tasks"], counts["due_tasks"]
	response.RunningTasks, response.UncertainRuns = counts["running_tasks"], counts["uncertain_runs"]
	return response, nil
}

func textOf(err error) string {
	if err == nil {
		return ""
	}
	return forOwner(err)
}
