package bridge

import (
	"io/fs"

	"github.com/host-authority/host-authority/internal/wire/ipc"
)

const (
	// A group's share of what the authority admits from it: 8 Tessie requests,
	// of which one is a control here, and 8 harness runs.
	groupReads     = 4
	groupHarnesses = 8
	// floodSize is the backlog past which a group's reads go one at a time, so
	// that it cannot fill every core.
	floodSize = 256

	// A batch ends with the file that takes it past either of these, which
	// keeps it under the authority's 4 MiB.
	batchFiles = 256
	batchBytes = 2 << 20
)

func (f *folder) width(l lane) int32 {
	switch {
	case l == laneHarnesses:
		return groupHarnesses
	case l == laneReads && len(f.inbox.lanes[l]) <= floodSize:
		return groupReads
	}
	return 1
}

// pump starts as many of a lane's requests as it has room for.
func (f *folder) pump(l lane) error {
	for len(f.inbox.lanes[l]) > 0 && f.running[l].Load() < f.width(l) {
		batch, goOn, err := f.takeBatch(l)
		if tasks := f.inbox.dir; len(batch) > 0 {
			f.running[l].Add(1)
			f.carriers.Go(func() {
				_ = f.carry(tasks, batch) // it fails only once the folder has ended, and the claims stay
				f.running[l].Add(-1)
				f.wake.raise()
			})
		}
		if !goOn {
			return err
		}
	}
	return nil
}

// takeBatch claims the request at the head of a lane and, if it is a task
// operation or malformed, those like it that follow.
func (f *folder) takeBatch(l lane) (batch []*claim, goOn bool, err error) {
	class := f.inbox.lanes[l][0].class
	for size := 0; ; {
		w := f.inbox.lanes[l][0]
		c, err := f.take(w)
		if err != nil {
			return batch, false, err
		}
		if f.inbox.pop(l); c == nil {
			// It is looked at anew before any later file is taken.
			f.announce(w.name)
			return batch, false, nil
		}
		batch, size = append(batch, c), size+len(c.file.data)
		rest := f.inbox.lanes[l]
		if class != classTask && class != classMalformed || len(batch) == batchFiles || size > batchBytes ||
			len(rest) == 0 || rest[0].class != class {
			return batch, true, nil
		}
	}
}

// take claims w and reads the claim. It returns nil if w is no longer the file
// that was looked at. After a failure it can be called again.
func (f *folder) take(w *waiting) (c *claim, err error) {
	if w.digest == "" { // left by an earlier bridge
		return w.claim, nil
	}
	if w.claim == nil {
		if same, err := f.inbox.unchanged(w); !same {
			return nil, err
		}
		if w.claim, err = f.spool.claim(f.inbox.dir, w); err != nil {
			if same, checkErr := f.inbox.unchanged(w); !same {
				return nil, checkErr
			}
			return nil, err
		}
	}
	c = w.claim
	if c.file, err = readTaskFile(f.spool.dir, c.name); err != nil {
		return nil, unlessGone(err)
	}
	if c.file.digest(w.name) == w.digest && c.file.class() == w.class {
		return c, nil
	}
	// It was swapped or rewritten at the last moment, perhaps for a file of the
	// host's. It goes back under a fresh name, since its own may be taken.
	if f.inbox.dir == nil {
		return nil, fs.ErrNotExist
	}
	return nil, f.spool.dir.Rename(c.name, f.inbox.dir, ipc.NewID()+ipc.RequestSuffix)
}
