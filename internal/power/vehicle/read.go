package vehicle

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/host-authority/host-authority/internal/core/gate"
	"github.com/host-authority/host-authority/internal/power/vehicle/fleet"
	"github.com/host-authority/host-authority/internal/power/vehicle/journal"
	"github.com/host-authority/host-authority/internal/wire/operation"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// How many reads may wait on Tessie at once.
const (
	maxReads         = 32
	maxReadsPerGroup = 8
	// maxPeriodReads bounds memory: only a read of a period, such as drives, lets
	// the caller choose an answer as large as upstream.MaxBodyBytes.
	maxPeriodReads = 8
)

var null = []byte("null")

func (a *access) read(ctx context.Context, asked *operation.Call) (reply Reply, err error) {
	if err := a.Authorize(); err != nil { // check: role-before-read
		return Reply{}, err
	}
	switch {
	case asked.Arg(operation.NamesOnly.Name) != "":
		reply.Status = http.StatusOK
		reply.Data, err = a.ownRole(ctx, true)
	case asked.Op == operation.Vehicles:
		reply, err = a.readVehicles(ctx)
	default:
		reply, err = a.readVehicle(ctx, asked)
	}
	if errors.Is(err, operation.ErrTooLarge) || len(reply.Data) > operation.MaxDataBytes {
		return Reply{}, refusal.ReplyTooLarge.Errorf("the answer is over %d bytes, which is the limit",
			operation.MaxDataBytes)
	}
	if err == nil {
		a.call.Event.Status = reply.Status
	}
	return reply, err
}

// readList fetches the vehicle list for a read, and then authorizes the caller again.
func (a *access) readList(ctx context.Context) (*fleet.List, error) {
	err := a.enter(
		gate.Bound{Scope: "reads", Max: maxReads},
		gate.Bound{Scope: "reads of " + a.call.Folder, Max: maxReadsPerGroup})
	if err != nil {
		return nil, err
	}
	return a.fetchAndReauthorize(ctx)
}

// fetchAndReauthorize tells a caller that was revoked meanwhile nothing of the fetch, not even its failure.
func (a *access) fetchAndReauthorize(ctx context.Context) (*fleet.List, error) {
	list, fetchErr := a.fetchList(ctx)
	if err := a.reauthorize(); err != nil { // check: role-after-list
		return nil, err
	}
	return list, fetchErr
}

// reauthorize follows a read's wait, during which anything may have changed.
func (a *access) reauthorize() error {
	if err := a.call.Identify(); err != nil {
		return err
	}
	return a.Authorize()
}

func (a *access) readVehicles(ctx context.Context) (Reply, error) {
	list, err := a.readList(ctx)
	if status, ok := errors.AsType[listStatus](err); ok {
		return Reply{Status: int(status), Data: null}, nil
	}
	if err != nil {
		return Reply{}, err
	}
	data, err := list.Admit(a.policy).Project(a.role)
	return Reply{Status: http.StatusOK, Data: data}, refusal.Provider.Wrap(err)
}

func (a *access) readVehicle(ctx context.Context, asked *operation.Call) (Reply, error) {
	if a.vin == "" && !a.policy.NonArchived {
		if _, err := a.choose(asked, a.policy.Vehicles); err != nil {
			return Reply{}, err
		}
	}
	list, err := a.readList(ctx)
	if err != nil {
		return Reply{}, err
	}
	admitted := list.Admit(a.policy)
	if a.vin == "" {
		if _, err := a.choose(asked, admitted.Vehicles); err != nil {
			return Reply{}, err
		}
	}
	if _, err := admitted.Find(a.vin); err != nil { // check: admitted-before-read
		return Reply{}, err
	}
	if asked.Op == operation.State {
		if state := list.State(a.vin); operation.IsWholeState(state) {
			return a.project(asked, http.StatusOK, state)
		}
	}
	if err := a.awaitRoomFor(ctx, asked.Op); err != nil { // check: period-reads-take-turns
		return Reply{}, err
	}
	response, err := a.get(ctx, asked.Target())
	if err != nil {
		return Reply{}, err
	}
	if err := a.reauthorize(); err != nil { // check: role-after-read
		return Reply{}, err
	}
	if _, err := list.Admit(a.policy).Find(a.vin); err != nil { // check: admitted-after-read
		return Reply{}, err
	}
	if !journal.Succeeded(response.Status) {
		return Reply{Status: response.Status, Data: null}, nil
	}
	return a.project(asked, response.Status, response.Body)
}

// awaitRoomFor has a read of a period wait until it is one of maxPeriodReads.
func (a *access) awaitRoomFor(ctx context.Context, op *operation.Operation) error {
	if !slices.ContainsFunc(op.Params, func(p operation.Param) bool { return p.Name == "from" }) {
		return nil
	}
	place := a.periodReads.Join("", time.Now())
	a.call.Defer(place.Leave)
	if !place.Behind {
		return nil
	}
	a.call.Announce(gate.ForTurn)
	if err := place.Wait(ctx); err != nil {
		return err
	}
	return a.reauthorize()
}

func (a *access) project(asked *operation.Call, status int, answer []byte) (Reply, error) {
	data, err := asked.Op.Project(nil, answer, a.role)
	return Reply{Status: status, Data: data}, refusal.Provider.Wrap(err)
}
