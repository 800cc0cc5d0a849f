package vehicle

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/power/vehicle/fleet"
	"github.com/host-authority/host-authority/internal/power/vehicle/journal"
	"github.com/host-authority/host-authority/internal/upstream"
	"github.com/host-authority/host-authority/internal/wire/operation"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

var null = []byte("null")

func (b *Broker) read(ctx context.Context, c *caller, call *operation.Call, event *audit.Event) (Reply, error) {
	if err := b.authorize(c, call.Role()); err != nil {
		return Reply{}, err
	}
	if err := c.mayName(call.VIN); err != nil {
		return Reply{}, err
	}
	leave, err := b.queue.enter(c.group.Folder)
	if err != nil {
		return Reply{}, err
	}
	defer leave()

	var reply Reply
	if call.Op == operation.Vehicles {
		reply, err = b.readVehicles(ctx, c)
	} else {
		reply, err = b.readVehicle(ctx, c, call)
	}
	if errors.Is(err, operation.ErrTooLarge) || len(reply.Data) > operation.MaxDataBytes {
		return Reply{}, refusal.ReplyTooLarge.Errorf("the answer is over %d bytes, which is the limit", operation.MaxDataBytes)
	}
	event.Status = reply.Status
	return reply, err
}

func (b *Broker) readVehicles(ctx context.Context, c *caller) (Reply, error) {
	inventory, err := b.fetchInventory(ctx)
	if err := b.reauthorize(c, operation.Read); err != nil {
		return Reply{}, err
	}
	if status, ok := errors.AsType[inventoryStatus](err); ok {
		return Reply{Status: int(status), Data: null}, nil
	}
	if err != nil {
		return Reply{}, err
	}
	data, err := inventory.Admit(c.policy).Project(c.role)
	return Reply{Status: 200, Data: data}, refusal.Provider.Wrap(err)
}

func (b *Broker) readVehicle(ctx context.Context, c *caller, call *operation.Call) (Reply, error) {
	inventory, err := b.fetchInventory(ctx)
	if err != nil {
		return Reply{}, err
	}
	if _, err := b.admit(c, call, inventory); err != nil {
		return Reply{}, err
	}
	response, err := b.get(ctx, call.Target())
	if err != nil {
		return Reply{}, err
	}
	if _, err := b.admit(c, call, inventory); err != nil {
		return Reply{}, err
	}
	if !journal.Succeeded(response.Status) {
		return Reply{Status: response.Status, Data: null}, nil
	}
	data, err := call.Op.Project(make([]byte, 0, min(len(response.Body), operation.MaxDataBytes)), response.Body, c.role)
	return Reply{Status: response.Status, Data: data}, refusal.Provider.Wrap(err)
}

// admit follows a wait. It returns the vehicle's alias if the caller, as now
// registered, may make the call under the policy as it now stands.
func (b *Broker) admit(c *caller, call *operation.Call, inventory *fleet.Inventory) (alias string, err error) {
	if err := b.reauthorize(c, call.Role()); err != nil {
		return "", err
	}
	vehicle, err := inventory.Admit(c.policy).Find(call.VIN)
	return vehicle.Alias, err
}

// inventoryStatus is Tessie's refusal to list the vehicles.
type inventoryStatus int

func (s inventoryStatus) Error() string {
	return fmt.Sprintf("Tessie answered the vehicle list with status %d", int(s))
}

// fetchInventory always asks Tessie.
func (b *Broker) fetchInventory(ctx context.Context) (*fleet.Inventory, error) {
	response, err := b.get(ctx, operation.Vehicles.Route)
	if refusal.CodeOf(err) == refusal.ReplyTooLarge {
		return nil, refusal.Provider.Wrap(err) // there is no range to narrow
	}
	if err != nil {
		return nil, err
	}
	if !journal.Succeeded(response.Status) {
		return nil, refusal.Provider.Wrap(inventoryStatus(response.Status))
	}
	return fleet.Parse(response.Body)
}

// get decides nothing if the caller has left or the authority is stopping.
func (b *Broker) get(ctx context.Context, target string) (upstream.Response, error) {
	response, err := b.gateway.Get(ctx, target)
	return response, cmp.Or(ctx.Err(), err)
}
