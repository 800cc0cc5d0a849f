package server

import (
	"context"
	"errors"
	"path"
	"slices"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/host-authority/host-authority/internal/core"
	"github.com/host-authority/host-authority/internal/core/settings"
	"github.com/host-authority/host-authority/internal/wire/rpc"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

// CallOffline answers one unary call of the admin API from the data directory
// itself, for a command that runs while no service does. It holds the lock for
// that call alone, and fails with heldfs.ErrLocked if it cannot have it.
func CallOffline(ctx context.Context, config *settings.Settings, method string, request, response proto.Message) error {
	methods := pb.AdminService_ServiceDesc.Methods
	i := slices.IndexFunc(methods, func(m grpc.MethodDesc) bool { return m.MethodName == path.Base(method) })
	encoded, err := proto.Marshal(request)
	if err != nil {
		return err
	}
	a, err := Open(config, purposeOf(request))
	if errors.Is(err, core.ErrPauseDeferred) {
		return nil
	}
	if err != nil {
		return err
	}
	decode := func(into any) error { return proto.Unmarshal(encoded, into.(proto.Message)) }
	answer, err := methods[i].Handler(adminService{Authority: a}, ctx, decode, nil)
	if err != nil {
		_ = a.Close() // the refusal is what the owner needs to hear
		return rpc.Refusal(err, forOwner(err))
	}
	proto.Merge(response, answer.(proto.Message))
	return a.Close()
}

func purposeOf(request proto.Message) core.Purpose {
	var reads bool
	switch request := request.(type) {
	case *pb.StatusRequest, *pb.DiagnoseRequest, *pb.GetTelegramPairingRequest,
		*pb.PlanChargingRequest, *pb.DiagnoseChargingRequest:
		reads = true
	case *pb.SetPausedRequest:
		if request.GetPaused() {
			return core.Pausing
		}
	case *pb.TimezoneRequest:
		reads = request.GetZone() == ""
	case *pb.ImportTasksRequest:
		reads = request.GetDryRun()
	default:
		reads = strings.HasPrefix(string(proto.MessageName(request).Name()), "List")
	}
	if reads {
		return core.Reading
	}
	return core.Changing
}

// unlockIfOffline gives up the lock before a slow step that needs no store, if
// this is a command that only reads.
func (a *Authority) unlockIfOffline() error {
	if a.core.Purpose != core.Reading {
		return nil
	}
	return a.core.Unlock()
}
