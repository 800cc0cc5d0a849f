package vehicle

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/power/vehicle/journal"
	"github.com/host-authority/host-authority/internal/upstream"
	"github.com/host-authority/host-authority/internal/wire/operation"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// control makes every check that a control passes, in order.
func (b *Broker) control(ctx context.Context, c *caller, call *operation.Call, request Request, event *audit.Event) (Reply, error) {
	confirmation := *cmp.Or(request.Confirmation, new(""))
	key, err := journal.KeyOf(c.group.JID, request.ID, call, confirmation)
	if err != nil {
		return Reply{}, err
	}

	// A repeat gets its receipt, from no further away than the journal.
	if err := b.authorize(c, call.Role()); err != nil {
		return Reply{}, err
	}
	receipt, earlier := b.journal.Lookup(key)
	if receipt != nil {
		return replay(receipt, key, event), nil
	}

	// Its intent may be that of the control now under way, so look again in
	// turn. Being busy must not hide an intent: that invites a new id.
	done, err := b.queue.awaitTurn(ctx, c.group.Folder)
	if refusal.CodeOf(err) == refusal.Busy {
		return Reply{}, cmp.Or(earlier, err)
	}
	if err != nil {
		return Reply{}, err
	}
	defer done()
	if err := b.reauthorize(c, call.Role()); err != nil {
		return Reply{}, err
	}
	if receipt, err = b.journal.Lookup(key); err != nil {
		return Reply{}, err
	} else if receipt != nil {
		return replay(receipt, key, event), nil
	}

	// A new control needs a vehicle that is admitted now, by its present alias.
	if err := cmp.Or(c.mayName(call.VIN), b.mayStart(request.WrittenAt)); err != nil {
		return Reply{}, err
	}
	inventory, err := b.fetchInventory(ctx)
	if err != nil {
		return Reply{}, err
	}
	check := func() error {
		alias, err := b.admit(c, call, inventory)
		if err == nil && confirmation != call.Op.Confirmation(alias) {
			return refusal.Confirmation.Errorf("the confirmation is not %q", call.Op.Confirmation(alias))
		}
		return cmp.Or(err, b.mayStart(request.WrittenAt))
	}
	if err := check(); err != nil {
		return Reply{}, err
	}

	// Record it, claim it, check it all once more, and send it once.
	event.Ref, event.By = key.ID, "role "+c.role.String()
	if err := b.core.Log.Intend(*event); err != nil {
		return Reply{}, err
	}
	event.Effect = true
	receipt, err = b.send(ctx, key, call, check)
	if err != nil {
		return Reply{}, err
	}
	event.Verdict, event.Status = audit.Done, receipt.Status
	event.Reason = "result " + string(receipt.Data())
	return replyOf(receipt), nil
}

func (b *Broker) mayStart(writtenAt time.Time) error {
	if age := time.Since(writtenAt); age > group.MaxAge {
		return refusal.Expired.Errorf("the control is %s old, and the limit is %s", age.Round(time.Second), group.MaxAge)
	}
	return b.core.Pause.Check()
}

// send runs to its end whoever stops waiting. Its errors are refusal.Uncertain,
// or else nothing was sent; either way the intent stays.
func (b *Broker) send(ctx context.Context, key journal.Key, call *operation.Call, lastCheck func() error) (receipt *journal.Receipt, err error) {
	b.doubts.begin(key.ID)
	defer func() {
		uncertain := refusal.CodeOf(err) == refusal.Uncertain
		b.doubts.end(key.ID, uncertain)
		if err != nil && !uncertain {
			err = fmt.Errorf("nothing was sent: %w", err)
		}
	}()
	if err := b.journal.Intend(key); err != nil {
		return nil, err
	}
	response, err := b.gateway.Post(context.WithoutCancel(ctx), call.Target(), call.BodyJSON(), lastCheck)
	if err != nil {
		return nil, err
	}
	if receipt, err = receiptOf(response); err != nil {
		return nil, err
	}
	if err := b.journal.Complete(key, *receipt); err != nil {
		return nil, fmt.Errorf("the answer was status %d and %s, but it could not be stored: %w", receipt.Status, receipt.Data(), err)
	}
	return receipt, nil
}

func receiptOf(response upstream.Response) (*journal.Receipt, error) {
	receipt := &journal.Receipt{Status: response.Status, DispatchedAt: float64(response.SentAt.UnixMicro()) / 1e6}
	if !journal.Succeeded(response.Status) {
		return receipt, nil
	}
	var answer struct {
		Result *bool `json:"result"`
	}
	if json.Unmarshal(response.Body, &answer) != nil || answer.Result == nil {
		return nil, refusal.Uncertain.Errorf("the answer had status %d and no boolean result", response.Status)
	}
	receipt.Accepted = *answer.Result
	return receipt, nil
}

func replay(receipt *journal.Receipt, key journal.Key, event *audit.Event) Reply {
	event.Verdict, event.Ref, event.Status = audit.Replayed, key.ID, receipt.Status
	return replyOf(receipt)
}

func replyOf(receipt *journal.Receipt) Reply {
	return Reply{Status: receipt.Status, Data: receipt.Data(), DispatchedAt: &receipt.DispatchedAt}
}
