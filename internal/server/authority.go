// Package server puts the powers on the two sockets. It translates between
// proto and domain types, and decides nothing.
package server

import (
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/host-authority/host-authority/internal/core"
	"github.com/host-authority/host-authority/internal/core/settings"
	"github.com/host-authority/host-authority/internal/power/harness"
	"github.com/host-authority/host-authority/internal/power/task"
	"github.com/host-authority/host-authority/internal/power/vehicle"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

// Authority is the open data directory with its three powers.
type Authority struct {
	core      *core.Core
	tessie    *vehicle.Broker
	harnesses *harness.Runner
	tasks     *task.Scheduler
	bridges   bridges
	// startedAt is zero unless the authority is serving its sockets.
	startedAt time.Time
}

type agentService struct {
	pb.UnimplementedAuthorityServiceServer
	*Authority
}

type adminService struct {
	pb.UnimplementedAdminServiceServer
	*Authority
}

// Open locks and opens the data directory.
func Open(config *settings.Settings) (*Authority, error) {
	c, err := core.Open(config)
	if err != nil {
		return nil, err
	}
	return &Authority{core: c, tessie: vehicle.New(c), harnesses: harness.New(c), tasks: task.New(c)}, nil
}

// Close closes the data directory, once no call is under way.
func (a *Authority) Close() error {
	a.tasks.Close()
	a.harnesses.Close()
	a.tessie.Close()
	return a.core.Close()
}

// writtenAt is when the agent asked: the time given, or else the call's arrival.
func writtenAt(given *timestamppb.Timestamp) time.Time {
	if given == nil {
		return time.Now()
	}
	return given.AsTime()
}

// each translates a list, one element at a time.
func each[From, To any](list []From, translate func(From) To) []To {
	translated := make([]To, len(list))
	for i, element := range list {
		translated[i] = translate(element)
	}
	return translated
}
