package harness

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/base/printable"
	"github.com/host-authority/host-authority/internal/confine/sandbox"
	"github.com/host-authority/host-authority/internal/core/approval"
	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/core/gate"
	"github.com/host-authority/host-authority/internal/core/notice"
	"github.com/host-authority/host-authority/internal/power/harness/pin"
	"github.com/host-authority/host-authority/internal/power/harness/registry"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// Bounds on what is under way.
const (
	maxRunningPerGroup  = 2
	maxRequestsPerGroup = 64
	turnTimeout         = 5 * time.Minute
)

// Run carries out the request at most once, if the owner allows it. If ctx ends
// before the harness starts, nothing is decided and the error is ctx's.
func (b *Broker) Run(ctx context.Context, request Request) (sandbox.Result, error) {
	call := b.gate.Begin(request.Request, "run")
	call.Event.Subject = request.Name
	if call.Age() <= gate.MaxAge { // one that arrives in time may wait for the owner and for a turn
		call.MaxAge += b.core.Settings.ApprovalTTL + turnTimeout
	}
	return gate.Do(ctx, call, &run{Broker: b, call: call, request: &request})
}

// run is the gate.Effect of one harness request.
type run struct {
	*Broker
	call    *gate.Call
	request *Request

	listing   registry.Listing // as it stood at the first Check
	binding   approval.Binding
	rule      int64 // the standing rule that allows the run; zero if the owner is asked
	lapsed    bool  // whether a rule would, had nothing changed
	waited    bool  // for the owner or for a turn
	workspace *heldfs.Dir
	number    int64 // among its group's requests, once claimed
}

func (r *run) key() key { return key{r.call.Caller.ID, r.call.ID} }

// Authorize refuses a malformed request, whose words the log then never sees.
func (r *run) Authorize() error {
	if err := r.request.check(); err != nil {
		return err
	}
	r.call.Event.Args = r.request.words()
	return nil
}

// Recall implements gate.Effect.
func (r *run) Recall() (sandbox.Result, bool, error) {
	result, found, err := r.ledger.lookUp(r.key(), r.request.fingerprint())
	if found && err == nil {
		r.call.Event.RC = &result.RC
	}
	return result, found, err
}

// Check first denies what the registry does not list. After that it refuses
// unless the entry, the program and the rule stand as they did.
func (r *run) Check() error {
	listing, err := r.registry.Find(r.request.Name)
	if refusal.CodeOf(err) == refusal.Storage {
		return err
	}
	r.call.Event.Digest = listing.FileDigest
	if r.listing.Entry == nil {
		if err == nil {
			// check: only-listed-harness-call
			err = listing.Entry.Allows(r.request.Subcommand, r.request.GlobalFlags)
		}
		r.listing = listing
		return refusal.Denied.Wrap(err)
	}
	switch {
	case err != nil:
		return refusal.HarnessChanged.Wrap(err)
	case listing.Entry.Digest() != r.binding.Entry: // check: entry-unchanged-after-wait
		return refusal.HarnessChanged.Errorf("its registry entry changed while the request waited")
	case !slices.Equal(listing.Installation.Own, r.listing.Installation.Own): // check: command-unmoved-after-wait
		return errProgramChanged
	}
	if err := r.checkProgram(); err != nil || r.rule == 0 {
		return err
	}
	rule, err := r.coveringRule()
	if err == nil && rule == 0 { // check: harness-rule-holds-after-wait
		return refusal.Denied.Errorf("standing rule %d was revoked while the request waited", r.rule)
	}
	return err
}

var errProgramChanged = refusal.HarnessChanged.Errorf("the installed program changed while the request waited")

// coveringRule returns the id of the rule that allows exactly this run, or zero.
func (r *run) coveringRule() (int64, error) {
	rule, err := r.core.Rules.ForHarness(r.call.Caller.ID, r.request.Name, r.request.Subcommand)
	if rule.Binding != r.binding { // check: rule-bound-to-entry-and-program
		r.lapsed = rule.ID != 0
		return 0, err
	}
	return rule.ID, err
}

// noticeLapse tells the owner, once for each change, why they are asked again.
func (r *run) noticeLapse() {
	name := r.listing.Entry.Harness()
	r.core.Notices.Post(notice.Message{
		Kind: notice.LapsedRule, Folder: r.call.Folder,
		Ref: fmt.Sprintf("%s %s %x%x", r.call.Folder, r.request.Name, r.binding.Entry[:4], r.binding.Program[:4]),
		Text: fmt.Sprintf("A rule that let %s run %s %s has lapsed, because the harness's entry or program changed. "+
			"If that was you, run authority harness renew %s.",
			r.call.Folder, r.request.Name, r.request.Subcommand, name),
	})
}

// Prepare gets the owner's leave, by a rule or a question, and then a turn to run.
func (r *run) Prepare(ctx context.Context) error {
	leave, err := r.limit.Enter(gate.Bound{Scope: "harness requests of " + r.call.Folder, Max: maxRequestsPerGroup})
	if err != nil {
		return err
	}
	r.call.Defer(leave)
	if err := r.ledger.checkRoom(r.call.Caller.ID); err != nil {
		return err
	}
	if r.workspace, err = r.core.Stores.Workspaces.OpenDir(r.call.Folder); err != nil {
		return refusal.Storage.Wrap(err)
	}
	r.call.Defer(r.workspace.Close)
	if r.binding, err = r.bind(r.listing); err != nil {
		return err
	}
	if r.rule, err = r.coveringRule(); err != nil {
		return err
	}
	if r.lapsed {
		r.noticeLapse()
	}
	if r.rule != 0 {
		r.call.Event.By = fmt.Sprint("rule ", r.rule)
	} else if err := r.ask(ctx); err != nil {
		return err
	}
	return r.awaitTurn(ctx)
}

