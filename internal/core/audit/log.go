package audit

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"sync"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// Log is the writing end of the event log. Its errors are refusal.Storage.
type Log struct {
	dir       *heldfs.Dir
	retention Retention

	mu       sync.Mutex
	segments []segment // oldest first; the last is being written
	file     *os.File
	fileID   heldfs.ID
	head     head
	// broken is set when the file's contents are no longer known, as after a
	// failed fsync. Only opening the log again can tell what it holds.
	broken error
}

// Open continues the log in dir, or begins one. The caller holds the data
// directory's lock.
func Open(dir *heldfs.Dir, retention Retention) (*Log, error) {
	l := &Log{dir: dir, retention: retention}
	dropped, err := l.recover()
	if err == nil && dropped > 0 {
		err = l.Intend(Event{Kind: KindService, Action: "recover", Verdict: Done,
			Reason: fmt.Sprintf("dropped %d bytes that a crash left unfinished at the end of the log", dropped)})
	}
	if err != nil {
		if l.file != nil {
			_ = l.file.Close()
		}
		return nil, refusal.Storage.Errorf("event log: %w", err)
	}
	l.updateIndex()
	return l, nil
}

// Unwritable returns a log that refuses every record, because Open failed with cause.
func Unwritable(cause error) *Log { return &Log{broken: cause} }

// Record appends events without waiting for the disk. The default verdict is Allowed.
func (l *Log) Record(events ...Event) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return unwritten(l.append(events))
}

// Refuse records that event was refused because of cause, and returns cause. A
// refusal stands even if it cannot be recorded.
func (l *Log) Refuse(event Event, cause error) error {
	_ = l.Record(event.RefusedFor(cause))
	return cause
}

// RefusedFor is the event with the verdict, code and reason that cause implies.
func (e Event) RefusedFor(cause error) Event {
	e.Verdict, e.Code, e.Reason = Refused, refusal.CodeOf(cause), cause.Error()
	if e.Code == refusal.Uncertain {
		e.Verdict = Uncertain
	}
	return e
}

// Intend records effects that are about to happen, and returns once the record
// would survive a power cut. If it fails, they must not happen.
func (l *Log) Intend(events ...Event) error {
	for i := range events {
		events[i].Effect = true
	}
	if err := l.Record(events...); err != nil {
		return err
	}
	return l.Sync() // check: sync-intent
}

// Sync makes all that was recorded durable. Other events go on being recorded meanwhile.
func (l *Log) Sync() error {
	l.mu.Lock()
	if l.file == nil {
		defer l.mu.Unlock()
		return unwritten(l.broken)
	}
	file, id, name := l.file, l.fileID, l.current().name()
	l.mu.Unlock()

	err := file.Sync() // check: sync-log
	if errors.Is(err, os.ErrClosed) {
		err = nil // whoever closed it synced it first, or left the log broken
	} else if err == nil {
		if named, statErr := l.dir.Lstat(name); statErr != nil || named.ID != id { // check: log-still-attached
			err = fmt.Errorf("%s %w", l.dir.Join(name), heldfs.ErrSwapped)
		}
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	return unwritten(l.breakOn(err))
}

// Close syncs and closes the log.
func (l *Log) Close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	err := errors.Join(l.file.Sync(), l.file.Close()) // check: sync-log-at-stop
	l.broken = os.ErrClosed
	return err
}

func (l *Log) current() *segment { return &l.segments[len(l.segments)-1] }

func (l *Log) append(events []Event) (err error) {
	if l.broken != nil {
		return l.broken
	}
	if l.current().size >= l.retention.SegmentBytes {
		if err := l.rotate(); err != nil {
			return err
		}
		l.updateIndex()
	}
	var lines []byte
	next := l.head
	for _, event := range events {
		event.Verdict = cmp.Or(event.Verdict, Allowed)
		if lines, next, err = next.extend(lines, event); err != nil {
			return err
		}
	}
	if _, err := l.file.Write(lines); err != nil {
		// Part of a line would corrupt the record that follows it.
		return errors.Join(err, l.breakOn(l.file.Truncate(l.current().size)))
	}
	l.head = next
	l.current().size += int64(len(lines))
	return nil
}

func (l *Log) breakOn(err error) error {
	if err != nil && l.broken == nil {
		l.broken = fmt.Errorf("%w; restart the authority", err)
	}
	return l.broken
}

func unwritten(err error) error {
	if err == nil {
		return nil
	}
	return refusal.Storage.Errorf("the event log cannot be written: %w", err)
}
