// Package gate is the one way from an agent's request to a power. This file
// has every step, in order. A power supplies only what is its own: Read takes
// a function, Do an Effect, and Apply a Change.
package gate

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/host-authority/host-authority/internal/core"
	"github.com/host-authority/host-authority/internal/core/approval"
	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

const (
	// MaxAge is how old a request may be when its effect begins, so that one
	// which an outage left behind does not run hours later.
	MaxAge = 45 * time.Second
	// maxAhead allows for a container whose clock is a little fast.
	maxAhead = 5 * time.Second
)

// Gate stands before one power.
type Gate struct {
	core *core.Core
	kind audit.Kind
	off  error
	// deliveries has the deliveries of one request go one after another.
	deliveries *Queue[requestKey]
	// withdrawn holds the requestKey of each request that was lately withdrawn.
	withdrawn sync.Map
}

type requestKey struct {
	group group.ID
	id    string
}

// New returns the gate of the power that logs as kind. While the power is
// turned off, off says how to turn it on.
func New(c *core.Core, kind audit.Kind, off error) *Gate {
	return &Gate{core: c, kind: kind, off: refusal.Disabled.Wrap(off), deliveries: NewQueue[requestKey](1)}
}

// CheckOn refuses while the power is turned off.
func (g *Gate) CheckOn() error { return g.off }

// Request is who asks, and when. Folder alone decides who the caller is.
type Request struct {
	Folder, ID string
	// Workflow names the workflow that acts for the group, if one does. No agent can set it.
	Workflow string
	// WrittenAt is when the agent asked. It is zero for a read, which does not expire.
	WrittenAt time.Time
	// OnWait, if set, is called each time the request has a place in a queue or before the owner.
	OnWait func(Wait)
	// Withdrawn says that the caller has left, so that only an earlier delivery's answer is wanted.
	Withdrawn bool
}

// Wait is what a request waits for.
type Wait string

// The waits.
const (
	ForTurn  Wait = "turn"
	ForOwner Wait = "owner"
	// ForAbsentOwner is a question that no channel is there to show.
	ForAbsentOwner Wait = "absent_owner"
)

// Call is one delivery of a request, on its way through the gate.
type Call struct {
	Request
	// Caller is the group as it stood at the last check.
	Caller *group.Group
	// Event is the call's record, to which the power adds what it knows.
	Event audit.Event
	// MaxAge starts as the constant. A power raises it for a wait that it allows.
	MaxAge time.Duration
	// Check is all that a new effect must pass, as of now. Do sets it.
	Check func() error

	gate     *Gate
	arrived  time.Time
	lookedUp bool
	releases []func()
}

// Begin starts a call. Nothing is checked yet.
func (g *Gate) Begin(request Request, action string) *Call {
	return &Call{
		Request: request, MaxAge: MaxAge, gate: g, arrived: time.Now(),
		Event: audit.Event{
			Kind: g.kind, Action: action, Group: request.Folder, Workflow: request.Workflow, Request: request.ID,
		},
	}
}

// Identify finds the caller and checks its tier. It is the first step of every
// call, and follows every wait, since the owner may have revoked it meanwhile.
func (c *Call) Identify() error {
	caller, err := c.gate.core.Groups.Identify(c.Folder)
	switch {
	case c.gate.off != nil && refusal.CodeOf(err) != refusal.Storage: // check: power-is-on
		return c.gate.off
	case err != nil:
		return err
	case c.Caller != nil && c.Caller.ID != caller.ID: // check: same-registration
		return refusal.UnknownGroup.Errorf("folder %q was registered anew while the request waited", c.Folder)
	case c.WrittenAt.IsZero():
	case c.WrittenAt.Sub(c.arrived) > maxAhead: // check: not-dated-ahead
		return refusal.InvalidRequest.Errorf("the request is dated %s ahead",
			time.Until(c.WrittenAt).Round(time.Second))
	case !caller.WasRegisteredAt(c.WrittenAt): // check: written-under-this-registration
		return refusal.UnknownGroup.Errorf(
			"the request was written under an earlier registration of folder %q", c.Folder)
	}
	c.Caller, c.Event.JID = caller, caller.JID
	if caller.Tier == group.Untrusted { // check: untrusted-tier-denied
		return refusal.Denied.Errorf("an untrusted group can ask for nothing")
	}
	if c.Workflow != "" && caller.Tier != group.Main { // check: workflow-acts-for-main
		return refusal.Denied.Errorf("a workflow acts only for the main group")
	}
	return nil
}

