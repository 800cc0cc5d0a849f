package late

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/host-authority/host-authority/internal/core/gate"
	"github.com/host-authority/host-authority/internal/core/secret"
	"github.com/host-authority/host-authority/internal/upstream"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/workflow"
)

// warnFor is how long doctor warns of a hold, or of a message that is not known to be sent.
const warnFor = 24 * time.Hour

// Records is the last week's, each kind oldest first.
type Records struct {
	Proposals []Proposal
	Messages  []Message
	Holds     []Hold
}

// Records is for the owner. It asks no provider.
func (w *Workflow) Records() (r Records, err error) {
	now := w.host.Now()
	since := now.Add(-keepFor)
	if r.Proposals, err = w.store.proposals(now, "WHERE expires_at > ?", since.UnixNano()); err != nil {
		return r, err
	}
	if r.Messages, err = w.store.messagesSince(since); err != nil {
		return r, err
	}
	r.Holds, err = w.store.holdsSince(since)
	return r, err
}

func (r Records) status() *ipc.LateStatus {
	status := &ipc.LateStatus{LateCounts: ipc.LateCounts{SchemaVersion: ipc.SchemaVersion}}
	for _, p := range r.Proposals {
		if p.State == Pending {
			status.Pending++
		}
		if p.State == Approved {
			status.Approved++
		}
	}
	for _, m := range r.Messages {
		count(&status.LateCounts, m)
	}
	held := map[string]bool{}
	for _, hold := range r.Holds {
		held[hold.EventID] = true
	}
	status.Held = len(held)
	return status
}

// Status answers the operation status, with counts alone.
func (w *Workflow) Status(ctx context.Context, request gate.Request) (*ipc.LateStatus, error) {
	request.Workflow = name
	return workflow.Do(ctx, w.host, request, "status", func(context.Context, *workflow.Run) (*ipc.LateStatus, error) {
		records, err := w.Records()
		return records.status(), err
	})
}

// Diagnose makes doctor's checks that need the stores. It has none if there is no record.
func (w *Workflow) Diagnose() (found gate.Findings) {
	const check, details = "running late", "Run authority late status."
	r, err := w.Records()
	if err == nil && len(r.Proposals)+len(r.Messages)+len(r.Holds) == 0 {
		return nil
	}
	status := r.status()
	found.Judge(check, fmt.Sprintf("approved: %d; sent in the last week: notices %d, emails %d",
		status.Approved, status.OwnerSent, status.RecipientSent), err, gate.StoresFix)
	since := w.host.Now().Add(-warnFor)
	for _, m := range r.Messages {
		if m.State != Sent && m.AttemptedAt.After(since) {
			detail := fmt.Sprintf("a message is %s, and is not repeated: %s", m.State, m.Detail)
			found.Add(check, gate.Warn, detail, details)
		}
	}
	told := map[string]bool{}
	for _, hold := range r.Holds {
		if told[hold.Reason] || !hold.At.After(since) || strings.HasPrefix(hold.Reason, arrivalPrefix) {
			continue
		}
		told[hold.Reason] = true
		if hold.Reason == errNoNavigation.Error() || hold.Reason == errNobodyWaits.Error() {
			found.Add(check, gate.OK, "held: "+hold.Reason, "")
		} else {
			found.Add(check, gate.Warn, "held: "+hold.Reason, details)
		}
	}
	return found
}

// Probe reads Gmail's profile, if the owner has set Gmail up. It uses no database.
func (w *Workflow) Probe(ctx context.Context) (found gate.Findings) {
	c := w.host.Core
	if !c.Settings.TessieEnabled || c.Secrets.SetAt(secret.Gmail).IsZero() && c.Settings.OneCLI.MailAgent == "" {
		return nil
	}
	account, err := w.gmail.Account(ctx)
	fix := "Check that the Gmail API is enabled, and that the credential has the scopes gmail.send and gmail.readonly."
	if failure, ok := errors.AsType[*upstream.Failure](err); ok {
		fix = failure.Fix
	}
	found.Judge("gmail", "emails go from "+account.Address, err, fix)
	return found
}
