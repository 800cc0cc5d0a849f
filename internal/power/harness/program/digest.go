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
)

const (
	// A file can change twice within one tick of its file system's clock and
	// keep its ctime. No file system's tick is longer than this.
	settleTime = 2 * time.Second

	maxFiles = 200_000
	maxDepth = 64
)

// Digest covers the names, modes, contents and link targets of an installation.
// Registries and rules store digests, so how one is computed must not change.
type Digest [sha256.Size]byte

// Digester makes digests of one installation. It examines every file each
// time, and reads only those that may have changed. Its zero value is ready.
type Digester struct {
	mu   sync.Mutex
	sums map[fileVersion]Digest // from the last digest
}

// fileVersion differs after any change to a file whose ctime was older than settleTime.
type fileVersion struct {
	id            heldfs.ID
	size, changed int64
}

// Digest returns the installation's digest as of now.
func (d *Digester) Digest(i *Installation) (Digest, error) { return d.digest(i.Own, time.Now()) }

// DigestTree is the digest of the one file or directory at path, which has no link in it.
func DigestTree(path string) (Digest, error) { return new(Digester).digest([]string{path}, time.Now()) }

func (d *Digester) digest(paths []string, now time.Time) (Digest, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	w := walk{settledBefore: now.Add(-settleTime), earlier: d.sums, sums: make(map[fileVersion]Digest, len(d.sums))}
	var listing []byte
	for _, path := range paths {
		parent, err := heldfs.Open(filepath.Dir(path))
		if err != nil {
			return Digest{}, err
		}
		sum, err := w.sum(parent, filepath.Base(path), 0)
		parent.Close()
		if err != nil {
			return Digest{}, err
		}
		listing = appendEntry(listing, path, sum)
	}
	d.sums = w.sums
	return sha256.Sum256(listing), nil
}

// walk is one pass over an installation.
type walk struct {
	settledBefore time.Time
	earlier, sums map[fileVersion]Digest
	files         int
}

func (w *walk) sum(parent *heldfs.Dir, name string, depth int) (Digest, error) {
	w.files++
	if w.files > maxFiles || depth > maxDepth {
		return Digest{}, fmt.Errorf("%s: an installation has at most %d files, %d directories deep",
			parent.Join(name), maxFiles, maxDepth)
	}
	info, err := parent.Lstat(name)
	if err != nil {
		return Digest{}, err
	}
	version := fileVersion{id: info.ID, size: info.Size, changed: info.Changed.UnixNano()}
	sum, known := w.earlier[version]
	if !known {
		contents, err := w.contents(parent, name, info, depth)
		if errors.Is(err, fs.ErrPermission) {
			// The harness may still be able to run what the authority may not read.
			contents = fmt.Appendf(nil, "unreadable %v", version)
		} else if err != nil {
			return Digest{}, err
		}
		sum = sha256.Sum256(append(fmt.Appendf(nil, "%o\x00", info.Mode), contents...))
	}
	// A directory's ctime says nothing of the files in it.
	if !info.Mode.IsDir() && info.Changed.Before(w.settledBefore) {
		w.sums[version] = sum
	}
	return sum, nil
}

// contents is a directory's listing, a link's target or a file's hash.
func (w *walk) contents(parent *heldfs.Dir, name string, info heldfs.Info, depth int) ([]byte, error) {
	switch info.Mode.Type() {
	case fs.ModeDir:
		return w.listing(parent, name, depth)
	case fs.ModeSymlink:
		target, err := parent.Readlink(name)
		return []byte(target), err
	case fs.ModeSocket:
		return nil, fmt.Errorf("%s is a socket, which a harness could connect to even on a read-only mount",
			parent.Join(name))
	}
	hash, err := parent.SHA256(name, info)
	return hash[:], err
}

func (w *walk) listing(parent *heldfs.Dir, name string, depth int) ([]byte, error) {
	dir, err := parent.OpenDir(name)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	var names []string
	err = dir.Scan(func(name string) bool {
		names = append(names, name)
		return len(names) <= maxFiles
	})
	if err != nil {
		return nil, err
	}
	slices.Sort(names)
	var listing []byte
	for _, name := range names {
		sum, err := w.sum(dir, name, depth+1)
		if err != nil {
			return nil, err
		}
		listing = appendEntry(listing, name, sum)
	}
	return listing, nil
}

func appendEntry(listing []byte, name string, sum Digest) []byte {
	return append(append(listing, name+"\x00"...), sum[:]...)
}
