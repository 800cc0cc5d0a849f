package disk

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing/fstest"

	"golang.org/x/sys/unix"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/core/state"
)

// Image is a tree of files and directories, by their paths from its root.
type Image = fstest.MapFS

// restore makes the directory root hold image and nothing else. A directory
// that stays keeps its inode, as it does when a machine starts again.
func restore(root string, image Image) error {
	if err := errors.Join(os.MkdirAll(root, 0o700), prune(root, "", image)); err != nil {
		return err
	}
	names := slices.Sorted(maps.Keys(image))
	for _, name := range names {
		var err error
		if file := image[name]; file.Mode.IsDir() {
			err = os.MkdirAll(filepath.Join(root, name), 0o700)
		} else if kept, isKept := file.Sys.(string); isKept {
			err = os.Link(kept, filepath.Join(root, name))
		} else {
			err = os.WriteFile(filepath.Join(root, name), file.Data, 0o600)
		}
		if err != nil {
			return err
		}
	}
	for _, name := range slices.Backward(names) {
		file, full := image[name], filepath.Join(root, name)
		err := errors.Join(os.Chmod(full, file.Mode.Perm()), os.Chtimes(full, file.ModTime, file.ModTime))
		if err != nil {
			return err
		}
	}
	return nil
}

// prune removes all beneath root/dir but the directories that image has.
func prune(root, dir string, image Image) error {
	entries, err := os.ReadDir(filepath.Join(root, dir))
	for _, entry := range entries {
		name := path.Join(dir, entry.Name())
		if kept := image[name]; entry.IsDir() && kept != nil && kept.Mode.IsDir() {
			err = errors.Join(err, prune(root, name, image))
		} else {
			err = errors.Join(err, os.RemoveAll(filepath.Join(root, name)))
		}
	}
	return err
}

// inode is what is durable of one file or directory.
type inode struct {
	// held keeps the number from being reused, and follows the inode through renames.
	held    *os.File
	synced  fstest.MapFile
	entries map[string]*inode
	// parent is the directory whose durable entries name this inode, if any do.
	parent *inode
}

// model is what is durable of a tree, by inode number. The tree may hold only
// directories and files with one link.
type model struct {
	inodes map[uint64]*inode
	// keptDir has a second link to each of the authority's marks. A real power cut
	// leaves a file its time of birth, which only the very same inode can have.
	keptDir string
}

// at returns the inode that is now at path.
func (m model) at(path string) (*inode, error) {
	held, err := os.OpenFile(path, unix.O_PATH, 0)
	if err != nil {
		return nil, err
	}
	info, err := held.Stat()
	if err != nil {
		return nil, errors.Join(err, held.Close())
	}
	number := info.Sys().(*syscall.Stat_t).Ino
	if known := m.inodes[number]; known != nil {
		return known, held.Close()
	}
	synced := fstest.MapFile{Mode: info.Mode(), ModTime: info.ModTime()}
	n := &inode{held: held, synced: synced, entries: map[string]*inode{}}
	m.inodes[number] = n
	named, err := os.Readlink(n.live())
	if err != nil || !strings.HasPrefix(filepath.Base(named), state.MarkPrefix) {
		return n, err
	}
	kept := filepath.Join(m.keptDir, fmt.Sprint(number))
	n.synced.Sys = kept
	if err := os.Link(named, kept); !errors.Is(err, fs.ErrExist) {
		return n, err
	}
	return n, nil
}

func (m model) close() {
	for _, n := range m.inodes {
		_ = n.held.Close()
	}
}

// live is a path to the inode as it now is, even if it has no name.
func (n *inode) live() string { return fmt.Sprintf("/proc/self/fd/%d", n.held.Fd()) }

// list returns the entries that dir now has.
func (m model) list(dir *inode) (map[string]*inode, error) {
	found, err := os.ReadDir(dir.live())
	entries := map[string]*inode{}
	for _, entry := range found {
		child, err := m.at(filepath.Join(dir.live(), entry.Name()))
		if err == nil {
			entries[entry.Name()] = child
		} else if !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	return entries, heldfs.IgnoreMissing(err)
}

func (m model) sync(n *inode) error {
	info, err := n.held.Stat()
	if err != nil {
		return err
	}
	n.synced.Mode, n.synced.ModTime = info.Mode(), info.ModTime()
	if !info.IsDir() {
		n.synced.Data, err = os.ReadFile(n.live())
		return err
	}
	now, err := m.list(n)
	if err != nil {
		return err
	}
	for name, child := range maps.Clone(n.entries) {
		if now[name] != child {
			if err := m.follow(child); err != nil {
				return err
			}
		}
	}
	for name, child := range now {
		child.moveTo(n, name)
	}
	return nil
}

// follow makes durable the removal or the rename that took n from its place.
func (m model) follow(n *inode) error {
	n.moveTo(nil, "")
	// The kernel marks a removed name, so that it leads nowhere.
	now, err := os.Readlink(n.live())
	if err == nil {
		_, err = os.Lstat(now)
	}
	if err != nil {
		return heldfs.IgnoreMissing(err)
	}
	parent, err := m.at(filepath.Dir(now))
	if err == nil {
		n.moveTo(parent, filepath.Base(now))
	}
	return heldfs.IgnoreMissing(err)
}

func (n *inode) moveTo(parent *inode, name string) {
	if parent != nil && parent.entries[name] == n {
		return
	}
	if n.parent != nil {
		maps.DeleteFunc(n.parent.entries, func(_ string, entry *inode) bool { return entry == n })
	}
	if n.parent = parent; parent != nil {
		parent.entries[name] = n
	}
}

func (m model) syncTree(n *inode) error {
	err := m.sync(n)
	for _, child := range maps.Clone(n.entries) {
		err = errors.Join(err, m.syncTree(child))
	}
	return err
}

// draw adds to image what loss leaves beneath dir, whose path is prefix.
func (m model) draw(image Image, prefix string, dir *inode, loss Loss) (err error) {
	entries := dir.entries
	if loss == LoseContents {
		if entries, err = m.list(dir); err != nil {
			return err
		}
	}
	for name, child := range entries {
		file := child.synced
		image[path.Join(prefix, name)] = &file
		if file.Mode.IsDir() {
			err = errors.Join(err, m.draw(image, path.Join(prefix, name), child, loss))
		}
	}
	return err
}
