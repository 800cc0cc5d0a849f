package harness

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/base/printable"
	"github.com/host-authority/host-authority/internal/confine/sandbox"
	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/power/harness/approval"
	"github.com/host-authority/host-authority/internal/power/harness/pin"
	"github.com/host-authority/host-authority/internal/power/harness/registry"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// digestLife is how long a look at the program's files vouches for them. The
// two writes before a start take less, unless the disk or the database stalls.
const digestLife = 20 * time.Millisecond

// Run carries out the request at most once, if the owner allows it. If ctx ends
// before the harness starts, nothing is decided and the error is ctx's.
func (r *Runner) Run(ctx context.Context, request Request) (sandbox.Result, error) {
	age := time.Since(request.WrittenAt)
	event := audit.Event{Kind: audit.KindHarness, Action: "run", Group: request.Folder, Request: request.ID, Subject: request.Name}
	g, err := r.admit(r.core.Groups.IdentifyAt(request.Folder, request.WrittenAt))
	if err == nil {
		event.JID, err = g.JID, request.check()
	}
	if err != nil {
		return sandbox.Result{}, r.core.Log.Refuse(event, err)
	}
	event.Args = request.words()
	a := &attempt{Runner: r, request: &request, key: key{g.ID, request.ID}, group: g, event: event}
	result, err := r.traffic.share(ctx, a.key, request.fingerprint(), func(f *flight) (sandbox.Result, error) {
		a.flight = f
		return a.carryOut(age)
	})
	a.record(result, err)
	return result, err
}

// attempt is one delivery of a request on its way to the sandbox.
type attempt struct {
	*Runner
	request *Request
	key     key
	group   *group.Group
	flight  *flight // nil if an earlier delivery does the work
	event   audit.Event

	listing   registry.Listing
	binding   approval.Binding
	digested  time.Time // when the program was last seen to match the binding
	rule      int64     // the standing rule that allows the run; zero if the owner is asked
	workspace *heldfs.Dir
}

// carryOut is every step of a run, in order.
func (a *attempt) carryOut(age time.Duration) (none sandbox.Result, err error) {
	if result, found, err := a.ledger.lookUp(a.key, a.flight.call); found {
		return result, err
	}
	if age > group.MaxAge {
		return none, refusal.Expired.Errorf("the request is %v old", age.Round(time.Second))
	}
	if err := cmp.Or(a.traffic.roomFor(a.flight), a.ledger.roomFor(a.group.ID)); err != nil {
		return none, err
	}
	if err := a.judge(); err != nil {
		return none, err
	}
	if a.workspace, err = a.core.Stores.Workspaces.OpenDir(a.group.Folder); err != nil {
		return none, refusal.Storage.Wrap(err)
	}
	defer a.workspace.Close()
	if a.rule == 0 {
		if err := a.ask(); err != nil {
			return none, err
		}
	}
	release, waited, err := a.traffic.turn(a.flight)
	if err != nil {
		return none, err
	}
	defer release()
	if waited || a.rule == 0 {
		if err := cmp.Or(a.recheck(), a.recheckProgram()); err != nil {
			return none, err
		}
	}
	if err := cmp.Or(a.flight.wanted.Err(), a.serving.Err()); err != nil {
		return none, err
	}
	return a.execute()
}

// judge denies what the registry does not list, and only then looks for a rule.
func (a *attempt) judge() (err error) {
	if a.listing, err = a.registry.Find(a.request.Name); err == nil {
		err = a.listing.Entry.Allows(a.request.Subcommand, a.request.GlobalFlags)
	}
	if err != nil {
		return refusal.Denied.Wrap(err)
	}
	if err := a.core.Pause.Check(); err != nil {
		return err
	}
	if a.binding, err = a.bind(a.listing); err != nil {
		return err
	}
	a.digested = time.Now()
	if a.rule, err = a.coveringRule(); a.rule != 0 {
		a.event.By = fmt.Sprint("rule ", a.rule)
	}
	return err
}

func (a *attempt) coveringRule() (int64, error) {
	return a.Rules.Covering(a.group.ID, a.request.Name, a.request.Subcommand, a.binding)
}

// prepare makes the question, unless the run could not start anyway. That costs
// a sandbox and a read of the whole installation, so a group gets one at a time.
func (a *attempt) prepare() (*approval.Question, error) {
	a.flight.lane.preparing.Lock()
	defer a.flight.lane.preparing.Unlock()
	if err := a.Approvals.RoomFor(a.group); err != nil {
		return nil, err
	}
	if err := sandbox.Probe(a.flight.wanted, Confinement(a.listing, a.workspace)); err != nil {
		return nil, err
	}
	question := &approval.Question{
		Group: a.group, RequestID: a.request.ID, Entry: a.listing.Entry, Binding: a.binding,
		Subcommand: a.request.Subcommand, GlobalFlags: a.request.GlobalFlags, Args: a.request.Args,
	}
	if err := pin.Verify(a.listing.Entry, a.listing.Installation); err != nil {
		question.PinFault = printable.Line(err.Error())
	}
	return question, nil
}

