package policy

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/base/jsondoc"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// FileName is the policy's name in the protected store.
const FileName = "policy.json"

// MaxBytes bounds a policy file.
const MaxBytes = 1 << 20

var privateFile = heldfs.Rule{MaxBytes: MaxBytes, Private: true} // check: policy-is-private

// Store reads the installed policy.
type Store struct {
	dir  *heldfs.Dir
	seen func(digest string) error
	last atomic.Pointer[parsed]
}

type parsed struct {
	saved  []byte
	policy *Policy
	err    error
}

// NewStore reads from the protected store dir. It calls seen with the SHA-256
// of each new text, valid or not, and uses no text for which seen fails.
func NewStore(dir *heldfs.Dir, seen func(digest string) error) *Store {
	return &Store{dir: dir, seen: seen}
}

// Current reads the file afresh. Only the parse is reused, and only for the
// very same bytes.
func (s *Store) Current() (*Policy, error) {
	saved, _, err := s.dir.Read(FileName, privateFile)
	if errors.Is(err, heldfs.ErrChanged) {
		// An install that lands during the read is no reason to refuse.
		saved, _, err = s.dir.Read(FileName, privateFile)
	}
	if err != nil {
		return nil, refusal.Policy.Wrap(err)
	}
	last := s.last.Load()
	if last == nil || !bytes.Equal(last.saved, saved) { // check: policy-read-afresh
		digest := fmt.Sprintf("%x", sha256.Sum256(saved))
		if err := s.seen(digest); err != nil {
			return nil, refusal.Storage.Wrap(err)
		}
		last = &parsed{saved: saved}
		if last.policy, last.err = Parse(saved); last.err == nil {
			last.policy.Digest = digest
		}
		s.last.Store(last)
	}
	return last.policy, last.err
}

// Install checks saved and atomically makes it the policy in store. The file
// that it replaces is first copied to keep, and kept is that copy's path.
func Install(store, keep *heldfs.Dir, saved []byte) (kept string, err error) {
	lock, err := lockEdits(store)
	if err != nil {
		return "", err
	}
	defer lock.Close()
	return install(store, keep, saved)
}

func install(store, keep *heldfs.Dir, saved []byte) (kept string, err error) {
	if _, err := Parse(saved); err != nil {
		return "", err
	}
	text, err := jsondoc.Text(saved)
	if err != nil {
		return "", err
	}
	if len(text) > MaxBytes {
		return "", refusal.Policy.Errorf("as UTF-8 it is %d bytes, and the limit is %d", len(text), MaxBytes)
	}
	// Copied, so that there is no instant without a policy, and whatever
	// its mode or size, since installing is how an owner repairs those.
	previous, _, err := store.Read(FileName, heldfs.Rule{MaxBytes: 64 * MaxBytes})
	switch {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return "", refusal.Storage.Errorf("the present policy cannot be kept, so move it away first: %w", err)
	case !bytes.Equal(previous, text):
		name := "policy-" + time.Now().UTC().Format("20060102T150405.000000Z") + ".json"
		if err := keep.Create(name, previous); err != nil {
			_ = keep.Remove(name) // part of a copy must not pass for the whole
			return "", err
		}
		kept = keep.Join(name)
	}
	return kept, store.Replace(FileName, text)
}

// overwrite puts text in the bytes that the policy already has, and so needs no
// room. It is not atomic, but a policy that a power cut tears refuses every request.
func overwrite(store *heldfs.Dir, text jsontext.Value) error {
	file, info, err := store.OpenFile(FileName, os.O_WRONLY, privateFile)
	if err != nil {
		return err
	}
	defer file.Close()
	if int64(len(text)) > info.Size {
		text = text.Clone()
		_ = text.Compact() // it has been parsed
	}
	if int64(len(text)) > info.Size {
		return fmt.Errorf("the policy would have to grow: %w", syscall.ENOSPC)
	}
	padding := bytes.Repeat([]byte(" "), int(info.Size)-len(text))
	if _, err := file.Write(slices.Concat(text, padding)); err != nil {
		return err
	}
	return syncInstalled(store) // check: sync-overwritten-policy
}

// syncInstalled makes the policy durable as it stands. Its name may be from a
// replacement that failed at its last sync.
func syncInstalled(store *heldfs.Dir) error {
	file, _, err := store.OpenFile(FileName, os.O_RDONLY, privateFile)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close(), store.Sync()) // check: sync-policy-name
}
