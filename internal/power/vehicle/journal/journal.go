// Package journal keeps the file that stands between a control and its second
// sending. An intent is durable before the POST, becomes a receipt after it,
// and is never removed.
package journal

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/wire/operation"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

const (
	namePrefix = "command-"
	nameSuffix = ".json"
	hexDigits  = 2 * sha256.Size
	// settleTime is two ticks of the slowest clock by which a kernel dates files.
	settleTime = 20 * time.Millisecond
)

// privateFile is what a journal file must be. One that is not leaves its control uncertain.
var privateFile = heldfs.Rule{MaxBytes: 64 << 10, Private: true}

// Key is a control's place in the journal. Both digests are stored for good.
type Key struct {
	// ID depends only on who asked and the request id.
	ID string
	// Binding depends on all that was asked.
	Binding string
}

// KeyOf hashes a control.
func KeyOf(jid, requestID string, call *operation.Call, confirmation string) (Key, error) {
	id, idErr := IDOf(jid, requestID)
	binding, err := digest(jid, call.Op.Method, call.Path(), call.QueryAsAsked(), call.Body, confirmation)
	return Key{ID: id, Binding: binding}, refusal.InvalidRequest.Wrap(errors.Join(idErr, err))
}

// IDOf is the Key.ID of a chat's request.
func IDOf(jid, requestID string) (string, error) { return digest(jid, requestID) }

// digest hashes the array as JavaScript's JSON.stringify writes it, keys sorted.
func digest(array ...any) (string, error) {
	encoded, err := json.Marshal(array, json.Deterministic(true), json.FormatNilMapAsNull(true))
	sum := sha256.Sum256(encoded)
	return hex.EncodeToString(sum[:]), err
}

// Journal is the command files in the protected store.
type Journal struct{ dir *heldfs.Dir }

// In returns the journal in the protected store dir.
func In(dir *heldfs.Dir) Journal { return Journal{dir: dir} }

func fileName(id string) string { return namePrefix + id + nameSuffix }

// Lookup returns the receipt of this very control, or nil if it is new. In
// every other case it refuses, and the control must not be sent.
func (j Journal) Lookup(key Key) (*Receipt, error) {
	entry, err := j.Read(key.ID)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, nil
	case err != nil:
		return nil, err
	case entry.Binding != key.Binding: // check: id-bound-to-control
		return nil, refusal.BindingMismatch.Errorf("the request id was already used for another control")
	case entry.Receipt == nil: // check: intent-without-receipt-is-uncertain
		return nil, refusal.Uncertain.Errorf("the journal holds an intent for this control and no receipt")
	}
	return entry.Receipt, nil
}

// Read returns the entry with that id.
func (j Journal) Read(id string) (Entry, error) {
	saved, _, err := j.dir.Read(fileName(id), privateFile)
	if err != nil {
		return Entry{}, refusal.Uncertain.Wrap(err)
	}
	return Parse(saved)
}

// Intend durably claims the key. It fails if anything at all has that name.
func (j Journal) Intend(key Key) error {
	err := j.dir.Create(fileName(key.ID), Entry{Binding: key.Binding}.encode())
	if errors.Is(err, fs.ErrExist) {
		return refusal.Uncertain.Wrap(err)
	}
	return refusal.Storage.Wrap(err)
}

// Complete durably turns the intent into a receipt.
func (j Journal) Complete(key Key, receipt Receipt) error {
	entry := Entry{Binding: key.Binding, Receipt: &receipt}
	return refusal.Uncertain.Wrap(j.dir.Replace(fileName(key.ID), entry.encode()))
}

// Each calls visit with every id, and returns the names of the store's other files.
func (j Journal) Each(visit func(id string)) (others []string, err error) {
	err = j.dir.Scan(func(name string) bool {
		id := strings.TrimSuffix(strings.TrimPrefix(name, namePrefix), nameSuffix)
		if operation.IsHex(id, hexDigits) && name == fileName(id) {
			visit(id)
		} else {
			others = append(others, name)
		}
		return true
	})
	return others, refusal.Storage.Wrap(err)
}

// Stamp changes whenever a file enters or leaves the store. It is empty if the
// file system dates its directories too coarsely for that.
func (j Journal) Stamp() string {
	info, err := j.dir.Stat()
	if err != nil || info.Changed.Nanosecond() == 0 {
		return ""
	}
	return fmt.Sprint(info.ID.Inode, " ", info.Changed.UnixNano())
}

// SettledStamp is Stamp, but returns only once a further change would get another.
func (j Journal) SettledStamp() string {
	stamp := j.Stamp()
	if info, err := j.dir.Stat(); err != nil || time.Since(info.Changed).Abs() < settleTime {
		time.Sleep(settleTime)
	}
	return stamp
}

// Written is when the entry last changed.
func (j Journal) Written(id string) (time.Time, error) {
	info, err := j.dir.Lstat(fileName(id))
	return info.Modified, refusal.Storage.Wrap(err)
}
