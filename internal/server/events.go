package server

import (
	"context"

	"github.com/go-json-experiment/json"

	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/wire/refusal"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

func (s adminService) ListEvents(request *pb.ListEventsRequest, stream pb.AdminService_ListEventsServer) (err error) {
	filter := audit.Filter{Group: request.GetGroup(), Since: request.GetSince().AsTime()}
	if request.GetUntil() != nil {
		filter.Until = request.GetUntil().AsTime()
	}
	if request.GetKind() != "" {
		if filter.Kind, err = audit.ParseKind(request.GetKind()); err != nil {
			return refusal.InvalidRequest.Wrap(err)
		}
	}
	send := func(record *audit.Record) error {
		encoded, err := json.Marshal(record)
		if err != nil {
			return err
		}
		return stream.Send(&pb.ListEventsResponse{RecordJson: string(encoded)})
	}
	reader := audit.NewReader(s.core.Stores.Authority, filter)
	if request.GetFollow() {
		return reader.Follow(stream.Context(), send)
	}
	return reader.Read(send)
}

func (s adminService) SetPaused(_ context.Context, request *pb.SetPausedRequest) (*pb.SetPausedResponse, error) {
	if request.GetOnlyMoved() && !request.GetPaused() {
		return &pb.SetPausedResponse{}, s.core.Pause.ResumeAfterMove()
	}
	response := &pb.SetPausedResponse{RestoreAdvice: s.restoreAdvice()}
	return response, s.core.Pause.Set(request.GetPaused())
}
