package vehicle

import (
	"context"
	"fmt"
	"net/http"

	"github.com/host-authority/host-authority/internal/core/gate"
	"github.com/host-authority/host-authority/internal/power/vehicle/fleet"
	"github.com/host-authority/host-authority/internal/power/vehicle/journal"
	"github.com/host-authority/host-authority/internal/power/vehicle/policy"
	"github.com/host-authority/host-authority/internal/upstream"
	"github.com/host-authority/host-authority/internal/wire/operation"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// access is one call's claim to a role and a vehicle, with what the policy
// allowed when it was last read.
type access struct {
	*Broker
	call  *gate.Call
	least operation.Role
	vin   string // empty if the call names no vehicle

	policy *policy.Policy
	role   operation.Role
}

// Authorize reads the policy afresh. It refuses a caller without the role, and a
// VIN that the policy rules out whatever Tessie lists.
func (a *access) Authorize() (err error) {
	if a.policy, err = a.policies.Current(); err != nil {
		return err
	}
	a.role = a.policy.Roles[a.call.Caller.JID]
	if a.role < a.least { // check: vehicle-role
		return refusal.Denied.Errorf("the chat's role is %s, and this needs %s; see authority policy grant",
			a.role, a.least)
	}
	// check: vehicle-listed
	if _, listed := a.policy.Listed(a.vin); a.vin != "" && !a.policy.NonArchived && !listed {
		return refusal.Denied.Errorf("the policy does not list the vehicle")
	}
	return nil
}

// enter counts the call against bounds until it ends.
func (a *access) enter(bounds ...gate.Bound) error {
	leave, err := a.limit.Enter(bounds...)
	if err != nil {
		return err
	}
	a.underWay.Add(1)
	a.call.Defer(leave)
	a.call.Defer(func() { a.underWay.Add(-1) })
	return nil
}

// listStatus is Tessie's refusal to list the vehicles.
type listStatus int

func (s listStatus) Error() string {
	text := fmt.Sprintf("Tessie answered the vehicle list with status %d", int(s))
	if s == http.StatusUnauthorized || s == http.StatusForbidden {
		text += ", so it does not accept the token"
	}
	return text
}

// fetchList always asks Tessie, as the policy's promise to follow the account demands.
func (b *Broker) fetchList(ctx context.Context) (*fleet.List, error) {
	response, err := b.get(ctx, operation.Vehicles.Route)
	switch {
	case refusal.CodeOf(err) == refusal.ReplyTooLarge:
		return nil, refusal.Provider.Wrap(err) // there is no range for the caller to narrow
	case err != nil:
		return nil, err
	case !journal.Succeeded(response.Status):
		return nil, refusal.Provider.Wrap(listStatus(response.Status))
	}
	return fleet.Parse(response.Body)
}

// get decides nothing if the caller has left or the authority is stopping.
func (b *Broker) get(ctx context.Context, target string) (upstream.Response, error) {
	response, err := b.tessie.Get(ctx, target)
	if ctx.Err() != nil {
		return upstream.Response{}, ctx.Err()
	}
	return response, err
}
