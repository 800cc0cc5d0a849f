package audit

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"github.com/host-authority/host-authority/internal/base/heldfs"
)

const followInterval = 100 * time.Millisecond

// Filter selects records. The zero value selects them all.
type Filter struct {
	Group        string
	Kind         Kind
	Since, Until time.Time
	EffectsOnly  bool
	// SkipDamaged passes over a damaged line, at which a Read otherwise stops.
	SkipDamaged bool
}

func (f Filter) selects(r *Record) bool {
	return (f.Group == "" || r.Group == f.Group) && (f.Kind == "" || r.Kind == f.Kind) && f.overlaps(r.Time, r.Time)
}

func (f Filter) hasTimes() bool { return !f.Since.IsZero() || !f.Until.IsZero() }

// overlaps reports whether the filter selects any time from earliest to latest.
func (f Filter) overlaps(earliest, latest time.Time) bool {
	return !latest.Before(f.Since) && (f.Until.IsZero() || earliest.Before(f.Until))
}

// Reader reads the log in order, even while it is being written and rotated.
type Reader struct {
	dir    *heldfs.Dir
	filter Filter
	index  index
	// members is what a line must hold to be selected.
	members [][]byte

	at     segment
	offset int64
	line   int
	seen   uint64
	// visited is the last record that may be met again, in a thinned copy.
	visited uint64
}

// NewReader starts at the oldest record in dir.
func NewReader(dir *heldfs.Dir, filter Filter) *Reader {
	r := &Reader{dir: dir, filter: filter}
	if filter.hasTimes() {
		r.index = readIndex(dir)
	}
	if filter.Group != "" {
		r.members = append(r.members, member("group", filter.Group))
	}
	if filter.Kind != "" {
		r.members = append(r.members, member("kind", string(filter.Kind)))
	}
	return r
}

// Read visits the selected records that it has not visited before. It stops at
// a record of the selected times, whatever its group or kind, that does not
// match its own hash.
func (r *Reader) Read(visit func(*Record) error) error {
	segments, err := list(r.dir)
	if err != nil {
		return err
	}
	for _, s := range segments {
		if s.first < r.at.first {
			continue
		}
		if known, ok := r.index.lookup(r.dir, s); ok && !r.filter.overlaps(known.Earliest, known.Latest) {
			continue
		}
		if s != r.at {
			if s.first == r.at.first { // thinned since it was last read
				r.visited = r.seen
			}
			r.at, r.offset, r.line = s, 0, 0
		}
		r.offset, err = eachLine(r.dir, s, r.offset, func(line []byte) error { return r.readLine(line, visit) })
		if errors.Is(err, fs.ErrNotExist) {
			return r.Read(visit) // thinned since the listing
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *Reader) readLine(line []byte, visit func(*Record) error) error {
	r.line++
	if r.passesOver(line) {
		return nil
	}
	record, err := parse(line)
	if err == nil && record.Seq <= r.visited {
		return nil
	}
	if err == nil && record.Seq <= r.seen {
		err = fmt.Errorf("record %d comes after record %d", record.Seq, r.seen)
	}
	if err != nil && r.filter.SkipDamaged {
		return nil
	}
	if err != nil {
		return r.damaged(err)
	}
	r.seen = record.Seq
	if !r.filter.selects(record) {
		return nil
	}
	return visit(record)
}

// passesOver is true of a line that, even unparsed, is plainly not selected.
func (r *Reader) passesOver(line []byte) bool {
	if r.filter.EffectsOnly && !isEffect(line) {
		return true
	}
	if r.filter.hasTimes() {
		if at, err := timeOf(line); err == nil && !r.filter.overlaps(at, at) {
			return true
		}
	}
	lacks := func(member []byte) bool { return !bytes.Contains(line, member) }
	return slices.ContainsFunc(r.members, lacks) && isSealed(line) // check: damage-hides-no-record
}

func (r *Reader) damaged(cause error) error {
	return fmt.Errorf("%s, line %d: %w", r.dir.Join(r.at.name()), r.line, cause)
}

// Follow is Read, again and again, until ctx ends.
func (r *Reader) Follow(ctx context.Context, visit func(*Record) error) error {
	for {
		if err := r.Read(visit); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(followInterval):
		}
	}
}

// Summary describes a log whose chains hold.
type Summary struct {
	Records int    `json:"records"`
	Effects int    `json:"effects"`
	First   uint64 `json:"first"`
	Last    uint64 `json:"last"`
	// Head is the last record's hash. Kept elsewhere, it lets an owner notice
	// what the chains cannot: a cut end, or a log written anew.
	Head string `json:"head"`
}

// Verify checks every record against its hash and both chains. Neither chain
// runs through the oldest files, once they have lost their tasks.
func Verify(dir *heldfs.Dir) (Summary, error) {
	var summary Summary
	var before head
	var wasWhole, chained bool
	reader := NewReader(dir, Filter{})
	err := reader.Read(func(r *Record) error {
		switch {
		case summary.Records == 0:
			summary.First = r.Seq
		case chained && r.PrevEffect != before.effect:
			return reader.damaged(fmt.Errorf("an effect before record %d is missing or was changed", r.Seq))
		case wasWhole && (r.Seq != before.seq+1 || r.Prev != before.hash):
			return reader.damaged(fmt.Errorf("record %d does not follow record %d", r.Seq, before.seq))
		}
		if reader.at.stage == stageWhole && reader.line == 1 && r.Seq != reader.at.first {
			return reader.damaged(fmt.Errorf("the file should begin with record %d, not %d", reader.at.first, r.Seq))
		}
		before, wasWhole, chained = r.head(), reader.at.stage == stageWhole, chained || reader.at.stage < stageKept
		summary.Records++
		if r.Effect {
			summary.Effects++
		}
		return nil
	})
	summary.Last, summary.Head = before.seq, before.hash
	return summary, err
}
