package agent

import (
	"context"
	"net/http"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/operation"
)

const (
	// controlWait is the time to start the POST, and then its longest run.
	controlWait = claimWait + 120*time.Second
	// firstReread is the first pause between reads of the state. Each doubles it.
	firstReread = 500 * time.Millisecond
)

// ControlResult is a control that was sent to Tessie.
type ControlResult struct {
	Outcome   string `json:"outcome" jsonschema:"confirmed, unconfirmed or failed; or accepted, for a control that no state can show"`
	Action    string `json:"action"`
	Alias     string `json:"alias"`
	VIN       string `json:"vin"`
	RequestID string `json:"request_id"`
	Status    int    `json:"status" jsonschema:"Tessie's HTTP status"`
	Accepted  bool   `json:"accepted" jsonschema:"whether Tessie said yes, which does not show that the car acted"`
	// DispatchedAtEpoch is nil if the host gave no time that can be believed.
	DispatchedAtEpoch *float64 `json:"dispatched_at_epoch,omitzero"`
}

// Control sends the control once. It is confirmed only if the car's state, dated
// at or after the dispatch, shows the result. One that no state can show
// succeeds as accepted.
func (c Client) Control(ctx context.Context, op *operation.Operation, choice Choice, args map[string]string) (*ControlResult, error) {
	request, choice, err := c.prepare(ctx, op, choice, args)
	if err != nil {
		return nil, err
	}
	body := wire(request)
	body.Confirmation = new(op.Confirmation(choice.Alias))
	id, asked := ipc.NewID(), time.Now()
	reply, err := c.ask(ctx, call{id: id, body: body, effect: true, wait: controlWait, waitingFor: "the car, which may have to wake"})
	if err != nil {
		return nil, err
	}

	result := &ControlResult{Action: op.Name, Alias: choice.Alias, VIN: choice.VIN, RequestID: id, Status: reply.Status}
	// A dispatch that is dated before the request would let older state pass as proof.
	if at := reply.DispatchedAtEpoch; at != nil && *at >= float64(asked.UnixMilli())/1000 {
		result.DispatchedAtEpoch = at
	}
	var answer struct {
		Result *bool `json:"result"`
	}
	answered := reply.Status/100 == 2 && json.Unmarshal(reply.Data, &answer) == nil && answer.Result != nil
	result.Accepted = answered && *answer.Result
	switch {
	case answered && !result.Accepted:
		err = Failed.errorf(codeDeclined, "the car or Tessie declined %s", op.Name)
	case reply.Status/100 == 4 && reply.Status != http.StatusRequestTimeout:
		err = Failed.errorf(codeTessieStatus, "Tessie refused %s with HTTP status %d", op.Name, reply.Status)
	case result.Accepted && op.Readback == nil:
		result.Outcome = "accepted"
	default:
		// After any other error the car may still have acted.
		if doubt := c.confirm(ctx, request, result.DispatchedAtEpoch); doubt != "" {
			err = Unconfirmed.errorf(codeNotShown, "%s was sent and got HTTP status %d, but %s; do not send it again", op.Name, reply.Status, doubt)
		} else {
			result.Outcome = "confirmed"
		}
	}
	if err != nil {
		result.Outcome = string(Explain(err).Outcome)
	}
	return result, err
}

// confirm reads the state until it shows the control, or else says why it does not.
func (c Client) confirm(ctx context.Context, control *operation.Call, dispatchedAt *float64) (doubt string) {
	if control.Op.Readback == nil {
		return "nothing in the car's state can show its result"
	}
	if dispatchedAt == nil {
		return "the time of its dispatch is unknown"
	}
	read, err := operation.State.Call(control.VIN, nil)
	if err != nil {
		return err.Error()
	}
	deadline := time.Now().Add(c.config.Settle)
	for pause := firstReread; ; pause *= 2 {
		state, err := c.read(ctx, read)
		switch {
		case err != nil: // as it may be while the car wakes
			doubt = "the state could not be read (" + Explain(err).Code + ")"
		case control.ConfirmedBy(state, *dispatchedAt):
			return ""
		default:
			doubt = "no state from after the dispatch shows it"
		}
		left := time.Until(deadline)
		if left <= 0 || err != nil && Explain(err).Outcome == Denied {
			return doubt
		}
		c.progress("the car's state to show the change")
		select {
		case <-time.After(min(pause, left)):
		case <-ctx.Done():
			return "the wait for the state was interrupted"
		}
	}
}