// Defer has release called when the call's work is over, for what the power took on the way.
func (c *Call) Defer(release func()) { c.releases = append(c.releases, release) }

func (c *Call) release() {
	for _, release := range slices.Backward(c.releases) {
		release()
	}
}

// Age is how long ago the request was written. The wall clock counts the time
// that the machine slept, and the monotonic clock cannot be set back.
func (c *Call) Age() time.Duration {
	written := c.WrittenAt.Round(0)
	return max(time.Since(written), c.arrived.Sub(written)+time.Since(c.arrived))
}

// Read answers a call that has no effect. No answer leaves unrecorded, or goes
// to a caller that was revoked while read ran.
func Read[Result any](c *Call, read func() (Result, error)) (result Result, err error) {
	defer c.release()
	if err = c.Identify(); err == nil { // check: identify-before-read
		result, err = read()
	}
	if err == nil {
		err = c.Identify() // check: identify-after-read
	}
	if err == nil {
		err = c.gate.core.Log.Record(c.Event) // check: read-recorded
	} else {
		c.Record(err)
	}
	if err != nil {
		return *new(Result), err
	}
	return result, nil
}

// Effect is a power's part in a request that acts on the world.
type Effect[Result any] interface {
	// Authorize refuses a request that even as a repeat may not be answered.
	Authorize() error
	// Recall returns how the request ended, if its id has been claimed.
	Recall() (result Result, found bool, err error)
	// Check refuses a new request that the owner's files and rules do not allow now.
	Check() error
	// Prepare does all the waiting: for the owner, a turn or a provider.
	Prepare(ctx context.Context) error
	// Claim durably uses up the request's id. It succeeds at most once for an id.
	Claim() error
	// Act calls lastCheck just before the effect, carries it out even if the
	// caller has left, and stores the outcome for Recall.
	Act(lastCheck func() error) (Result, error)
}

// Do carries out an effect at most once. If ctx ends before the intent is
// recorded, nothing is decided and the error is ctx's.
func Do[Result any](ctx context.Context, c *Call, effect Effect[Result]) (Result, error) {
	defer c.release()
	result, err := do(ctx, c, effect)
	c.Record(err)
	if c.lookedUp {
		err = refusal.AfterLookup(err)
	}
	return result, err
}

func do[Result any](ctx context.Context, c *Call, effect Effect[Result]) (none Result, err error) {
	authorize := func() error { return inOrder(c.Identify, effect.Authorize) } // check: power-authorizes
	// check: reauthorize, not-paused, power-checks
	c.Check = func() error { return inOrder(authorize, c.checkAge, c.gate.core.Pause.Check, effect.Check) }

	// 1. Identify the caller, and let any earlier delivery of the request end.
	if err := authorize(); err != nil { // check: authorize-before-repeat
		return none, err
	}
	place := c.gate.deliveries.Join(requestKey{c.Caller.ID, c.ID}, c.arrived)
	c.Defer(place.Leave)
	if place.Behind { // check: one-delivery-at-a-time
		c.Announce(ForTurn)
		// check: authorize-after-earlier-delivery
		if err := inOrder(func() error { return place.Wait(ctx) }, authorize); err != nil {
			return none, err
		}
	}

	// 2. A repeat gets what the request got the first time.
	result, found, err := effect.Recall()
	c.lookedUp = true
	if found || err != nil { // check: repeat-gets-first-answer
		c.Event.Verdict = audit.Replayed
		return result, err
	}

	if err := c.gate.core.DB.CheckRemembered(c.WrittenAt); err != nil { // check: restore-repeats-no-effect
		return none, err
	}
	if err := c.checkNotWithdrawn(); err != nil { // check: withdrawn-request-starts-nothing
		return none, err
	}

	// 3. Check, wait, and check again.
	// check: check-before-wait, check-after-wait, caller-still-there
	if err := inOrder(c.Check, func() error { return effect.Prepare(ctx) }, c.Check, ctx.Err); err != nil {
		return none, err
	}

	// 4. Record the intent and claim the id, each durably.
	if err := c.gate.core.Log.Intend(c.Event); err != nil { // check: intent-before-effect
		return none, err
	}
	c.Event.Effect, c.Event.Verdict = true, audit.Done
	if err := effect.Claim(); err != nil { // check: claim-before-effect
		// A group that was just removed cannot claim, and that is the better answer.
		return none, inOrder(c.Identify, func() error { return err })
	}

	// 5. Check once more, and act.
	return effect.Act(c.Check) // check: check-before-effect
}

