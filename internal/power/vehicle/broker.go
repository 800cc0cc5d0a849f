// Package vehicle decides what each chat may read from and do to a vehicle,
// and sends what it allows to Tessie.
package vehicle

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/host-authority/host-authority/internal/core"
	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/core/gate"
	"github.com/host-authority/host-authority/internal/power/vehicle/journal"
	"github.com/host-authority/host-authority/internal/power/vehicle/policy"
	"github.com/host-authority/host-authority/internal/upstream"
	"github.com/host-authority/host-authority/internal/wire/operation"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// Broker stands between the agents and Tessie.
type Broker struct {
	core     *core.Core
	gate     *gate.Gate
	policies *policy.Store
	journal  journal.Journal
	history  *history
	tessie   *upstream.Client

	// turns has each vehicle take one control at a time. Nothing else waits for
	// a car, since one that sleeps can take 90 s to answer.
	turns    *gate.Queue[string]
	limit    gate.Limit
	underWay atomic.Int32

	periodReads   *gate.Queue[string]
	workflowSlots *gate.Queue[string]
	// beforeGroupSends is by action. It is filled before the first request.
	beforeGroupSends map[string]func(vin string) error
}

// New returns the broker for an open data directory. It reads and sends nothing.
func New(c *core.Core) *Broker {
	var off error
	if !c.Settings.TessieEnabled { // check: tessie-switch
		off = errors.New("TESSIE_ENABLED is not true")
	}
	noteDigest := func(digest string) error { return c.NoteDigest(audit.KindService, "policy", digest) }
	files := journal.In(c.Stores.Tessie)
	return &Broker{
		core:     c,
		gate:     gate.New(c, audit.KindTessie, off),
		policies: policy.NewStore(c.Stores.Tessie, noteDigest),
		journal:  files,
		history:  &history{core: c, journal: files},
		tessie:   upstream.New(upstream.Tessie(c.Secrets), c.Settings),
		turns:    gate.NewQueue[string](1),

		periodReads:      gate.NewQueue[string](maxPeriodReads),
		workflowSlots:    gate.NewQueue[string](maxWorkflowCalls),
		beforeGroupSends: map[string]func(string) error{},
	}
}

// Start indexes the journal while the event log still says who asked for each
// control, and records the policy's digest. Health reports any fault in either.
func (b *Broker) Start(context.Context) error {
	_ = b.history.indexAndStamp()
	_, _ = b.policies.Current()
	b.noticeUncertain("asked_at > ?", time.Now().Add(-noticeAfterStop).UnixNano()) // a kill may have cut one off
	return nil
}

// BeforeGroupSends has prepare called in the vehicle's turn, just before the POST of
// a group's own control with that action. If it fails, nothing is sent.
func (b *Broker) BeforeGroupSends(action string, prepare func(vin string) error) {
	b.beforeGroupSends[action] = prepare
}

// Close drops the connections to Tessie. No control may be under way.
func (b *Broker) Close() {
	b.tessie.Close()
	_ = b.history.indexAndStamp() // if this fails, the next start lists the journal
}

// Request is a read or a control, as an agent worded it.
type Request struct {
	gate.Request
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
	asked, invalid := parse(request)
	if invalid != nil || !asked.Op.IsControl() {
		request.WrittenAt = time.Time{}
	}
	call := b.gate.Begin(request.Request, "request")
	if invalid != nil {
		return gate.Read(call, func() (Reply, error) { return Reply{}, refusal.InvalidRequest.Wrap(invalid) })
	}
	call.Event.Action = asked.Op.Name
	a := &access{Broker: b, call: call, least: asked.Role()}
	if asked.Alias == nil {
		a.setVehicle(asked.VIN)
	}
	if !asked.Op.IsControl() {
		return gate.Read(call, func() (Reply, error) { return a.read(ctx, asked) })
	}
	c := &control{access: a, asked: asked}
	if request.Confirmation != nil {
		c.confirmation = *request.Confirmation
	}
	reply, err := c.do(ctx)
	if err == nil && asked.Alias != nil {
		return c.withVehicle(reply)
	}
	return reply, err
}

var errRequestID = refusal.InvalidRequest.Errorf("the request id must be 32 lowercase hex digits")

func parse(request Request) (*operation.Call, error) {
	asked, err := operation.Parse(request.Method, request.Path, request.Query, request.Body)
	switch {
	case err != nil:
		return nil, err
	case (asked.Op.IsControl() || request.ID != "") && !operation.IsHex(request.ID, 32):
		return nil, errRequestID
	case !asked.Op.IsControl() && request.Confirmation != nil:
		return nil, errors.New("a read takes no confirmation")
	}
	return asked, nil
}
