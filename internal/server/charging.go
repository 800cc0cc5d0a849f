package server

import (
	"context"
	"slices"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/host-authority/host-authority/internal/core/gate"
	"github.com/host-authority/host-authority/internal/workflow/charge"
	"github.com/host-authority/host-authority/internal/workflow/drive"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

func tripOf(m *pb.ChargeEstimate) charge.Trip {
	return charge.Trip{Vehicle: m.GetVehicle(), Km: m.GetDistanceKm(), Departure: m.GetDeparture().AsTime()}
}

func (s adminService) PlanCharging(ctx context.Context, _ *pb.PlanChargingRequest) (*pb.PlanChargingResponse, error) {
	plan, err := s.charger.Plan(ctx)
	if err != nil {
		return nil, err
	}
	cars := each(plan.Outcomes, func(o charge.Outcome) *pb.PlannedCar {
		return &pb.PlannedCar{
			Vehicle: o.Vehicle, Kind: string(o.Kind), Limit: int32(o.Limit), RequiredPercent: int32(o.RequiredPercent),
			Drives: each(o.Drives, plannedDrive), Text: o.ForOwner(), Details: o.Details, Fix: o.Fix,
		}
	})
	return &pb.PlanChargingResponse{Heading: plan.Heading, HomeTimezone: plan.HomeZone, Cars: cars}, nil
}

func plannedDrive(d drive.Drive) *pb.PlannedDrive {
	return &pb.PlannedDrive{Start: timestamppb.New(d.Start), End: timestamppb.New(d.End), Destination: d.To, Km: d.Km}
}

func (s adminService) DiagnoseCharging(
	context.Context, *pb.DiagnoseChargingRequest,
) (*pb.DiagnoseChargingResponse, error) {
	faults := slices.DeleteFunc(s.workflows.Diagnose(), func(f gate.Finding) bool { return f.Result != gate.Fail })
	return &pb.DiagnoseChargingResponse{Findings: each(append(faults, s.charger.Diagnose()...), findingMessage)}, nil
}