// Announce tells the caller what the request waits for.
func (c *Call) Announce(wait Wait) {
	if c.OnWait != nil {
		c.OnWait(wait)
	}
}

// Ask puts the request to the owner, and returns nil if they allow it. Unless
// giveUpAge is zero, it stops waiting when the request is that old.
func (c *Call) Ask(ctx context.Context, q *approval.Question, giveUpAge time.Duration) (err error) {
	desk := c.gate.core.Desk
	q.Group, q.RequestID, q.Event.Kind = c.Caller, c.ID, c.gate.kind
	q.Always.Verdict, q.Always.Group, q.Always.Folder = approval.Allow, c.Caller.ID, c.Folder
	asker := approval.Asker{Check: c.Identify, OnWaiting: func() { c.Announce(ForAbsentOwner) }}
	if desk.Attended() {
		asker.OnWaiting = func() { c.Announce(ForOwner) }
	}
	if giveUpAge != 0 {
		asker.GiveUp = time.After(giveUpAge - c.Age())
	}
	if c.Event.Ref, err = desk.Ask(ctx, q, asker); err == nil {
		c.Event.By = audit.ByOwner
	}
	return err
}

// Await waits for a turn, for as long as the request may grow old. It then
// repeats the gate's checks, so that a revoked request costs no provider a call.
func (c *Call) Await(ctx context.Context, place *Place) error {
	expired := refusal.Expired.Errorf("the request got no turn before it was %s old", c.MaxAge)
	ctx, cancel := context.WithTimeoutCause(ctx, c.MaxAge-c.Age(), expired)
	defer cancel()
	return inOrder(func() error { return place.Wait(ctx) }, c.Check) // check: check-after-turn
}

// checkNotWithdrawn also refuses an earlier delivery that the withdrawal has
// overtaken, such as one from a bridge that has since died.
func (c *Call) checkNotWithdrawn() error {
	key, withdrawn := requestKey{c.Caller.ID, c.ID}, &c.gate.withdrawn
	if c.Withdrawn {
		withdrawn.Store(key, nil)
		time.AfterFunc(MaxAge, func() { withdrawn.Delete(key) })
	} else if _, found := withdrawn.Load(key); !found {
		return nil
	}
	return refusal.Withdrawn.Errorf("the caller withdrew the request")
}

func (c *Call) checkAge() error {
	if age := c.Age(); age > c.MaxAge { // check: request-expires
		return refusal.Expired.Errorf("the request is %s old, and the limit is %s", age.Round(time.Second), c.MaxAge)
	}
	return nil
}

// Change is a power's part in a request whose whole effect is in the database.
// One commit claims its id and acts, so it never waits and does not expire.
type Change interface {
	// Recall takes up the request's stored answer, and reports whether it has one.
	Recall() (found bool, err error)
	// Apply makes the change, and sets Event.Effect if it changed anything.
	Apply() error
}

// Apply decides a change inside a state.DB.Change, which several calls may
// share. Return Outcome to that, which records it before the commit.
func (c *Call) Apply(change Change) error {
	if err := c.Identify(); err != nil { // check: identify-before-change
		return err
	}
	found, err := change.Recall()
	if found { // check: repeat-changes-nothing
		c.Event.Verdict = audit.Replayed
	} else if err == nil {
		err = change.Apply()
	}
	return refusal.AfterLookup(err)
}

// Outcome is the record of a call that ended with err.
func (c *Call) Outcome(err error) audit.Event {
	event := c.Event
	switch {
	case isUndecided(err):
		event.Verdict, event.Reason = audit.Refused, "the call ended before anything was decided"
	case err != nil:
		event = event.RefusedFor(err)
	}
	return event
}

// Record logs the call's Outcome. A failure to do so changes no answer: a
// refusal stands, and an effect's intent is on record already.
func (c *Call) Record(err error) {
	if err := c.gate.core.Log.Record(c.Outcome(err)); err != nil {
		c.gate.core.Logger.Error("an outcome was not recorded", "group", c.Folder, "request", c.ID, "error", err)
	}
}

// isUndecided tells the end of a context from a refusal that it caused.
func isUndecided(err error) bool {
	ended := errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded)
	return ended && refusal.CodeOf(err) == refusal.Internal
}

// inOrder runs steps until one fails.
func inOrder(steps ...func() error) error {
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}
