package group

import (
	"cmp"
	"errors"
	"io/fs"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/core/protected"
	"github.com/host-authority/host-authority/internal/core/state"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// RemovedDir keeps what removed groups left, in the IPC root and among the workspaces.
const RemovedDir = ".removed"

// rootSettleTime is how long the IPC root must be unchanged before anything is
// put back into it, so that an owner who is deleting all of it can finish.
const rootSettleTime = 250 * time.Millisecond

// MakeDirectories makes those of the group's directories that are missing.
func (r *Registry) MakeDirectories(g *Group) error {
	return refusal.Storage.Wrap(errors.Join(r.makeIPCDirectory(g), makeTree(r.stores.Workspaces, g.Folder)))
}

func (r *Registry) makeIPCDirectory(g *Group) error {
	return makeTree(r.stores.IPC(), g.Folder,
		ipc.TasksDir, ipc.MessagesDir, ipc.DefaultSession.InputDir(), ipc.MaintenanceSession.InputDir())
}

func makeTree(root *heldfs.Dir, name string, children ...string) error {
	dir, err := root.EnsureDir(name, 0o700)
	if err != nil {
		return err
	}
	defer dir.Close()
	for _, child := range children {
		if err := makeTree(dir, child); err != nil {
			return err
		}
	}
	return nil
}

// overlap returns what create returns for each item. A new directory costs two
// syncs, and a disk takes many at once in little more time than one.
func overlap[T any](items []T, create func(T) error) []error {
	const maxWorkers, minItemsPerWorker = 32, 8
	errs := make([]error, len(items))
	var workers errgroup.Group
	workers.SetLimit(min(maxWorkers, 1+len(items)/minItemsPerWorker))
	for i, item := range items {
		workers.Go(func() error {
			errs[i] = create(item)
			return nil
		})
	}
	_ = workers.Wait() // errs has the failures
	return errs
}

// prepareFolders gives each new group an IPC directory that no earlier group used.
func (r *Registry) prepareFolders(changes []Change) error {
	if err := r.stores.VerifyIPC(); err != nil {
		return err
	}
	// A removal must find this IPC root, whatever settings it then runs with.
	if _, err := protected.Remember(r.db, r.config); err != nil {
		return err
	}
	var added []*Group
	for _, change := range changes {
		if change.Before != nil {
			continue
		}
		if r.mayHaveOldFiles(change.After.Folder) { // check: earlier-chat-files-set-aside
			if err := r.setAside(change.After.Folder); err != nil {
				return refusal.Storage.Errorf("the files of the folder's earlier chat cannot be set aside: %w", err)
			}
		}
		added = append(added, change.After)
	}
	return refusal.Storage.Wrap(cmp.Or(overlap(added, r.makeIPCDirectory)...))
}

// mayHaveOldFiles is false only for a folder that no group is known to have had.
// The files of such a folder are the host's own, and stay.
func (r *Registry) mayHaveOldFiles(folder string) bool {
	if _, err := r.stores.Workspaces.Lstat(folder); !errors.Is(err, fs.ErrNotExist) {
		return true
	}
	var vacated bool
	err := r.db.Read(func(tx *state.Tx) (err error) {
		_, vacated, err = state.Value[int](tx, "SELECT 1 FROM vacated_folders WHERE folder = ?", folder)
		return err
	})
	return vacated || err != nil
}

// Tidy sets aside the files of every group that is no longer registered, and
// makes the directories that a registered one lacks. One group's fault does not
// stop the others, since an agent can spoil its own directories.
func (r *Registry) Tidy() error {
	r.changing.Lock()
	defer r.changing.Unlock()
	folders, err := r.stores.Workspaces.Names()
	for _, folder := range folders {
		if ipc.CheckFolder(folder) == nil && r.byFolderInAnyCase(folder) == nil {
			err = errors.Join(err, r.setAside(folder))
		}
	}
	var changes []Change
	for _, g := range r.All() {
		if unmade := r.MakeDirectories(g); unmade != nil {
			err, r.incomplete[g.Folder] = errors.Join(err, unmade), true
		}
		changes = append(changes, Change{Before: g, After: g})
	}
	return errors.Join(err, r.notify(changes...))
}

// RemakeDirectories makes anew the IPC directory of each group that lost it, and
// tries again what it or Tidy could not make. It returns the folders that are whole
// again. While all are whole and the IPC root is unchanged, it costs one stat.
func (r *Registry) RemakeDirectories() (remade []string) {
	if !r.changing.TryLock() {
		return nil // the caller has more to watch, and comes back
	}
	defer r.changing.Unlock()
	r.findMissing()
	var changes []Change
	for folder := range r.incomplete {
		if g := r.ByFolder(folder); g != nil {
			if r.MakeDirectories(g) != nil {
				continue
			}
			remade, changes = append(remade, folder), append(changes, Change{Before: g, After: g})
		}
		delete(r.incomplete, folder)
	}
	if len(changes) > 0 {
		_ = r.notify(changes...) // nobody waits for an answer
	}
	return remade
}

// findMissing notes the groups that have no IPC directory, if the root has changed.
func (r *Registry) findMissing() {
	root, err := r.stores.IPC().Attached()
	if err != nil || root == r.checkedRoot || time.Since(root.Changed).Abs() < rootSettleTime {
		return
	}
	r.checkedRoot = root
	for _, g := range r.All() {
		if _, err := r.stores.IPC().Lstat(g.Folder); err != nil {
			r.incomplete[g.Folder] = true
		}
	}
}

// setAside moves a folder out of every IPC root that was ever used, and then
// out of the workspaces. The workspace goes last, so that while it is there
// without a group, the work is known to be unfinished.
func (r *Registry) setAside(folder string) error {
	paths, err := protected.IPCRoots(r.db, r.config)
	if err != nil {
		return err
	}
	for _, path := range paths {
		root, err := heldfs.Open(path)
		if err != nil {
			return err
		}
		err = errors.Join(RemoveSnapshots(root, folder), moveToRemoved(root, folder))
		root.Close()
		if err != nil {
			return err
		}
	}
	return moveToRemoved(r.stores.Workspaces, folder)
}

// RemoveSnapshots deletes the two snapshots of a folder in an IPC root. A
// running container would go on seeing them wherever its directory is moved.
func RemoveSnapshots(root *heldfs.Dir, folder string) error {
	dir, err := root.OpenDir(folder)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, heldfs.ErrUnsafe) {
		return nil
	}
	if err != nil {
		return err
	}
	defer dir.Close()
	return errors.Join(dir.RemoveAll(ipc.TaskSnapshot), dir.RemoveAll(ipc.GroupSnapshot))
}

func moveToRemoved(root *heldfs.Dir, folder string) error {
	info, err := root.Lstat(folder)
	if errors.Is(err, fs.ErrNotExist) {
		return root.Sync() // an earlier attempt may have moved it and died
	}
	// Moving a directory takes leave to write it, which its agent can withdraw.
	if err == nil && info.Mode.IsDir() {
		err = root.Chmod(folder, 0o700)
	}
	if err != nil {
		return err
	}
	removed, err := root.EnsureDir(RemovedDir, 0o700)
	if err != nil {
		return err
	}
	defer removed.Close()
	if err := root.Rename(folder, removed, folder+"."+time.Now().UTC().Format("20060102T150405.000Z")); err != nil {
		return err
	}
	// check: sync-removed-group-new-place, sync-removed-group-old-place
	return errors.Join(removed.Sync(), root.Sync())
}
