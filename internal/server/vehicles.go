package server

import (
	"cmp"
	"context"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/host-authority/host-authority/internal/power/vehicle"
	"github.com/host-authority/host-authority/internal/power/vehicle/journal"
	"github.com/host-authority/host-authority/internal/power/vehicle/policy"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

const defaultJournalLimit = 1000

func (s agentService) Policy(ctx context.Context, request *pb.PolicyRequest) (*pb.PolicyResponse, error) {
	data, err := s.vehicles.Policy(ctx, request.GetGroup())
	if err != nil {
		return nil, err
	}
	return &pb.PolicyResponse{DataJson: string(data)}, nil
}

func (s agentService) Request(ctx context.Context, request *pb.RequestRequest) (*pb.RequestResponse, error) {
	reply, err := s.vehicles.Do(ctx, vehicle.Request{
		Request: announcing(ctx, request),
		Method:  request.GetMethod(), Path: request.GetPath(), Query: request.GetQuery(), Body: request.GetBodyJson(),
		Confirmation: request.Confirmation,
	})
	if err != nil {
		return nil, err
	}
	return &pb.RequestResponse{
		Status: int32(reply.Status), DataJson: string(reply.Data), DispatchedAtEpoch: reply.DispatchedAt,
	}, nil
}

func (s adminService) ListJournal(_ context.Context, request *pb.ListJournalRequest) (*pb.ListJournalResponse, error) {
	limit := cmp.Or(max(0, int(request.GetLimit())), defaultJournalLimit)
	commands, total, err := s.vehicles.Journal(request.GetIdPrefix(), request.GetUnresolved(), limit)
	if err != nil {
		return nil, err
	}
	return &pb.ListJournalResponse{Entries: each(commands, journalMessage), Total: int32(total)}, nil
}

func (s adminService) ResolveJournal(
	_ context.Context, request *pb.ResolveJournalRequest,
) (*pb.ResolveJournalResponse, error) {
	command, err := s.vehicles.Resolve(request.GetId(), request.GetFinding())
	if err != nil {
		return nil, err
	}
	return &pb.ResolveJournalResponse{Entry: journalMessage(command)}, nil
}

func journalMessage(c *vehicle.JournalEntry) *pb.JournalEntry {
	entry := &pb.JournalEntry{
		Id: c.ID, State: string(c.State), Time: timestamppb.New(c.Time), Note: c.Note,
		Group: c.Folder, Jid: c.JID, RequestId: c.RequestID, Vin: c.VIN, Action: c.Action,
	}
	if c.Receipt != nil {
		entry.Status = int32(c.Receipt.Status)
		if journal.Succeeded(c.Receipt.Status) {
			entry.Result = &c.Receipt.Accepted
		}
	}
	return entry
}

func (s adminService) ListVehicles(ctx context.Context, _ *pb.ListVehiclesRequest) (*pb.ListVehiclesResponse, error) {
	if err := s.unlockIfOffline(); err != nil {
		return nil, err
	}
	vehicles, err := s.vehicles.Vehicles(ctx)
	return &pb.ListVehiclesResponse{Vehicles: each(vehicles, func(v policy.Vehicle) *pb.Vehicle {
		return &pb.Vehicle{Vin: v.VIN, Alias: v.Alias}
	})}, err
}
