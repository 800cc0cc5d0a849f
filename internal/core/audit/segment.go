package audit

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/host-authority/host-authority/internal/base/heldfs"
)

// Retention bounds the log's use of the disk.
type Retention struct {
	// SegmentBytes is the size at which a new file is begun.
	SegmentBytes int64
	// WholeSegments is how many of the newest files keep every event; at least 2.
	WholeSegments int
	// EffectBytes bounds the older files, which keep effects alone.
	EffectBytes int64
	// KeptBytes bounds the files before those, which keep no task change. The
	// oldest files have no bound, and keep only controls and the owner's changes.
	KeptBytes int64
}

const (
	segmentBytes  = 8 << 20
	wholeSegments = 8
	effectBytes   = 256 << 20
	keptBytes     = 64 << 20
)

// DefaultRetention is the one that the authority uses.
var DefaultRetention = Retention{
	SegmentBytes: segmentBytes, WholeSegments: wholeSegments, EffectBytes: effectBytes, KeptBytes: keptBytes,
}

const diskBlock = 4096

var private = heldfs.Rule{Private: true}

// stage is how far a file has been thinned.
type stage int

const (
	stageWhole stage = iota
	stageEffects
	stageKept
	stagePermanent
)

var stages = [...]struct {
	prefix string
	// holds is the test that a line passes to reach the stage.
	holds func(line []byte) bool
}{
	stageWhole:     {"events-", nil},
	stageEffects:   {"effects-", isEffect},    // check: thinning-keeps-effects
	stageKept:      {"effects-kept-", isKept}, // check: thinning-drops-tasks-first
	stagePermanent: {"effects-permanent-", isPermanent},
}

// segment is one file of the log, named for the first record written to it.
type segment struct {
	first uint64
	stage stage
	size  int64
}

func (s segment) name() string { return fmt.Sprintf("%s%012d.jsonl", stages[s.stage].prefix, s.first) }

// list returns the log's files, oldest first. If a crash left a file beside its
// thinned copy, the fuller one counts.
func list(dir *heldfs.Dir) ([]segment, error) {
	var segments []segment
	err := dir.Scan(func(name string) bool {
		digits := strings.TrimSuffix(name[strings.LastIndexByte(name, '-')+1:], ".jsonl")
		first, err := strconv.ParseUint(digits, 10, 64)
		for stage := range stagePermanent + 1 {
			if s := (segment{first: first, stage: stage}); err == nil && s.name() == name {
				segments = append(segments, s)
			}
		}
		return true
	})
	slices.SortFunc(segments, func(a, b segment) int {
		return cmp.Or(cmp.Compare(a.first, b.first), cmp.Compare(a.stage, b.stage))
	})
	return slices.CompactFunc(segments, func(a, b segment) bool { return a.first == b.first }), err
}

// eachLine visits the finished lines of a file from offset on, and returns the
// offset after the last one that visit accepted.
func eachLine(dir *heldfs.Dir, s segment, offset int64, visit func(line []byte) error) (int64, error) {
	file, info, err := dir.OpenFile(s.name(), os.O_RDONLY, private)
	if err != nil {
		return offset, err
	}
	defer file.Close()
	if _, err := file.Seek(offset, io.SeekStart); err != nil || info.Size <= offset {
		return offset, err
	}
	// The buffer holds more than the rest of the file, or than any line that Event.bounded lets through.
	rest := info.Size - offset
	reader := bufio.NewReaderSize(io.LimitReader(file, rest), int(min(rest+1, 1<<20)))
	for {
		line, err := reader.ReadSlice('\n')
		if errors.Is(err, bufio.ErrBufferFull) { // no record, but perhaps the zeros that a power cut left
			start := slices.Clone(line)
			line, err = reader.ReadBytes('\n')
			line = append(start, line...)
		}
		if errors.Is(err, io.EOF) {
			return offset, nil
		}
		if err == nil {
			err = visit(line)
		}
		if err != nil {
			return offset, err
		}
		offset += int64(len(line))
	}
}

