package task

import (
	"bytes"
	"crypto/sha256"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/core/state"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

const (
	// KeptAnswers is how many of a group's latest answers are kept, so that no
	// group can fill the disk. An older request that comes again is not
	// carried out; it is answered uncertain.
	KeptAnswers = 20_000
	trimEvery   = 1000
	maxUnstored = 4096
)

var errForgotten = refusal.Uncertain.Errorf("the request is older than the group's last %d, so whether it was carried out is no longer known", KeptAnswers)

// binding is the digest of an Operation.
type binding = [sha256.Size]byte

func (op *Operation) bind() (binding, error) {
	encoded, err := json.Marshal(op)
	return sha256.Sum256(encoded), refusal.InvalidRequest.Wrap(err)
}

// ledger is what makes operations happen at most once, beside task_answers.
type ledger struct {
	written map[group.ID]int // answers since the start
	// unstored has the receipts that report a fault of the database, until it
	// can take them. A repeat must not turn "failed" into a cancellation.
	unstored map[requestKey]admitted
}

type requestKey struct {
	group group.ID
	id    string
}

func newLedger() ledger {
	return ledger{written: map[group.ID]int{}, unstored: map[requestKey]admitted{}}
}

func (l ledger) hold(r admitted) {
	if r.answer.Outcome != "" && len(l.unstored) < maxUnstored {
		r.Request, r.answer = new(*r.Request), new(*r.answer) // not the whole batch
		l.unstored[requestKey{r.caller.ID, r.ID}] = r
	}
}

// recall finds the answer that the request's id already has.
func (l ledger) recall(tx *state.Tx, r admitted) (known Answer, found bool, err error) {
	var bound []byte
	if held, ok := l.unstored[requestKey{r.caller.ID, r.ID}]; ok {
		known, bound = *held.answer, held.binding[:]
	} else {
		err = tx.Each(func(scan state.Scan) error {
			var observedAt int64
			err := scan(&bound, &known.Refusal, &known.TaskID, &known.NextRun, &known.Outcome, &observedAt)
			if known.Outcome != "" {
				known.ObservedAt = time.UnixMilli(observedAt)
			}
			return err
		}, "SELECT binding, code, task_id, next_run, outcome, observed_at FROM task_answers WHERE group_id = ? AND request_id = ?",
			int64(r.caller.ID), r.ID)
	}
	if err == nil && bound != nil && !bytes.Equal(bound, r.binding[:]) {
		err = refusal.BindingMismatch.Errorf("the request id was used for another operation")
	}
	return known, err == nil && bound != nil, err
}

// remember stores the request's answer.
func (b *batch) remember(r admitted) error {
	id, answer := r.caller.ID, r.answer
	_, err := b.Exec("INSERT OR IGNORE INTO task_answers VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
		int64(id), r.ID, nanoseconds(r.WrittenAt), r.binding[:],
		string(answer.Refusal), answer.TaskID, answer.NextRun, string(answer.Outcome), answer.ObservedAt.UnixMilli())
	if b.ledger.written[id]++; err != nil || b.ledger.written[id]%trimEvery != 1 {
		return err
	}
	return b.trim(id)
}

// nanoseconds counts any time before 1970 as its first nanosecond. A hostile
// file's date could otherwise overflow into the future.
func nanoseconds(t time.Time) int64 {
	if t.Unix() <= 0 {
		return 1
	}
	return t.UnixNano()
}

// trim forgets all but the group's latest answers, and moves its horizon past them.
func (b *batch) trim(id group.ID) error {
	horizon, tooMany, err := number(b.Tx, "SELECT written_at FROM task_answers WHERE group_id = ? ORDER BY written_at DESC LIMIT 1 OFFSET ?", int64(id), KeptAnswers)
	if !tooMany {
		return err
	}
	if _, err := b.Exec("DELETE FROM task_answers WHERE group_id = ? AND written_at <= ?", int64(id), horizon); err != nil {
		return err
	}
	_, err = b.Exec("INSERT INTO task_horizons VALUES (?, ?) ON CONFLICT DO UPDATE SET horizon = max(horizon, excluded.horizon)", int64(id), horizon)
	return err
}

func (b *batch) storeUnstored() error {
	for key, r := range b.ledger.unstored {
		caller, _, err := registered(b.Tx, r.caller)
		if caller != nil {
			err = b.remember(r)
		}
		if err != nil {
			return err
		}
		b.onCommit = append(b.onCommit, func() { delete(b.ledger.unstored, key) })
	}
	return nil
}

// registered returns g as the commit will find it, or nil if it is gone, and
// its horizon, which is the zero time while no answer was forgotten.
func registered(tx *state.Tx, g *group.Group) (current *group.Group, horizon time.Time, err error) {
	if g == nil {
		return nil, horizon, nil
	}
	err = tx.Each(func(scan state.Scan) error {
		var tier string
		var forgotten int64
		if err := scan(&tier, &forgotten); err != nil {
			return err
		}
		if forgotten != 0 {
			horizon = time.Unix(0, forgotten)
		}
		current = new(*g)
		current.Tier, _ = group.ParseTier(tier) // what is not a tier parses as the lowest
		return nil
	}, "SELECT tier, coalesce(horizon, 0) FROM groups LEFT JOIN task_horizons ON group_id = id WHERE id = ?", int64(g.ID))
	return current, horizon, err
}

// forgotten reports whether an answer to r may have been trimmed.
func (r admitted) forgotten(horizon time.Time) bool {
	return !horizon.IsZero() && !r.WrittenAt.After(horizon)
}
