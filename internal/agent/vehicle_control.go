package agent

import (
	"cmp"
	"context"
	"errors"

	"github.com/go-json-experiment/json"
	"github.com/spf13/cobra"

	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/operation"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// controlResult is a control that was sent to Tessie.
type controlResult struct {
	Outcome   string `json:"outcome"` // confirmed, unconfirmed, failed, or accepted if no state can show it
	Action    string `json:"action"`
	Alias     string `json:"alias"`
	VIN       string `json:"vin"`
	RequestID string `json:"request_id"`
	Status    int    `json:"status"`   // Tessie's HTTP status
	Accepted  bool   `json:"accepted"` // whether Tessie said yes, which does not show that the car acted
	// DispatchedAtEpoch is by the host's clock, and nil if the host gave no time.
	DispatchedAtEpoch *float64 `json:"dispatched_at_epoch,omitzero"`
}

// control sends a control once. It is confirmed only if the car's state, dated at or
// after the dispatch, shows the result. One that no state can show is at best accepted.
func (c Client) control(ctx context.Context, op *operation.Operation, args operationArgs) (*controlResult, error) {
	call, err := prepare(op, args)
	if err != nil {
		return nil, err
	}
	body, id := vehicleBody(call), ipc.NewID()
	body.Confirmation = new(op.Confirmation(args.Alias))
	reply, err := c.askVehicle(ctx, request{
		id: id, body: body, hasEffect: true, timeout: controlTimeout, waitingFor: "the car, which may have to wake",
	})
	if err != nil {
		return nil, err
	}
	var answer operation.ControlAnswer
	answered := json.Unmarshal(reply.Data, &answer) == nil && reply.Status/100 == 2 && answer.Result != nil
	result := &controlResult{
		Action: op.Name, Alias: cmp.Or(answer.Alias, args.Alias), VIN: cmp.Or(answer.VIN, args.VIN), RequestID: id,
		Status: reply.Status, Accepted: answered && *answer.Result, DispatchedAtEpoch: reply.DispatchedAtEpoch,
	}
	switch {
	case answered && !result.Accepted:
		err = failed.errorf("declined", "the car or Tessie declined %s; the owner's journal has any reason", op.Name)
	case operation.RefusesControl(reply.Status):
		err = failed.errorf("tessie_status", "Tessie refused %s with HTTP status %d", op.Name, reply.Status)
	default:
		// The state is read after any other status too, since the car may still have acted.
		switch whyNot := c.confirm(ctx, call, result); {
		case whyNot == nil:
			result.Outcome = "confirmed"
		case result.Accepted && errors.Is(whyNot, operation.ErrNoReadback): // check: readback-where-possible
			result.Outcome = "accepted"
		default:
			err = unconfirmed.errorf("not_shown",
				"%s was sent and got HTTP status %d, but %s; do not send it again", op.Name, reply.Status, whyNot)
		}
	}
	if err != nil {
		result.Outcome = string(explain(err).Outcome)
	}
	return result, err
}

// confirm reads the car's state until it shows the control, or else says why it does not.
// The container's clock has no say: the request's id was new, so its receipt cannot be old.
func (c Client) confirm(ctx context.Context, control *operation.Call, sent *controlResult) (whyNot error) {
	if sent.DispatchedAtEpoch == nil || sent.VIN == "" {
		return errors.New("the host did not say when, or to which vehicle")
	}
	reads := 0
	return control.Confirm(ctx, *sent.DispatchedAtEpoch, c.Settle, func() ([]byte, error) {
		if reads++; reads > 1 {
			c.progress("the car's state to show the change")
		}
		state, err := c.read(ctx, operation.State, operationArgs{VIN: sent.VIN})
		if err != nil {
			return nil, refusal.Code(explain(err).Code).Wrap(err)
		}
		return *state, nil
	})
}

func printControl(cmd *cobra.Command, r *controlResult) error {
	return printResult(cmd, r, "%s: %s %s", cmp.Or(r.Alias, r.VIN), r.Action, r.Outcome)
}
