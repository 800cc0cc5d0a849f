package charge

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/power/vehicle/policy"
	"github.com/host-authority/host-authority/internal/wire/refusal"
	"github.com/host-authority/host-authority/internal/workflow"
)

const (
	// maxFileBytes bounds a record. A car whose record would be larger is held.
	maxFileBytes = 1 << 20
	// maxEntriesListedAgain is as many entries of the store as take about a millisecond to list.
	maxEntriesListedAgain = 2000
)

var privateFile = heldfs.Rule{MaxBytes: maxFileBytes, Private: true}

// errInvalid marks a file that was read, and is no record that this release can use.
var errInvalid = errors.New("it cannot be used")

// store is the charge-state and charge-notice files, which lie beside the policy.
// One that cannot be used is never changed, removed or taken for absent.
type store struct {
	dir *heldfs.Dir
	// scan is dir.Scan, but may leave out the journal.
	scan func(visit func(name string) bool) error
	// replace is dir.Replace, unless a test stands for a crash there.
	replace func(name string, data []byte) error
	// mu is held from the read of a record to its replacement.
	mu sync.Mutex
	// listed has the files' names, once the journal beside them is too large to list each time.
	// It is dropped whenever a file is not as expected, since someone else has then been at work.
	listed map[string]bool
}

// file is a record or a reservation.
type file interface {
	fileName() string
	validate() error
}

// fileName hashes parts as JavaScript's JSON.stringify writes them.
func fileName(prefix string, parts ...string) string {
	encoded, _ := json.Marshal(parts) // the parts came from JSON, so they are UTF-8
	return fmt.Sprintf("%s%x.json", prefix, sha256.Sum256(encoded))
}

// encode gives equal bytes for equal values.
func encode(f file) []byte {
	encoded, _ := json.Marshal(f) // a failure leaves text that decode refuses
	canonical := jsontext.Value(encoded)
	_ = canonical.Canonicalize()
	return canonical
}

// decode refuses a file of another version with versionCode.
func decode[File file](name string, saved []byte, versionCode refusal.Code) (f File, err error) {
	var head struct {
		Version *float64 `json:"schema_version"`
	}
	if json.Unmarshal(saved, &head) == nil && head.Version != nil && *head.Version != fileVersion {
		return f, versionCode.Errorf("%s: %w: its version is %g, not %d", name, errInvalid, *head.Version, fileVersion)
	}
	// Encoding it again shows up a field that is missing, unknown or wrongly null.
	canonical := jsontext.Value(saved).Clone()
	switch {
	case canonical.Canonicalize() != nil, json.Unmarshal(canonical, &f) != nil, !bytes.Equal(canonical, encode(f)):
		err = errors.New("it does not have exactly the fields of its format")
	case f.fileName() != name: // check: charge-file-bound-to-name
		err = errors.New("its name is not the one for its contents")
	default:
		err = f.validate()
	}
	if err != nil {
		return f, refusal.Storage.Errorf("%s: %w: %w", name, errInvalid, err)
	}
	return f, nil
}

func read[File file](s *store, name string, versionCode refusal.Code) (none File, err error) {
	saved, _, err := s.dir.Read(name, privateFile)
	if err != nil {
		return none, refusal.Storage.Wrap(err)
	}
	return decode[File](name, saved, versionCode)
}

// write needs s.mu held.
func (s *store) write(f file) error {
	if s.listed != nil { // first, since a write that fails may still leave the file
		s.listed[f.fileName()] = true // check: written-file-is-listed
	}
	return refusal.Storage.Wrap(s.replace(f.fileName(), encode(f)))
}

// names returns the names of all the files, in order. It needs s.mu held.
func (s *store) names() ([]string, error) {
	for name := range s.listed {
		if _, err := s.dir.Lstat(name); err != nil {
			s.listed = nil
			break
		}
	}
	if s.listed != nil {
		return slices.Sorted(maps.Keys(s.listed)), nil
	}
	found, entries := map[string]bool{}, 0
	err := s.scan(func(name string) bool {
		entries++
		if strings.HasPrefix(name, statePrefix) || strings.HasPrefix(name, noticePrefix) {
			found[name] = true
		}
		return true
	})
	if err == nil && entries > maxEntriesListedAgain {
		s.listed = found
	}
	return slices.Sorted(maps.Keys(found)), refusal.Storage.Wrap(err)
}

