package vehicle

import (
	"context"
	"errors"
	"io/fs"
	"time"

	"github.com/host-authority/host-authority/internal/core/gate"
	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/core/state"
	"github.com/host-authority/host-authority/internal/power/vehicle/fleet"
	"github.com/host-authority/host-authority/internal/power/vehicle/journal"
	"github.com/host-authority/host-authority/internal/power/vehicle/policy"
	"github.com/host-authority/host-authority/internal/wire/operation"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// maxWorkflowCalls is how many reads, and how many controls, all workflows
// together have under way. Others wait, and no group's limits count them.
const maxWorkflowCalls = 32

// Workflow is one run of a workflow that acts for a main group with the owner
// role. Every call passes the gate anew. It is safe for concurrent use.
//
// Tessie's answers come whole, with the car's position and tokens, so decode
// what is needed and pass none on.
type Workflow struct {
	broker *Broker
	name   string
	caller *group.Group
}

// Workflow begins a run for the group that has folder. The log shows name.
func (b *Broker) Workflow(name, folder string) (*Workflow, error) {
	w := &Workflow{broker: b, name: name}
	a := w.begin(gate.Request{Folder: folder}, "policy", "")
	if err := a.reauthorize(); err != nil {
		a.call.Record(err)
		return nil, err
	}
	w.caller = a.call.Caller
	return w, nil
}

func (w *Workflow) begin(request gate.Request, action, vin string) *access {
	request.Workflow = w.name
	if w.caller != nil {
		request.Folder = w.caller.Folder
	}
	call := w.broker.gate.Begin(request, action)
	call.Caller, call.Event.Subject = w.caller, vin
	return &access{Broker: w.broker, call: call, least: operation.Owner, vin: vin} // check: workflow-needs-owner
}

// Caller is the group that the run acts for, as it stood at the start.
func (w *Workflow) Caller() *group.Group { return w.caller }

// Policy returns the policy now in force, unless the run may no longer act.
// It asks Tessie nothing, and logs nothing.
func (w *Workflow) Policy() (*policy.Policy, error) {
	a := w.begin(gate.Request{}, "policy", "")
	if err := a.reauthorize(); err != nil {
		return nil, err
	}
	return a.policy, nil
}

// takeSlot waits until the call is one of maxWorkflowCalls of its kind.
func (a *access) takeSlot(ctx context.Context, kind string) error {
	place := a.workflowSlots.Join(kind, time.Now())
	a.call.Defer(place.Leave)
	return place.Wait(ctx)
}

// Car is an admitted vehicle, as one vehicle list showed it.
type Car struct {
	policy.Vehicle
	// State is its cached state, in the form of Tessie's answer to the read state.
	State []byte

	list       *fleet.List
	admittedBy *policy.Policy
}

func (a *access) carOf(list *fleet.List, vehicle policy.Vehicle) Car {
	return Car{Vehicle: vehicle, State: list.State(vehicle.VIN), list: list, admittedBy: a.policy}
}

// Cars fetches the vehicle list, and returns the admitted vehicles in Tessie's order.
func (w *Workflow) Cars(ctx context.Context) ([]Car, error) {
	a := w.begin(gate.Request{}, operation.Vehicles.Name, "")
	return gate.Read(a.call, func() (cars []Car, err error) {
		if err := a.Authorize(); err != nil {
			return nil, err
		}
		list, err := a.fetchAndReauthorize(ctx)
		if err != nil {
			return nil, err
		}
		for _, vehicle := range list.Admit(a.policy).Vehicles {
			cars = append(cars, a.carOf(list, vehicle))
		}
		return cars, nil
	})
}

// Read returns Tessie's answer to the read with that name, for a car from this
// run's Cars. It costs one round trip; overlap reads by calling it from goroutines.
//
// If only Tessie's answer is at fault, the error is refusal.Provider (a status
// other than 2xx), refusal.Gateway or refusal.ReplyTooLarge.
func (w *Workflow) Read(ctx context.Context, car Car, name string, args map[string]string) ([]byte, error) {
	a := w.begin(gate.Request{}, name, car.VIN)
	return gate.Read(a.call, func() ([]byte, error) {
		asked, err := car.call(name, args, false)
		if err != nil {
			return nil, err
		}
		if err := a.takeSlot(ctx, "reads"); err != nil {
			return nil, err
		}
		if err := a.readmit(car); err != nil { // check: workflow-admitted-before-read
			return nil, err
		}
		response, getErr := a.get(ctx, asked.Target())
		if err := a.readmit(car); err != nil { // check: workflow-admitted-after-read
			return nil, err
		}
		a.call.Event.Status = response.Status
		if getErr == nil && !journal.Succeeded(response.Status) {
			return nil, refusal.Provider.Errorf("Tessie answered with status %d", response.Status)
		}
		return response.Body, getErr
	})
}

// call checks a read or a control of the car against the table.
func (c Car) call(name string, args map[string]string, isControl bool) (*operation.Call, error) {
	op := operation.Find(name)
	if op == nil || op.IsControl() != isControl || c.list == nil { // check: workflow-read-is-no-control
		return nil, refusal.InvalidRequest.Errorf(
			"%q is not such an operation, or the car is from no vehicle list", name)
	}
	asked, err := op.Call(c.VIN, args)
	return asked, refusal.InvalidRequest.Wrap(err)
}

// readmit checks the caller again, and that the policy now in force admits car.
func (a *access) readmit(car Car) error {
	if err := a.reauthorize(); err != nil || a.policy == car.admittedBy {
		return err
	}
	_, err := car.list.Admit(a.policy).Find(car.VIN)
	return err
}

// Order is a workflow's control.
type Order struct {
	// ID is 32 lowercase hex digits. Store it first, to Recall the outcome after a crash.
	ID     string
	Action string
	Args   map[string]string
	// LastCheck, if set, runs in the car's turn once the intent is durable, just
	// before the POST, with the car as a list fetched in that turn shows it. An
	// error stops the control and is logged, so it must name no place.
	LastCheck func(Car) error
}

// Outcome is what is known of a workflow's control. The zero value is Unknown.
type Outcome int

// The outcomes.
const (
	Unknown       Outcome = iota // the car may or may not have acted
	NotDispatched                // Tessie was certainly sent nothing
	Refused                      // Tessie answered with result false, or a 4xx other than 408
	Accepted                     // Tessie said yes, and no state has shown it
	Confirmed                    // a state from after the dispatch shows it
)

// Result is how a workflow's control stands.
type Result struct {
	Outcome Outcome
	// Receipt is Tessie's answer, if one is stored.
	Receipt *journal.Receipt
	// Cause is why the control was not dispatched, or has no receipt.
	Cause error
}

// Control sends order to car at most once, and reads the state until it shows
// the result, operation.Settle passes or ctx ends. It asks the owner nothing,
// but a deny rule or the pause stops it.
func (w *Workflow) Control(ctx context.Context, car Car, order Order) Result {
	asked, err := car.call(order.Action, order.Args, true)
	if err == nil && !operation.IsHex(order.ID, 32) {
		err = errRequestID
	}
	if err != nil {
		return Result{Outcome: NotDispatched, Cause: err}
	}
	place := w.broker.workflowSlots.Join("controls", time.Now())
	if err = place.Wait(ctx); err == nil {
		a := w.begin(gate.Request{ID: order.ID, WrittenAt: time.Now()}, order.Action, car.VIN)
		c := &control{
			access: a, asked: asked, confirmation: asked.Op.Confirmation(car.Alias), extraCheck: order.LastCheck,
		}
		_, err = c.do(ctx)
	}
	place.Leave()
	if code := refusal.CodeOf(err); code == refusal.Uncertain || code == refusal.BindingMismatch {
		return Result{Cause: err}
	}
	// The journal has the last word, since a refusal says nothing of an earlier use of the id.
	result := w.Recall(order.ID)
	if err != nil {
		result.Cause = err
	}
	if result.Receipt == nil || result.Outcome == Refused {
		return result
	}
	readState := func() ([]byte, error) { return w.Read(ctx, car, operation.State.Name, nil) }
	if asked.Confirm(ctx, result.Receipt.DispatchedAt, operation.Settle, readState) == nil {
		result.Outcome = Confirmed
	}
	return result
}

// Recall looks up a control that is no longer under way, and asks Tessie nothing.
// An id that was never claimed is NotDispatched. It never says Confirmed: for that,
// give a Car's State and the receipt's DispatchedAt to operation.Call.ConfirmedBy.
func (w *Workflow) Recall(id string) Result {
	key, err := journal.IDOf(w.caller.JID, id)
	if err != nil {
		return Result{Cause: err}
	}
	entries, err := w.broker.history.find("WHERE id = ?", key)
	if err != nil {
		return Result{Cause: err}
	}
	if len(entries) == 0 {
		// check: no-file-before-not-dispatched
		if _, err := w.broker.journal.Read(key); !errors.Is(err, fs.ErrNotExist) {
			cause := refusal.Uncertain.Errorf("the journal has a file for the control, and the database no row")
			return Result{Cause: cause}
		}
		return Result{Outcome: NotDispatched, Cause: errors.New("the control was never claimed")}
	}
	entry := entries[0]
	switch receipt := entry.Receipt; {
	case entry.State == NotSent:
		return Result{Outcome: NotDispatched, Cause: errors.New(entry.Note)}
	case receipt == nil:
		return Result{Cause: refusal.Uncertain.Errorf("the control is %s, with no receipt", entry.State)}
	case receipt.Accepted:
		return Result{Outcome: Accepted, Receipt: receipt}
	case journal.Succeeded(receipt.Status) || operation.RefusesControl(receipt.Status):
		return Result{Outcome: Refused, Receipt: receipt}
	default:
		return Result{Receipt: receipt}
	}
}

// LastByGroup is when any group, as opposed to a workflow, last committed to
// sending the control to the vehicle, whatever came of it. It is zero if none has.
// A control counts from before its POST, so a LastCheck sees every earlier one.
func (w *Workflow) LastByGroup(vin, action string) (last time.Time, err error) {
	if err := w.broker.history.index(); err != nil {
		return last, err
	}
	err = w.broker.core.DB.Read(func(tx *state.Tx) error {
		const query = "SELECT max(asked_at) FROM controls WHERE vin = ? AND action = ? AND workflow = ''"
		askedAt, found, err := state.Value[int64](tx, query, vin, action)
		if found {
			last = time.Unix(0, askedAt)
		}
		return err
	})
	return last, refusal.Storage.Wrap(err)
}