// ask waits for the owner's answer.
func (a *attempt) ask() error {
	question, err := a.prepare()
	if err != nil {
		return err
	}
	err = a.Approvals.Ask(a.flight.wanted, question, a.recheckCaller)
	a.event.Ref = question.ID
	switch code := refusal.CodeOf(err); code {
	case "":
		a.event.By = audit.ByOwner
	case refusal.ApprovalDenied, refusal.ApprovalExpired:
		// So that delivering the request again does not ask again.
		_, claimErr := a.ledger.claim(a.key, a.flight.call, code)
		a.warn(claimErr)
	}
	return err
}

func (a *attempt) recheckCaller() error {
	_, err := a.admit(a.core.Groups.Recheck(a.group))
	return cmp.Or(err, a.core.Pause.Check())
}

// recheck refuses unless the caller, the entry and the rule stand as they did.
func (a *attempt) recheck() error {
	if err := a.recheckCaller(); err != nil {
		return err
	}
	listing, err := a.registry.Find(a.request.Name)
	if err != nil {
		return refusal.HarnessChanged.Wrap(err)
	}
	if listing.Entry.Digest() != a.binding.Entry {
		return refusal.HarnessChanged.Errorf("its registry entry changed while the request waited")
	}
	if !slices.Equal(listing.Installation.Own, a.listing.Installation.Own) {
		return errProgramChanged
	}
	if a.rule == 0 {
		return nil
	}
	rule, err := a.coveringRule()
	if err == nil && rule == 0 {
		return refusal.Denied.Errorf("standing rule %d was revoked while the request waited", a.rule)
	}
	return err
}

var errProgramChanged = refusal.HarnessChanged.Errorf("the installed program changed while the request waited")

func (a *attempt) recheckProgram() error {
	binding, err := a.bind(a.listing)
	if err != nil {
		return refusal.HarnessChanged.Wrap(err)
	}
	if binding != a.binding {
		return errProgramChanged
	}
	a.digested = time.Now()
	return nil
}

// recheckAfterDisk is the last look before the start.
func (a *attempt) recheckAfterDisk() error {
	if time.Since(a.digested) > digestLife {
		if err := a.recheckProgram(); err != nil {
			return err
		}
	}
	if a.serving.Err() != nil {
		return refusal.Busy.Errorf("the authority stopped before the run began")
	}
	return a.recheck()
}

// execute makes the intent durable, in the event log and then in the ledger,
// and only then starts the harness.
func (a *attempt) execute() (result sandbox.Result, err error) {
	if err := a.core.Log.Intend(a.event); err != nil {
		return result, err
	}
	a.event.Effect = true
	number, err := a.ledger.claim(a.key, a.flight.call, "")
	if err != nil {
		return result, cmp.Or(a.recheckCaller(), err) // a removed group has no ledger
	}
	if err := a.recheckAfterDisk(); err != nil {
		a.warn(a.ledger.refuse(a.key, refusal.CodeOf(err)))
		return result, err
	}
	spec := Confinement(a.listing, a.workspace)
	spec.Argv = a.request.argv(a.listing.Entry.Command)
	result, err = sandbox.Run(a.serving, spec)
	switch code := refusal.CodeOf(err); code {
	case "":
		a.warn(a.ledger.finish(a.key, number, result))
	case refusal.HarnessFailed, refusal.SandboxUnavailable:
		a.warn(a.ledger.refuse(a.key, code))
	default:
		err = refusal.Uncertain.Errorf("the run was cut off by a shutdown or from outside: %w", err)
	}
	return result, err
}

// record logs how the delivery ended.
func (a *attempt) record(result sandbox.Result, err error) {
	event := a.event
	event.Stdout, event.Stderr = result.Stdout, result.Stderr
	switch {
	case err == nil && event.Effect:
		event.Verdict, event.RC = audit.Done, &result.RC
		if result.TimedOut {
			event.Reason = fmt.Sprintf("killed after %v", a.listing.Entry.Timeout())
		}
	case err == nil:
		event.Verdict, event.RC, event.Stdout, event.Stderr = audit.Replayed, &result.RC, "", ""
	case undecided(err):
		event.Verdict, event.Reason = audit.Refused, "the call ended before anything was decided"
	default:
		event = event.RefusedFor(err)
	}
	a.warn(a.core.Log.Record(event))
}

// warn reports a failure to store an outcome. The caller is still told the
// truth, and the worst that a repeat can be told is that it is uncertain.
func (a *attempt) warn(err error) {
	if err != nil {
		a.core.Logger.Error("a harness request's outcome was not stored", "group", a.group.Folder, "request", a.request.ID, "error", err)
	}
}
