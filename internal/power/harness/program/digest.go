package program

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"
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
	mu    sync.Mutex
	known map[fileVersion]file // from earlier digests
}

// fileVersion differs after any change to a file whose ctime was older than settleTime.
type fileVersion struct {
	id            heldfs.ID
	size, changed int64
}

// file is what need not be read again while a file's version stays the same.
type file struct {
	sum   Digest   // never reused for a directory, whose version ignores the files in it
	names []string // of a directory, sorted
}

// Digest returns the installation's digest as of now.
func (d *Digester) Digest(i *Installation) (Digest, error) { return d.digest(i.Own, time.Now()) }

// DigestTree is the digest of the one file or directory at path, which has no link in it.
func DigestTree(path string) (Digest, error) { return new(Digester).digest([]string{path}, time.Now()) }

func (d *Digester) digest(paths []string, now time.Time) (Digest, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.known == nil || len(d.known) > 2*maxFiles { // most are then old versions
		d.known = map[fileVersion]file{}
	}
	w := walk{settledBefore: now.Add(-settleTime), known: d.known}
	var listing []byte
	for _, path := range paths {
		parent, err := heldfs.Open(filepath.Dir(path))
		if err != nil {
			return Digest{}, err
		}
		var sum Digest
		info, err := parent.Lstat(filepath.Base(path))
		if err == nil {
			sum, err = w.sum(parent, filepath.Base(path), info, 0)
		}
		parent.Close()
		if err != nil {
			return Digest{}, err
		}
		listing = appendEntry(listing, path, sum)
	}
	return sha256.Sum256(listing), nil
}

// walk is one pass over an installation.
type walk struct {
	settledBefore time.Time
	known         map[fileVersion]file
	files         int
}

func (w *walk) sum(parent *heldfs.Dir, name string, info heldfs.Info, depth int) (_ Digest, err error) {
	w.files++
	if w.files > maxFiles || depth > maxDepth {
		return Digest{}, fmt.Errorf("%s: an installation has at most %d files, %d directories deep",
			parent.Join(name), maxFiles, maxDepth)
	}
	version := fileVersion{id: info.ID, size: info.Size, changed: info.Changed.UnixNano()}
	f, known := w.known[version]
	if info.Mode.IsDir() {
		f, err = w.readDir(parent, name, info, f.names, depth)
	} else if !known {
		f.sum, err = sumOfFile(parent, name, info)
	}
	if errors.Is(err, fs.ErrPermission) {
		// The harness may still be able to run what the authority may not read.
		return sumOf(info, fmt.Appendf(nil, "unreadable %v", version)), nil
	}
	if err == nil && !known && info.Changed.Before(w.settledBefore) { // check: digest-reused-only-when-settled
		w.known[version] = f
	}
	return f.sum, err
}

// readDir lists the directory only if names is nil, but always examines each entry.
func (w *walk) readDir(parent *heldfs.Dir, name string, info heldfs.Info, names []string, depth int) (file, error) {
	dir, err := parent.OpenDir(name)
	if err != nil {
		return file{}, err
	}
	defer dir.Close()
	if names == nil {
		err := dir.Scan(func(name string) bool {
			names = append(names, name)
			return len(names) <= maxFiles
		})
		if err != nil {
			return file{}, err
		}
		slices.Sort(names)
	}
	infos, err := dir.LstatEach(names)
	if err != nil {
		return file{}, err
	}
	listing := make([]byte, 0, len(names)*2*sha256.Size) // enough for most names
	for i, name := range names {
		sum, err := w.sum(dir, name, infos[i], depth+1)
		if err != nil {
			return file{}, err
		}
		listing = appendEntry(listing, name, sum)
	}
	return file{sum: sumOf(info, listing), names: names}, nil
}

func sumOfFile(parent *heldfs.Dir, name string, info heldfs.Info) (Digest, error) {
	switch info.Mode.Type() {
	case fs.ModeSymlink:
		target, err := parent.Readlink(name)
		return sumOf(info, []byte(target)), err
	case fs.ModeSocket:
		return Digest{}, fmt.Errorf("%s is a socket, which a harness could connect to even on a read-only mount",
			parent.Join(name))
	}
	hash, err := parent.SHA256(name, info)
	return sumOf(info, hash[:]), err
}

func sumOf(info heldfs.Info, contents []byte) Digest {
	hash := sha256.New()
	hash.Write(append(strconv.AppendUint(nil, uint64(info.Mode), 8), 0))
	hash.Write(contents)
	return Digest(hash.Sum(nil))
}

func appendEntry(listing []byte, name string, sum Digest) []byte {
	return append(append(append(listing, name...), 0), sum[:]...)
}
