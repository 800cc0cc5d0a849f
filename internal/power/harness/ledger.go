package harness

import (
	"bytes"

	"github.com/host-authority/host-authority/internal/confine/sandbox"
	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/core/state"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// An id is never forgotten, so what bounds a group's share of the disk is how
// many ids it may use and how many outputs are kept.
const (
	maxRequests = 1_000_000
	keptOutputs = 128
)

// key names a request for good.
type key struct {
	group   group.ID
	request string
}

// ledger is what makes a request run at most once.
type ledger struct{ db *state.DB }

// lookUp returns how the request ended, if its id was used before.
func (l ledger) lookUp(k key, call fingerprint) (result sandbox.Result, found bool, outcome error) {
	err := l.db.Read(func(tx *state.Tx) error {
		return tx.Each(func(scan state.Scan) error {
			var binding []byte
			var code refusal.Code
			var rc *int
			err := scan(&binding, &code, &rc, &result.TimedOut, &result.Truncated, &result.Stdout, &result.Stderr)
			if err != nil {
				return err
			}
			found = true
			switch {
			case !bytes.Equal(binding, call[:]): // check: id-bound-to-harness-call
				outcome = refusal.BindingMismatch.Errorf("the request id was already used for another call")
			case code != "":
				outcome = code.Errorf("the request was refused before")
			case rc == nil:
				outcome = refusal.Uncertain.Errorf("an earlier run of this request was cut off")
			default:
				result.RC = *rc
			}
			return nil
		}, `SELECT binding, coalesce(refusal, ''), rc, timed_out, truncated OR (has_output AND stdout IS NULL),
				coalesce(stdout, ''), coalesce(stderr, '')
			FROM harness_requests LEFT JOIN harness_outputs USING (group_id, number)
			WHERE group_id = ? AND request_id = ?`, k.group, k.request)
	})
	if err != nil {
		// Not Storage, whose message says that nothing was done.
		return sandbox.Result{}, true, refusal.Uncertain.Wrap(err)
	}
	if outcome != nil {
		result = sandbox.Result{}
	}
	return result, found, outcome
}

// checkRoom refuses a group that has no ids left.
func (l ledger) checkRoom(g group.ID) error {
	return l.db.Read(func(tx *state.Tx) error {
		return tx.Each(func(state.Scan) error {
			return refusal.Denied.Errorf("the group has used all of its %d request ids; remove it and add it again",
				maxRequests)
		}, "SELECT 1 FROM harness_tallies WHERE group_id = ? AND requests >= ?", g, maxRequests)
	})
}

// claim durably uses up the id, for a run or, given a code, for a refusal. The
// primary key lets that succeed once.
func (l ledger) claim(k key, call fingerprint, refused refusal.Code) (number int64, err error) {
	err = l.db.Write(func(tx *state.Tx) error {
		err := tx.Each(func(scan state.Scan) error { return scan(&number) },
			`INSERT INTO harness_tallies VALUES (?, 1)
			ON CONFLICT DO UPDATE SET requests = requests + 1 RETURNING requests`,
			k.group)
		if err != nil {
			return err
		}
		_, err = tx.Exec(`INSERT INTO harness_requests (group_id, request_id, binding, number, refusal)
		VALUES (?, ?, ?, ?, nullif(?, ''))`,
			k.group, k.request, call[:], number, refused)
		return err
	})
	if refusal.CodeOf(err) == refusal.Uncertain {
		err = refusal.Storage.Wrap(err) // the claim may stand, but nothing will run
	}
	return number, err
}

// refuse records that the claimed run never started.
func (l ledger) refuse(k key, code refusal.Code) error {
	return l.db.Write(func(tx *state.Tx) error {
		_, err := tx.Exec("UPDATE harness_requests SET refusal = ? WHERE group_id = ? AND request_id = ?",
			code, k.group, k.request)
		return err
	})
}

// finish records the claimed run's result, and lets go of older outputs.
func (l ledger) finish(k key, number int64, result sandbox.Result) error {
	return l.db.Write(func(tx *state.Tx) error {
		hasOutput := result.Stdout != "" || result.Stderr != ""
		updated, err := tx.Exec(`UPDATE harness_requests SET rc = ?, timed_out = ?, truncated = ?, has_output = ?
			WHERE group_id = ? AND request_id = ?`,
			result.RC, result.TimedOut, result.Truncated, hasOutput, k.group, k.request)
		if err != nil || updated == 0 || !hasOutput { // none is updated if the group was removed meanwhile
			return err
		}
		const forget = "DELETE FROM harness_outputs WHERE group_id = ? AND number <= ?"
		if _, err := tx.Exec(forget, k.group, number-keptOutputs); err != nil {
			return err
		}
		_, err = tx.Exec("INSERT INTO harness_outputs VALUES (?, ?, CAST(? AS BLOB), CAST(? AS BLOB))",
			k.group, number, result.Stdout, result.Stderr)
		return err
	})
}
