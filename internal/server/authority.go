// Package server puts the powers on the two sockets. It translates between
// proto and domain types, and decides nothing.
package server

import (
	"context"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/host-authority/host-authority/internal/core"
	"github.com/host-authority/host-authority/internal/core/gate"
	"github.com/host-authority/host-authority/internal/core/settings"
	"github.com/host-authority/host-authority/internal/power/harness"
	"github.com/host-authority/host-authority/internal/power/task"
	"github.com/host-authority/host-authority/internal/power/vehicle"
	"github.com/host-authority/host-authority/internal/upstream/telegram"
	"github.com/host-authority/host-authority/internal/wire/rpc"
	"github.com/host-authority/host-authority/internal/workflow"
	"github.com/host-authority/host-authority/internal/workflow/charge"
	"github.com/host-authority/host-authority/internal/workflow/late"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

// Authority is the open data directory with its powers.
type Authority struct {
	core      *core.Core
	vehicles  *vehicle.Broker
	harnesses *harness.Broker
	tasks     *task.Scheduler
	workflows *workflow.Host
	charger   *charge.Charger
	late      *late.Workflow
	telegram  *telegram.Bot
	powers    []gate.Power
	bridges   bridges
	abilities *abilities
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
func Open(config *settings.Settings, purpose core.Purpose) (*Authority, error) {
	c, err := core.Open(config, purpose)
	if err != nil {
		return nil, err
	}
	a := &Authority{core: c, vehicles: vehicle.New(c), harnesses: harness.New(c), tasks: task.New(c)}
	a.abilities = newAbilities(c)
	a.workflows = workflow.NewHost(c, a.vehicles)
	a.charger = charge.New(a.workflows, a.vehicles)
	a.late = late.New(a.workflows)
	a.telegram = telegram.New(c, a.statusForPhone, a.late.RevokeAll)
	a.powers = []gate.Power{a.vehicles, a.harnesses, a.tasks, desk{c.Desk}, &notices{Outbox: c.Notices}, a.telegram}
	return a, nil
}

// Close closes the data directory, once no call is under way.
func (a *Authority) Close() error {
	for _, power := range a.powers {
		power.Close()
	}
	a.late.Close()
	a.workflows.Close()
	return a.core.Close()
}

// envelope is what the messages of every request with an effect have in common.
type envelope interface {
	GetGroup() string
	GetRequestId() string
	GetWrittenAt() *timestamppb.Timestamp
}

// requestOf dates a request that gives no time by its arrival.
func requestOf(message envelope) gate.Request {
	request := gate.Request{Folder: message.GetGroup(), ID: message.GetRequestId(), WrittenAt: time.Now()}
	if given := message.GetWrittenAt(); given != nil {
		request.WrittenAt = given.AsTime()
	}
	return request
}

// announcing is requestOf for a request that may wait. Its first wait sends the
// response's headers, which tell the bridge that the request has its place.
func announcing(ctx context.Context, message envelope) gate.Request {
	request := requestOf(message)
	request.Withdrawn = len(metadata.ValueFromIncomingContext(ctx, rpc.WithdrawnHeader)) > 0
	request.OnWait = func(wait gate.Wait) { _ = grpc.SendHeader(ctx, metadata.Pairs(rpc.WaitHeader, string(wait))) }
	return request
}

// each translates a list, one element at a time.
func each[From, To any](list []From, translate func(From) To) []To {
	translated := make([]To, len(list))
	for i, element := range list {
		translated[i] = translate(element)
	}
	return translated
}
