package vehicle

import (
	"context"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/host-authority/host-authority/internal/core/audit"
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
	event := audit.Event{Kind: audit.KindTessie, Action: "policy", Group: folder}
	data, err := b.ownRole(ctx, folder, &event)
	if err := b.conclude(event, err); err != nil {
		return nil, err
	}
	return data, nil
}

func (b *Broker) ownRole(ctx context.Context, folder string, event *audit.Event) ([]byte, error) {
	c, err := b.identify(folder, time.Now(), event)
	if err != nil {
		return nil, err
	}
	if err := b.authorize(c, operation.Read); err != nil {
		return nil, err
	}
	view := ownRole{Version: 1, Vehicles: c.policy.Vehicles}
	if c.policy.NonArchived {
		if view.Vehicles, err = b.liveVehicles(ctx, c); err != nil {
			return nil, err
		}
	}
	view.DefaultVehicle, view.Watch.LowBatteryPercent = c.policy.DefaultVehicle, c.policy.LowBatteryPercent
	switch own := []string{c.group.JID}; c.role {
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

func (b *Broker) liveVehicles(ctx context.Context, c *caller) ([]policy.Vehicle, error) {
	leave, err := b.queue.enter(c.group.Folder)
	if err != nil {
		return nil, err
	}
	defer leave()
	inventory, err := b.fetchInventory(ctx)
	if err != nil {
		return nil, err
	}
	if err := b.reauthorize(c, operation.Read); err != nil {
		return nil, err
	}
	if !c.policy.NonArchived {
		return c.policy.Vehicles, nil
	}
	return inventory.Admit(c.policy).Vehicles, nil
}
