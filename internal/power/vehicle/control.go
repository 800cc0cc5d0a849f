package vehicle

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/host-authority/host-authority/internal/core/approval"
	"github.com/host-authority/host-authority/internal/core/gate"
	"github.com/host-authority/host-authority/internal/core/notice"
	"github.com/host-authority/host-authority/internal/core/secret"
	"github.com/host-authority/host-authority/internal/power/vehicle/fleet"
	"github.com/host-authority/host-authority/internal/power/vehicle/journal"
	"github.com/host-authority/host-authority/internal/upstream"
	"github.com/host-authority/host-authority/internal/wire/operation"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

const (
	// How many controls one group may have under way. Locks are counted apart
	// from the others, so that nothing else keeps a lock out.
	maxControlsPerGroup   = 32
	maxControlsPerVehicle = 8
	// maxLockAge lets a lock outlast the slowest POST that can be under way, so
	// that a slow unlock is not the last word.
	maxLockAge = 130 * time.Second

	expiredLock notice.Kind = "expired_lock"
)

// control is the gate.Effect of one command to a vehicle.
type control struct {
	*access
	asked        *operation.Call
	confirmation string
	extraCheck   func(Car) error // a workflow's, or nil

	key   journal.Key
	list  *fleet.List // the latest that was fetched, if any was
	alias string      // the vehicle's, once it is known
	// Once the control has permission, it has either the rule that allowed it, or
	// the digest of the policy under which the owner was asked.
	allowedBy     *approval.Rule
	approvedUnder string
}

func (c *control) do(ctx context.Context) (Reply, error) {
	c.setMaxAge()
	reply, err := gate.Do(ctx, c.call, c)
	if c.isLock() && refusal.CodeOf(err) == refusal.Expired { // check: expired-lock-is-noticed
		c.noticeExpiredLock()
	}
	return reply, err
}

// noticeExpiredLock tells the owner, since the agent may have gone, and an
// earlier unlock may be the car's last control.
func (c *control) noticeExpiredLock() {
	listed, _ := c.policy.Listed(c.vin)
	c.core.Notices.Post(notice.Message{
		Kind: expiredLock, Folder: c.call.Folder, Ref: c.key.ID,
		Text: fmt.Sprintf("Not locked: a lock for %s waited too long and was not sent.\n"+
			"Asked by %s, %s. Look at the car.",
			cmp.Or(c.alias, listed.Alias, c.vin, "a vehicle"), c.call.Folder,
			c.call.WrittenAt.Local().Format("Mon 15:04 MST")),
	})
}

// setMaxAge allows for a lock that a restarted bridge delivers again, which has
// done some of its waiting. Until its vehicle is known, any lock may be one.
func (c *control) setMaxAge() {
	c.call.MaxAge = gate.MaxAge
	if c.isLock() && (c.vin == "" || c.turns.HasEarlier(c.vin, c.call.WrittenAt)) {
		c.call.MaxAge = maxLockAge
	}
}

func (c *control) isLock() bool { return c.asked.Op.Name == "lock" }

// Recall gives a repeat its receipt, from no further away than the journal.
func (c *control) Recall() (reply Reply, found bool, err error) {
	if c.key, err = journal.KeyOf(c.call.Caller.JID, c.call.ID, c.asked, c.confirmation); err != nil {
		return Reply{}, false, err
	}
	receipt, err := c.journal.Lookup(c.key)
	if err != nil {
		return Reply{}, false, err
	}
	if receipt == nil {
		return Reply{}, false, c.history.checkNew(c.key.ID) // check: lost-receipt-not-repeated
	}
	c.call.Event.Ref, c.call.Event.Status = c.key.ID, receipt.Status
	return replyOf(receipt), true, nil
}

// Check applies the owner's rules, and refuses a vehicle that is not admitted
// now by the alias in the confirmation. Until there is a vehicle list, it goes
// by the policy alone.
func (c *control) Check() error {
	c.call.Event.Digest = c.policy.Digest
	if err := c.checkRules(); err != nil {
		return err
	}
	if c.vin == "" { // Prepare will find it by its alias
		return c.checkConfirmation(*c.asked.Alias)
	}
	vehicle, listed := c.policy.Listed(c.vin)
	if c.list != nil {
		var err error
		if vehicle, err = c.list.Admit(c.policy).Find(c.vin); err != nil {
			return err
		}
	} else if !listed {
		return nil
	}
	c.alias = vehicle.Alias
	return c.checkConfirmation(c.alias)
}

