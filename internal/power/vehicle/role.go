package vehicle

import (
	"context"

	"github.com/go-json-experiment/json"

	"github.com/host-authority/host-authority/internal/core/gate"
	"github.com/host-authority/host-authority/internal/power/vehicle/policy"
	"github.com/host-authority/host-authority/internal/wire/operation"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// ownRole is the policy as one chat sees it: no JID in it but its own.
type ownRole struct {
	Version        int              `json:"schema_version"`
	OwnerChats     []string         `json:"owner_chats"`
	ControlChats   []string         `json:"control_chats"`
	ReadChats      []string         `json:"read_chats"`
	Vehicles       []policy.Vehicle `json:"vehicles"`
	DefaultVehicle *string          `json:"default_vehicle"`
	Watch          struct {
		LowBatteryPercent *int `json:"low_battery_percent"`
	} `json:"watch"`
}

// Policy returns, as JSON, the caller's own role and the vehicles it may name.
func (b *Broker) Policy(ctx context.Context, folder string) ([]byte, error) {
	a := &access{Broker: b, call: b.gate.Begin(gate.Request{Folder: folder}, "policy"), least: operation.Read}
	return gate.Read(a.call, func() ([]byte, error) { return a.ownRole(ctx, false) })
}

// ownRole names the vehicles that the policy lists, unless only Tessie can say
// which it admits or onlyAdmitted is set.
func (a *access) ownRole(ctx context.Context, onlyAdmitted bool) ([]byte, error) {
	if err := a.Authorize(); err != nil {
		return nil, err
	}
	view := ownRole{Version: 1, Vehicles: a.policy.Vehicles}
	if a.policy.NonArchived || onlyAdmitted {
		list, err := a.readList(ctx)
		if err != nil {
			return nil, err
		}
		view.Vehicles = list.Admit(a.policy).Vehicles
	}
	view.DefaultVehicle, view.Watch.LowBatteryPercent = a.policy.DefaultVehicle, a.policy.LowBatteryPercent
	own := []string{a.call.Caller.JID}
	switch a.role {
	case operation.Owner:
		view.OwnerChats = own
	case operation.Control:
		view.ControlChats = own
	default:
		view.ReadChats = own
	}
	data, err := json.Marshal(&view)
	return data, refusal.Internal.Wrap(err)
}
