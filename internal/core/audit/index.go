package audit

import (
	"maps"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/host-authority/host-authority/internal/base/heldfs"
)

const indexFile = "log-index.json"

// index has the span of each finished file, by name, so that a reader of some
// hours opens only their files. The files' order cannot tell it that, since a
// clock can be set back. Whatever the index lacks is simply read.
type index map[string]span

// span is the earliest and the latest time in a file. It holds only for as long
// as the file has this size and modification time.
type span struct {
	Size     int64     `json:"size"`
	Modified int64     `json:"modified"` // Unix nanoseconds
	Earliest time.Time `json:"earliest"`
	Latest   time.Time `json:"latest"`
}

func readIndex(dir *heldfs.Dir) (spans index) {
	saved, _, err := dir.Read(indexFile, heldfs.Rule{MaxBytes: 64 << 20, Private: true})
	if err != nil || json.Unmarshal(saved, &spans) != nil {
		return nil
	}
	return spans
}

// lookup returns the span of a file, unless the file has changed since.
func (x index) lookup(dir *heldfs.Dir, s segment) (span, bool) {
	known, ok := x[s.name()]
	if !ok {
		return span{}, false
	}
	info, err := dir.Lstat(s.name())
	// check: index-entry-matches-file
	return known, err == nil && info.Size == known.Size && info.Modified.UnixNano() == known.Modified
}

// measure reads the span of a file. One with a line of unknown time has none.
func measure(dir *heldfs.Dir, s segment) (span, error) {
	info, err := dir.Lstat(s.name())
	if err != nil {
		return span{}, err
	}
	found := span{Size: info.Size, Modified: info.Modified.UnixNano()}
	_, err = eachLine(dir, s, 0, func(line []byte) error {
		at, err := timeOf(line)
		if found.Earliest.IsZero() || at.Before(found.Earliest) {
			found.Earliest = at
		}
		if at.After(found.Latest) { // check: span-ignores-order
			found.Latest = at
		}
		return err
	})
	return found, err
}

// updateIndex reports no failure, which costs a reader only time.
func (l *Log) updateIndex() {
	before, after := readIndex(l.dir), index{}
	for _, s := range l.segments[:len(l.segments)-1] {
		if known, ok := before.lookup(l.dir, s); ok {
			after[s.name()] = known
		} else if found, err := measure(l.dir, s); err == nil {
			after[s.name()] = found
		}
	}
	if maps.Equal(before, after) {
		return
	}
	if encoded, err := json.Marshal(after); err == nil {
		_ = l.dir.Replace(indexFile, encoded)
	}
}