// ask waits for the owner's answer.
func (r *run) ask(ctx context.Context) error {
	question, err := r.question(ctx)
	if err != nil {
		return err
	}
	err = r.call.Ask(ctx, question, 0)
	r.waited = true
	if code := refusal.CodeOf(err); code == refusal.ApprovalDenied || code == refusal.ApprovalExpired {
		// The id is used up, so that delivering the request again does not ask again.
		_, claimErr := r.ledger.claim(r.key(), r.request.fingerprint(), code)
		r.warn(claimErr)
	}
	return err
}

// question makes the question, unless the run could not start anyway. That costs
// a sandbox and a read of the whole installation, so a group gets one at a time.
func (r *run) question(ctx context.Context) (*approval.Question, error) {
	place := r.probing.Join(r.call.Caller.ID, time.Now())
	defer place.Leave()
	if err := place.Wait(ctx); err != nil {
		return nil, err
	}
	if err := r.core.Desk.CheckRoom(r.call.Caller); err != nil {
		return nil, err
	}
	if err := sandbox.Probe(ctx, Confinement(r.listing, r.workspace)); err != nil { // check: probe-before-question
		return nil, err
	}
	detail := Question{Request: r.request, Entry: r.listing.Entry}
	if err := pin.Verify(r.listing.Entry, r.listing.Installation); err != nil {
		detail.PinFault = printable.Line(err.Error())
	}
	return &approval.Question{
		Summary: r.request.Name + " " + r.request.Subcommand,
		Lines:   detail.lines(),
		Always:  approval.Rule{Harness: r.request.Name, Subcommand: r.request.Subcommand, Binding: r.binding},
		Event:   audit.Event{Subject: r.request.Name, Args: r.request.words()},
		Detail:  detail,
	}, nil
}

// awaitTurn takes a turn among the group's runs, and then one among all runs.
func (r *run) awaitTurn(ctx context.Context) error {
	noTurn := refusal.Busy.Errorf("other runs left no turn for %v", turnTimeout)
	ctx, cancel := context.WithTimeoutCause(ctx, turnTimeout, noTurn)
	defer cancel()
	inGroup := r.groupTurns.Join(r.call.Caller.ID, time.Now())
	r.call.Defer(inGroup.Leave)
	r.call.Announce(gate.ForTurn)
	if err := inGroup.Wait(ctx); err != nil {
		return err
	}
	inAll := r.turns.Join(struct{}{}, time.Now())
	r.call.Defer(inAll.Leave)
	r.waited = r.waited || inGroup.Behind || inAll.Behind
	return inAll.Wait(ctx)
}

// checkProgram looks at every installed file again, if the request has waited.
func (r *run) checkProgram() error {
	if !r.waited {
		return nil
	}
	binding, err := r.bind(r.listing)
	if err != nil {
		return refusal.HarnessChanged.Wrap(err)
	}
	if binding != r.binding { // check: program-unchanged-after-wait
		return errProgramChanged
	}
	return nil
}

// Claim implements gate.Effect.
func (r *run) Claim() (err error) {
	r.number, err = r.ledger.claim(r.key(), r.request.fingerprint(), "")
	return err
}

// Act starts the harness and waits for it. Only a shutdown or its timeout ends it early.
func (r *run) Act(lastCheck func() error) (sandbox.Result, error) {
	// The home comes before the check, so that a removal either finds it or stops the run.
	home, homeErr := r.openHome()
	err := lastCheck() // check: last-check-before-run
	if homeErr == nil {
		defer home.Close()
	} else if err == nil {
		err = refusal.Storage.Wrap(homeErr)
	}
	if err == nil && r.serving.Err() != nil {
		err = refusal.Busy.Errorf("the authority stopped before the run began")
	}
	if err != nil {
		r.warn(r.ledger.refuse(r.key(), refusal.CodeOf(err)))
		r.logTidying(r.TidyHomes())
		return sandbox.Result{}, err
	}
	spec := Confinement(r.listing, r.workspace)
	spec.Argv, spec.Home = r.request.argv(r.listing.Entry.Command), home
	result, err := sandbox.Run(r.serving, spec)
	r.boundHome(home, &result)
	event := &r.call.Event
	event.Stdout, event.Stderr = result.Stdout, result.Stderr
	switch code := refusal.CodeOf(err); code {
	case "":
		event.RC = &result.RC
		if result.TimedOut {
			event.Reason = fmt.Sprintf("killed after %v", r.listing.Entry.Timeout())
		}
		r.warn(r.ledger.finish(r.key(), r.number, result))
	case refusal.HarnessFailed, refusal.SandboxUnavailable:
		r.warn(r.ledger.refuse(r.key(), code))
	default:
		err = refusal.Uncertain.Errorf("the run was cut off by a shutdown or from outside: %w", err)
	}
	return result, err
}

// warn reports a failure to store an outcome. The caller is still told the
// truth, and the worst that a repeat can be told is that it is uncertain.
func (r *run) warn(err error) {
	if err != nil {
		r.core.Logger.Error("a harness request's outcome was not stored",
			"group", r.call.Folder, "request", r.call.ID, "error", err)
	}
}