// contents is every file, once all are known to be valid.
type contents struct {
	// records has this enrollment's by VIN, and earlier those of other enrollments.
	records      map[string]record
	earlier      []record
	reservations []reservation
}

func (s *store) readAll(enrollment *policy.Enrollment) (*contents, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	names, err := s.names()
	if err != nil {
		return nil, err
	}
	all := &contents{records: map[string]record{}}
	for _, name := range names {
		if err := s.readInto(all, name, enrollment); err != nil {
			return nil, err
		}
	}
	return all, nil
}

func (s *store) readInto(all *contents, name string, enrollment *policy.Enrollment) error {
	if strings.HasPrefix(name, noticePrefix) {
		r, err := read[reservation](s, name, refusal.ChargeNoticeVersion)
		all.reservations = append(all.reservations, r)
		return err
	}
	r, err := read[record](s, name, refusal.ChargeStateVersion)
	switch {
	case err != nil:
		return err
	case r.EnrollmentID != enrollment.ID:
		all.earlier = append(all.earlier, r)
	// check: charge-file-bound-to-owner, charge-file-bound-to-home
	case r.OwnerChat != enrollment.OwnerChat || r.HomeZone != enrollment.HomeZone:
		return refusal.NotEnrolled.Errorf("%s is for the chat %s in %s, and its enrollment no longer is; %s",
			name, r.OwnerChat, r.HomeZone, workflow.EnrollAdvice)
	default:
		all.records[r.VIN] = r
	}
	return nil
}

func (s *store) remove(files []file) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, f := range files {
		if err := s.dir.Remove(f.fileName()); err != nil {
			return refusal.Storage.Wrap(err)
		}
		delete(s.listed, f.fileName())
	}
	return nil
}

// isNoticed goes by the file's name alone, so a day's notice stays used after a move to another zone.
func (s *store) isNoticed(ownerChat, day string) bool {
	_, err := s.dir.Lstat(fileName(noticePrefix, ownerChat, day))
	return !errors.Is(err, fs.ErrNotExist)
}

// checkUnchanged refuses unless the file with that name holds known or, if known
// is nil, does not exist. It needs s.mu held.
func (s *store) checkUnchanged(name string, known *record) error {
	stored, err := read[record](s, name, refusal.ChargeStateVersion)
	switch {
	case known == nil && errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case known != nil && bytes.Equal(encode(stored), encode(*known)):
		return nil
	}
	s.listed = nil
	if stored.Phase == overridden {
		return &hold{reason: manualChange}
	}
	return refusal.SourceChanged.Errorf("%s changed during the poll", name)
}

// verify refuses unless r is what its file holds.
func (s *store) verify(r record) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.checkUnchanged(r.fileName(), &r)
}

// swap durably puts next in the place of known, which is nil for a new record.
// It calls mayWrite, if there is one, last of all.
func (s *store) swap(known *record, next record, mayWrite func() error) error {
	if err := next.validate(); err != nil || len(encode(next)) > maxFileBytes {
		return refusal.NoEvidence.Errorf("the drives are too many for a record, or their ids too long")
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.checkUnchanged(next.fileName(), known); err != nil { // check: charge-record-unchanged
		return err
	}
	if mayWrite != nil {
		if err := mayWrite(); err != nil { // check: authority-before-charge-record
			return err
		}
	}
	return s.write(next)
}

// override marks each record of the car as changed by hand. It leaves alone a file
// that is not valid, which holds all charging as it is.
func (s *store) override(vin string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	names, err := s.names()
	if err != nil {
		return err
	}
	for _, name := range names {
		if !strings.HasPrefix(name, statePrefix) {
			continue
		}
		r, err := read[record](s, name, refusal.ChargeStateVersion)
		if err == nil && r.VIN == vin && r.Phase != overridden {
			err = s.write(r.override())
		}
		if err != nil && !errors.Is(err, errInvalid) {
			return err
		}
	}
	return nil
}
