package task

import (
	"bytes"
	"crypto/sha256"
	"math"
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
	// maxUnstored is how many receipts are held in memory while the database fails. Later ones say uncertain.
	maxUnstored = 4096
	// undated stands for the date of a plugin's request that gave none. Its
	// answer is never trimmed, since nothing would tell its repeat from a new request.
	undated int64 = math.MaxInt64
)

// ledger keeps each request's answer, which makes operations happen at most once.
type ledger struct {
	written map[group.ID]int // answers since the start
	// unstored has the receipts that report a fault of the database, until it
	// can take them. A repeat must not turn "failed" into a cancellation.
	unstored map[requestKey]record
}

type requestKey struct {
	group group.ID
	id    string
}

// record is a row of task_answers.
type record struct {
	requestKey
	Answer
	writtenAt int64
	binding   []byte
}

// bind returns the digest that ties a request id to this operation.
func (op *Operation) bind() ([]byte, error) {
	encoded, err := json.Marshal(op)
	sum := sha256.Sum256(encoded)
	return sum[:], refusal.InvalidRequest.Wrap(err)
}

func (c *change) record() record {
	writtenAt := c.call.WrittenAt.UnixNano()
	if c.call.WrittenAt.Unix() <= 0 {
		writtenAt = 1 // a hostile file's ancient date could overflow into the future
	}
	if c.undated { // check: undated-answer-kept
		writtenAt = undated
	}
	return record{requestKey{c.call.Caller.ID, c.call.ID}, *c.answer, writtenAt, c.binding}
}

// recall gives c the answer that its id already has, if any. It refuses an id
// that another operation used, and gives up on one whose answer may be trimmed.
func (l ledger) recall(tx *state.Tx, c *change) (found bool, err error) {
	asked := c.record()
	known, found := l.unstored[asked.requestKey]
	if !found {
		err = tx.Each(func(scan state.Scan) error {
			var observedAt int64
			err := scan(&known.binding, &known.Refusal, &known.TaskID, &known.NextRun, &known.Outcome, &observedAt)
			found, known.LookedUp = true, known.Refusal != ""
			if known.Outcome != "" {
				known.ObservedAt = time.UnixMilli(observedAt)
			}
			return err
		}, `SELECT binding, code, task_id, next_run, outcome, observed_at FROM task_answers
			WHERE group_id = ? AND request_id = ?`, asked.group, asked.id)
	}
	switch {
	case err != nil:
		return false, err
	case found && !bytes.Equal(known.binding, c.binding): // check: id-bound-to-task-operation
		return false, refusal.BindingMismatch.Errorf("the request id was used for another operation")
	case found:
		*c.answer, c.call.Event.Code = known.Answer, known.Refusal
		return true, nil
	}
	horizon, trimmed, err := state.Value[int64](tx, "SELECT horizon FROM task_horizons WHERE group_id = ?", asked.group)
	if trimmed && asked.writtenAt <= horizon { // check: forgotten-request-not-repeated
		err = refusal.Uncertain.Errorf("the request is older than the group's last %d, so its outcome is unknown",
			KeptAnswers)
		c.refuseAfterLookup(err, time.Now())
	}
	return false, err
}

// store adds an answer, unless its group is gone.
func (l ledger) store(tx *state.Tx, r record) error {
	_, err := tx.Exec("INSERT OR IGNORE INTO task_answers SELECT id, ?, ?, ?, ?, ?, ?, ?, ? FROM groups WHERE id = ?",
		r.id, r.writtenAt, r.binding, r.Refusal, r.TaskID, r.NextRun, r.Outcome, r.ObservedAt.UnixMilli(), r.group)
	l.written[r.group]++
	if err != nil || l.written[r.group]%trimEvery != 1 {
		return err
	}
	return trim(tx, r.group)
}

// trim forgets all but the group's latest answers. The group's horizon is the
// date of the newest request that was forgotten.
func trim(tx *state.Tx, id group.ID) error {
	horizon, tooMany, err := state.Value[int64](tx, `SELECT written_at FROM task_answers WHERE group_id = ?
		AND written_at < ? ORDER BY written_at DESC LIMIT 1 OFFSET ?`, id, undated, KeptAnswers)
	if !tooMany {
		return err
	}
	if _, err := tx.Exec("DELETE FROM task_answers WHERE group_id = ? AND written_at <= ?", id, horizon); err != nil {
		return err
	}
	_, err = tx.Exec(`INSERT INTO task_horizons VALUES (?, ?)
		ON CONFLICT DO UPDATE SET horizon = max(horizon, excluded.horizon)`, id, horizon)
	return err
}

// keepUnstored keeps r for the next commit, if it is a receipt.
func (l ledger) keepUnstored(r record) {
	if r.Outcome != "" {
		l.unstored[r.requestKey] = r
	}
}
