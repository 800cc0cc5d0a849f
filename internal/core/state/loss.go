package state

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/host-authority/host-authority/internal/base/heldfs"
)

// ErrLost marks a store that this data directory once had. Making it anew
// would forget what was revoked and what was already done.
var ErrLost = errors.New("is missing or empty, though this data directory has been used")

// LossAdvice tells the owner how to go on after ErrLost.
const LossAdvice = "put it back, or restore it from a backup; " +
	"if it is gone for good, run authority init --accept-loss"

// acceptingLossFile is in the authority's store from before a lost store is
// made anew until the pause that goes with that is stored.
const acceptingLossFile = "accepting-loss"

// FinishAcceptingLoss lets the stores be opened again. Store the pause first.
func (s *Stores) FinishAcceptingLoss() error {
	if err := s.Authority.Remove(acceptingLossFile); err != nil {
		return err
	}
	return s.Authority.Sync()
}

// checkForLoss looks, before anything is made, for what a used data directory
// must hold. It reports whether there must be a database with a schema.
func checkForLoss(data *heldfs.Dir) (expectsDatabase bool, err error) {
	workspaces, err := sizesIn(data, WorkspacesDir)
	if err != nil {
		return false, err
	}
	files, err := sizesIn(data, AuthorityDir)
	if err != nil {
		return false, err
	}
	if _, unfinished := files[acceptingLossFile]; unfinished {
		return false, errors.New("authority init --accept-loss did not finish; run it again")
	}
	hasDatabase := files[DatabaseFile] > 0
	expectsDatabase = len(workspaces) > 0
	for name, size := range files {
		hasRecords := strings.HasSuffix(name, ".jsonl") && size > 0
		expectsDatabase = expectsDatabase || hasRecords
	}
	if expectsDatabase && !hasDatabase { // check: lost-database-noticed
		return false, fmt.Errorf("%s %w; %s", data.Join(AuthorityDir+"/"+DatabaseFile), ErrLost, LossAdvice)
	}
	// The mask is made before the database, so this store is never empty beside one.
	if hasDatabase && isMissingOrEmpty(data, TessieDir) { // check: lost-journal-noticed
		return false, fmt.Errorf("%s %w; %s", data.Join(TessieDir), ErrLost, LossAdvice)
	}
	return expectsDatabase, nil
}

// isMissingOrEmpty is false for a directory that cannot be read, which opening it then reports.
func isMissingOrEmpty(parent *heldfs.Dir, name string) bool {
	dir, err := parent.OpenDir(name)
	if err != nil {
		return errors.Is(err, fs.ErrNotExist)
	}
	defer dir.Close()
	empty := true
	err = dir.Scan(func(string) bool {
		empty = false
		return false
	})
	return empty && err == nil
}

// sizesIn returns the size of each entry of a directory, which may be missing.
func sizesIn(parent *heldfs.Dir, name string) (map[string]int64, error) {
	dir, err := parent.OpenDir(name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	sizes := map[string]int64{}
	return sizes, dir.Scan(func(entry string) bool {
		info, _ := dir.Lstat(entry) // the lock's holder may have just removed it
		sizes[entry] = info.Size
		return true
	})
}
