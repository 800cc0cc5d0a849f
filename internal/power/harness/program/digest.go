package program

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/base/hostpath"
)

const (
	// A file can change twice within one tick of its file system's clock and
	// keep its ctime. No file system's tick is longer than this.
	settleTime = 2 * time.Second

	maxFiles = 200_000
	maxDepth = 64
)

// Digest covers the names, modes, contents and link targets of an installation.
type Digest [sha256.Size]byte

// Digester makes digests of one installation. It looks at every file each
// time, and reads only those that may have changed. Its zero value is ready.
type Digester struct {
	mu    sync.Mutex
	roots map[string]*node
}

// Digest returns the installation's digest as of now.
func (d *Digester) Digest(i *Installation) (Digest, error) { return d.digest(i.Own, time.Now()) }

// DigestTree is the digest of the one file or directory at path.
func DigestTree(path string) (Digest, error) {
	return new(Digester).digest([]string{hostpath.Real(path)}, time.Now())
}

func (d *Digester) digest(paths []string, now time.Time) (Digest, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	scan := scan{settledBefore: now.Add(-settleTime)}
	roots := make(map[string]*node, len(paths))
	hash := sha256.New()
	// After a failure, a directory's sum may no longer match its children's.
	known := d.roots
	d.roots = nil
	for _, path := range paths {
		root := known[path]
		if root == nil {
			root = &node{name: filepath.Base(path)}
		}
		parent, err := heldfs.Open(filepath.Dir(path))
		if err != nil {
			return Digest{}, err
		}
		err = scan.update(parent, root, 0)
		parent.Close()
		if err != nil {
			return Digest{}, err
		}
		roots[path] = root
		_, _ = fmt.Fprintf(hash, "%s\x00%s", path, root.sum[:])
	}
	d.roots = roots
	return Digest(hash.Sum(nil)), nil
}

// stamp is what must be unchanged for a file's sum or a directory's names to be reused.
type stamp struct {
	id            heldfs.ID
	size, changed int64
}

type node struct {
	name     string
	stamp    stamp // zero while it proves nothing
	sum      Digest
	children []node // in order of name
}

type scan struct {
	settledBefore time.Time
	files         int
}

// update brings n, an entry of parent, up to date.
func (s *scan) update(parent *heldfs.Dir, n *node, depth int) error {
	if s.files++; s.files > maxFiles || depth > maxDepth {
		return fmt.Errorf("%s: an installation has at most %d files, %d directories deep", parent.Join(n.name), maxFiles, maxDepth)
	}
	info, err := parent.Lstat(n.name)
	if err != nil {
		return err
	}
	current := stamp{id: info.ID, size: info.Size, changed: info.Changed.UnixNano()}
	unchanged := n.stamp == current
	switch {
	case info.Mode.IsDir():
		err = s.updateDir(parent, n, info, unchanged, depth)
	case !unchanged:
		n.children = nil
		n.sum, err = sumOfFile(parent, n.name, info)
	}
	if err != nil && errors.Is(err, fs.ErrPermission) {
		// The program may still be able to run what we may not read.
		*n = node{name: n.name, sum: sumOf(info, fmt.Appendf(nil, "unreadable %v", current))}
		return nil
	}
	if n.stamp = current; !info.Changed.Before(s.settledBefore) {
		n.stamp = stamp{}
	}
	return err
}

func (s *scan) updateDir(parent *heldfs.Dir, n *node, info heldfs.Info, unchanged bool, depth int) error {
	dir, err := parent.OpenDir(n.name)
	if err != nil {
		return err
	}
	defer dir.Close()
	if !unchanged {
		if err := n.list(dir); err != nil {
			return err
		}
	}
	for i := range n.children {
		child := &n.children[i]
		before := child.sum
		if err := s.update(dir, child, depth+1); err != nil {
			return err
		}
		unchanged = unchanged && child.sum == before
	}
	if !unchanged {
		var listing []byte
		for _, child := range n.children {
			listing = append(append(append(listing, child.name...), 0), child.sum[:]...)
		}
		n.sum = sumOf(info, listing)
	}
	return nil
}

// list makes n's children the entries of dir, keeping what is known of each.
func (n *node) list(dir *heldfs.Dir) error {
	var names []string
	err := dir.Scan(func(name string) bool {
		names = append(names, name)
		return len(names) <= maxFiles
	})
	slices.Sort(names)
	known := n.children
	n.children = make([]node, len(names))
	for i, name := range names {
		for len(known) > 0 && known[0].name < name {
			known = known[1:]
		}
		if n.children[i].name = name; len(known) > 0 && known[0].name == name {
			n.children[i] = known[0]
		}
	}
	return err
}

func sumOfFile(parent *heldfs.Dir, name string, info heldfs.Info) (Digest, error) {
	switch info.Mode.Type() {
	case fs.ModeSymlink:
		target, err := parent.Readlink(name)
		return sumOf(info, []byte(target)), err
	case fs.ModeSocket:
		return Digest{}, fmt.Errorf("%s is a socket, which a harness could connect to even on a read-only mount", parent.Join(name))
	default:
		contents, err := parent.SHA256(name, info)
		return sumOf(info, contents[:]), err
	}
}

func sumOf(info heldfs.Info, contents []byte) Digest {
	return sha256.Sum256(append(fmt.Appendf(nil, "%o\x00", info.Mode), contents...))
}