// recover finds the end of the chain, and cuts off a last line that was never
// finished. No effect can have followed such a line.
func (l *Log) recover() (dropped int64, err error) {
	if l.segments, err = list(l.dir); err != nil {
		return 0, err
	}
	if len(l.segments) == 0 {
		return 0, l.begin()
	}
	for i, s := range l.segments {
		info, err := l.dir.Lstat(s.name())
		if err != nil {
			return 0, err
		}
		l.segments[i].size = info.Size
	}
	if l.current().stage != stageWhole {
		return 0, fmt.Errorf("the files after %s are missing; %w", l.dir.Join(l.current().name()), ErrDamaged)
	}
	end, err := l.findHead(*l.current())
	if err == nil && end == 0 && len(l.segments) > 1 {
		_, err = l.findHead(l.segments[len(l.segments)-2])
	}
	if err != nil {
		return 0, err
	}
	if l.file, l.fileID, err = l.openForAppend(*l.current()); err != nil {
		return 0, err
	}
	dropped = l.current().size - end
	l.current().size = end
	if dropped > 0 {
		err = l.file.Truncate(end)
	}
	return dropped, err
}

// ErrDamaged marks a log that cannot be continued. Its text says how to recover.
var ErrDamaged = errors.New("move the events-* and effects-* files elsewhere to keep them, and a new log will begin")

func (l *Log) findHead(s segment) (end int64, err error) {
	var last []byte
	end, err = eachLine(l.dir, s, 0, func(line []byte) error {
		last = append(last[:0], line...)
		return nil
	})
	if err != nil || last == nil {
		return end, err
	}
	record, err := parse(last)
	if err != nil {
		return 0, fmt.Errorf("the last line of %s is damaged: %w; %w", l.dir.Join(s.name()), err, ErrDamaged)
	}
	l.head = record.head()
	return end, nil
}

func (l *Log) openForAppend(s segment) (*os.File, heldfs.ID, error) {
	file, info, err := l.dir.OpenFile(s.name(), os.O_WRONLY|os.O_APPEND|os.O_CREATE, private)
	if err != nil {
		return nil, heldfs.ID{}, err
	}
	if err := l.dir.Sync(); err != nil { // check: sync-log-file-name
		return nil, heldfs.ID{}, errors.Join(err, file.Close())
	}
	return file, info.ID, nil
}

// begin starts the file that the next record will open.
func (l *Log) begin() error {
	next := segment{first: l.head.seq + 1}
	file, id, err := l.openForAppend(next)
	if err != nil {
		return err
	}
	if l.file != nil {
		_ = l.file.Close() // rotate synced it
	}
	l.file, l.fileID, l.segments = file, id, append(l.segments, next)
	return nil
}

// rotate makes room before it begins a file, so the bound holds even if it fails.
func (l *Log) rotate() error {
	if err := l.breakOn(l.file.Sync()); err != nil { // check: sync-full-log-file
		return err
	}
	for stage := range stagePermanent {
		for !l.hasRoom(stage) {
			oldest := slices.IndexFunc(l.segments, func(s segment) bool { return s.stage == stage })
			if err := l.thin(oldest); err != nil {
				return err
			}
		}
	}
	return l.begin()
}

func (l *Log) hasRoom(stage stage) bool {
	var files int
	var bytes int64
	for _, s := range l.segments {
		if s.stage == stage {
			files, bytes = files+1, bytes+s.size+diskBlock
		}
	}
	return [...]bool{
		stageWhole:   files < l.retention.WholeSegments,
		stageEffects: bytes <= l.retention.EffectBytes,
		stageKept:    bytes <= l.retention.KeptBytes,
	}[stage]
}

// thin replaces a file by what the next stage holds of it, if that is anything.
func (l *Log) thin(i int) error {
	old := l.segments[i]
	var lines []byte
	_, err := eachLine(l.dir, old, 0, func(line []byte) error {
		if stages[old.stage+1].holds(line) {
			lines = append(lines, line...)
		}
		return nil
	})
	if heldfs.IgnoreMissing(err) != nil {
		return err
	}
	var thinned []segment
	if len(lines) > 0 {
		thinned = []segment{{first: old.first, stage: old.stage + 1, size: int64(len(lines))}}
		if err := l.dir.Replace(thinned[0].name(), lines); err != nil {
			return err
		}
	}
	if err := heldfs.IgnoreMissing(l.dir.Remove(old.name())); err != nil {
		return err
	}
	l.segments = slices.Replace(l.segments, i, i+1, thinned...)
	return nil
}
