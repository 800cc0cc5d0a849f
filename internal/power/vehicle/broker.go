// Package vehicle decides what each chat may read from and do to a vehicle.
// After every wait it asks again who the caller is and what the policy says.
package vehicle

import (
	"context"
	"errors"
	"time"

	"github.com/host-authority/host-authority/internal/core"
	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/power/vehicle/journal"
	"github.com/host-authority/host-authority/internal/power/vehicle/policy"
	"github.com/host-authority/host-authority/internal/upstream"
	"github.com/host-authority/host-authority/internal/wire/operation"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// Broker stands between the agents and Tessie.
type Broker struct {
	core     *core.Core
	policies *policy.Store
	journal  journal.Journal
	gateway  *upstream.Client
	queue    *queue
	doubts   doubts
}

// New returns the broker for an open data directory. It reads and sends nothing.
func New(c *core.Core) *Broker {
	return &Broker{
		core: c, policies: policy.NewStore(c.Stores.Tessie), journal: journal.In(c.Stores.Tessie),
		gateway: upstream.New(upstream.Tessie, c.Settings.OneCLI), queue: newQueue(), doubts: doubts{ids: map[string]bool{}},
	}
}

// Close drops the connections to the gateway.
func (b *Broker) Close() { b.gateway.Close() }

// Request is a read or a control, as an agent worded it.
type Request struct {
	Folder       string
	ID           string
	WrittenAt    time.Time
	Method, Path string
	Query        map[string]string
	Body         string
	Confirmation *string
}

// Reply is Tessie's answer, as far as the caller may see it.
type Reply struct {
	Status int
	Data   []byte
	// DispatchedAt is when a control was sent, in Unix seconds.
	DispatchedAt *float64
}

// Do decides on a request, carries it out and records it.
func (b *Broker) Do(ctx context.Context, request Request) (Reply, error) {
	event := audit.Event{Kind: audit.KindTessie, Action: "request", Group: request.Folder, Request: request.ID}
	reply, err := b.do(ctx, request, &event)
	if err := b.conclude(event, err); err != nil {
		return Reply{}, err
	}
	return reply, nil
}

func (b *Broker) do(ctx context.Context, request Request, event *audit.Event) (Reply, error) {
	call, invalid := parse(request)
	isControl := invalid == nil && call.Op.IsControl()
	if invalid == nil {
		event.Action, event.Subject = call.Op.Name, call.VIN
	}
	if !isControl {
		request.WrittenAt = time.Now() // a read does not expire
	}
	caller, err := b.identify(request.Folder, request.WrittenAt, event)
	switch {
	case err != nil:
		return Reply{}, err
	case invalid != nil:
		return Reply{}, refusal.InvalidRequest.Wrap(invalid)
	case isControl:
		return b.control(ctx, caller, call, request, event)
	}
	return b.read(ctx, caller, call, event)
}

func parse(request Request) (*operation.Call, error) {
	call, err := operation.Parse(request.Method, request.Path, request.Query, request.Body)
	switch {
	case err != nil:
		return nil, err
	case (call.Op.IsControl() || request.ID != "") && !operation.IsHex(request.ID, 32):
		return nil, errors.New("the request id must be 32 lowercase hex digits")
	case !call.Op.IsControl() && request.Confirmation != nil:
		return nil, errors.New("a read takes no confirmation")
	}
	return call, nil
}

// conclude records how a request ended. No answer leaves unrecorded, except the
// receipt of a control: that has happened, and its intent is on record.
func (b *Broker) conclude(event audit.Event, err error) error {
	if err != nil {
		if _, decided := errors.AsType[*refusal.Error](err); !decided {
			return err // the caller left, or the authority is stopping
		}
		return b.core.Log.Refuse(event, err)
	}
	if err := b.core.Log.Record(event); !event.Effect && event.Verdict != audit.Replayed {
		return err
	}
	return nil
}

// caller is who asked, and what the policy let them do when it was last read.
type caller struct {
	group  *group.Group
	policy *policy.Policy
	role   operation.Role
}

func (b *Broker) identify(folder string, writtenAt time.Time, event *audit.Event) (*caller, error) {
	g, err := b.core.Groups.IdentifyAt(folder, writtenAt)
	if !b.core.Settings.TessieEnabled && refusal.CodeOf(err) != refusal.Storage {
		return nil, refusal.Disabled.Errorf("TESSIE_ENABLED is not true")
	}
	if err != nil {
		return nil, err
	}
	event.JID = g.JID
	return &caller{group: g}, nil
}

// authorize reads the policy afresh and refuses unless the caller has role least.
func (b *Broker) authorize(c *caller, least operation.Role) (err error) {
	if c.policy, err = b.policies.Current(); err != nil {
		return err
	}
	if c.role = c.policy.Roles[c.group.JID]; c.role < least {
		return refusal.Denied.Errorf("the chat's role is %s, and this needs %s", c.role, least)
	}
	return nil
}

// reauthorize is authorize after a wait, during which anything may have changed.
func (b *Broker) reauthorize(c *caller, least operation.Role) error {
	if _, err := b.core.Groups.Recheck(c.group); err != nil {
		return err
	}
	return b.authorize(c, least)
}

// mayName refuses a VIN that the policy rules out whatever the inventory says,
// so that such a request costs Tessie nothing.
func (c *caller) mayName(vin string) error {
	if vin == "" || c.policy.NonArchived {
		return nil
	}
	for _, v := range c.policy.Vehicles {
		if v.VIN == vin {
			return nil
		}
	}
	return refusal.Denied.Errorf("the policy does not list the vehicle")
}