func (c *control) checkConfirmation(alias string) error {
	if wanted := c.asked.Op.Confirmation(alias); c.confirmation != wanted { // check: exact-confirmation
		return refusal.Confirmation.Errorf("the confirmation is not %q", wanted)
	}
	return nil
}

// Prepare gets permission and waits for the vehicle's earlier controls. It ends with
// a vehicle list that was fetched after every wait.
func (c *control) Prepare(ctx context.Context) (err error) {
	if c.vin == "" {
		if err := c.findVehicle(ctx); err != nil {
			return err
		}
	}
	if err := c.getPermission(ctx); err != nil {
		return err
	}
	scope := "controls of " + c.call.Folder
	if c.isLock() {
		scope = "locks of " + c.call.Folder
	}
	if c.call.Workflow != "" {
		scope = "controls by workflows"
	}
	err = c.enter(
		gate.Bound{Scope: scope, Max: maxControlsPerGroup},
		gate.Bound{Scope: scope + " for " + c.vin, Max: maxControlsPerVehicle})
	if err != nil {
		return err
	}
	place := c.turns.Join(c.vin, c.call.WrittenAt)
	c.call.Defer(place.Leave)
	c.call.Announce(gate.ForTurn)
	if place.Behind {
		if c.isLock() {
			c.call.MaxAge = maxLockAge
		}
		if err := c.call.Await(ctx, place); err != nil {
			return err
		}
	}
	c.call.Event.Ref = c.key.ID
	if waited := place.Behind || c.approvedUnder != ""; waited || c.list == nil { // check: list-after-every-wait
		c.list, err = c.fetchList(ctx)
	}
	return err
}

// Claim writes the intent to the journal, where it stays whatever follows.
func (c *control) Claim() error { return c.history.begin(c.key, c.call.Event) }

// Act sends the POST. Its error is refusal.Uncertain, or else nothing was sent.
func (c *control) Act(lastCheck func() error) (Reply, error) {
	token, _ := c.core.Secrets.Get(secret.Tessie) // the POST fails if it needs one and there is none
	receipt, note, err := c.send(func() error {
		if err := c.checkForWorkflow(); err != nil { // check: workflow-last-check
			return err
		}
		if prepare := c.beforeGroupSends[c.asked.Op.Name]; prepare != nil && c.call.Workflow == "" {
			if err := prepare(c.vin); err != nil {
				return err
			}
		}
		// The POST has had its token since before these waits.
		if stored, _ := c.core.Secrets.Get(secret.Tessie); stored != token { // check: token-still-stored-at-post
			return refusal.Gateway.Errorf("the secret tessie changed while the control waited")
		}
		return lastCheck()
	})
	if err != nil && refusal.CodeOf(err) != refusal.Uncertain {
		err = fmt.Errorf("nothing was sent: %w", err)
	}
	c.history.end(c.key.ID, note, err)
	if refusal.CodeOf(err) == refusal.Uncertain {
		c.noticeUncertain("id = ?", c.key.ID)
	}
	if err != nil {
		return Reply{}, err
	}
	c.call.Event.Status, c.call.Event.Reason = receipt.Status, "result "+string(receipt.Data())
	if note != "" {
		c.call.Event.Reason += noteSeparator + note
	}
	return replyOf(receipt), nil
}

func (c *control) checkForWorkflow() error {
	if c.extraCheck == nil {
		return nil
	}
	vehicle, err := c.list.Admit(c.policy).Find(c.vin)
	if err != nil {
		return err
	}
	return refusal.Denied.Wrap(c.extraCheck(c.carOf(c.list, vehicle)))
}

func (c *control) send(lastCheck func() error) (receipt *journal.Receipt, note string, err error) {
	response, err := c.tessie.Post(context.Background(), c.asked.Target(), c.asked.BodyJSON(), lastCheck)
	if err != nil {
		return nil, "", err
	}
	if receipt, err = receiptOf(response); err != nil {
		return nil, "", err
	}
	if err := c.journal.Complete(c.key, *receipt); err != nil {
		return nil, "", fmt.Errorf("the answer was status %d and %s, but it could not be stored: %w",
			receipt.Status, receipt.Data(), err)
	}
	return receipt, noteOn(c.asked, receipt, response.Body), nil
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

func replyOf(receipt *journal.Receipt) Reply {
	return Reply{Status: receipt.Status, Data: receipt.Data(), DispatchedAt: &receipt.DispatchedAt}
}
