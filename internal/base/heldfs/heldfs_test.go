package heldfs_test

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/dev/expect"
)

var private = heldfs.Rule{MaxBytes: 1 << 20, Private: true}

func held(t *testing.T) *heldfs.Dir {
	t.Helper()
	dir, err := heldfs.Ensure(filepath.Join(t.TempDir(), "new", "held"))
	expect.OK(t, err)
	t.Cleanup(dir.Close)
	return dir
}

func TestReadRefusesAllButASoundFile(t *testing.T) {
	for name, c := range map[string]struct {
		plant func(path, sound string) error
		want  error
	}{
		"missing":   {func(string, string) error { return nil }, fs.ErrNotExist},
		"symlink":   {func(path, sound string) error { return os.Symlink(sound, path) }, heldfs.ErrUnsafe},
		"hard link": {func(path, sound string) error { return os.Link(sound, path) }, heldfs.ErrUnsafe},
		"fifo":      {func(path, _ string) error { return unix.Mkfifo(path, 0o600) }, heldfs.ErrUnsafe},
		"directory": {func(path, _ string) error { return os.Mkdir(path, 0o600) }, heldfs.ErrUnsafe},
		"readable":  {func(path, sound string) error { return errors.Join(os.Rename(sound, path), os.Chmod(path, 0o640)) }, heldfs.ErrUnsafe},
		"too large": {func(path, _ string) error { return os.WriteFile(path, make([]byte, 1<<20+1), 0o600) }, heldfs.ErrTooLarge},
		"at limit":  {func(path, _ string) error { return os.WriteFile(path, make([]byte, 1<<20), 0o600) }, nil},
	} {
		t.Run(name, func(t *testing.T) {
			dir := held(t)
			expect.OK(t, dir.Create("sound", []byte("text")), c.plant(dir.Join("file"), dir.Join("sound")))
			_, _, err := dir.Read("file", private)
			expect.Is(t, err, c.want)
		})
	}
}

func TestWhatAnotherUserOwnsIsNotPrivate(t *testing.T) {
	dir := held(t)
	name, mode := "file", fs.FileMode(0o700)
	expect.OK(t, dir.Create(name, nil))
	// Root can give its own files away; anyone else looks at root's.
	if os.Chown(dir.Join(name), 4242, 4242) == nil {
		expect.OK(t, os.Chown(dir.Path(), 4242, 4242))
	} else {
		var err error
		dir, err = heldfs.Open("/etc")
		expect.OK(t, err)
		defer dir.Close()
		name, mode = "passwd", 0o755
	}
	_, _, err := dir.Read(name, private)
	expect.Says(t, err, "owned by uid")
	expect.Says(t, dir.Verify(mode), "owned by uid")
}

func TestReadNoticesAChangeWhileItReads(t *testing.T) {
	for name, change := range map[string]func(dir *heldfs.Dir) error{
		"replaced":  func(dir *heldfs.Dir) error { return dir.Replace("file", []byte("text")) },
		"removed":   func(dir *heldfs.Dir) error { return dir.Remove("file") },
		"grown":     func(dir *heldfs.Dir) error { return os.WriteFile(dir.Join("file"), []byte("longer"), 0o600) },
		"truncated": func(dir *heldfs.Dir) error { return os.Truncate(dir.Join("file"), 1) },
		"loosened":  func(dir *heldfs.Dir) error { return os.Chmod(dir.Join("file"), 0o666) },
		"linked":    func(dir *heldfs.Dir) error { return os.Link(dir.Join("file"), dir.Join("alias")) },
	} {
		t.Run(name, func(t *testing.T) {
			dir := held(t)
			expect.OK(t, dir.Create("file", []byte("text")))
			_, _, err := dir.ReadChecking("file", private, func(int) error { return change(dir) })
			expect.Is(t, err, heldfs.ErrChanged)
		})
	}
}

func TestNoOperationLeavesTheDirectory(t *testing.T) {
	dir, outside := held(t), held(t)
	expect.OK(t, outside.Create("secret", []byte("secret")), os.Symlink(outside.Path(), dir.Join("link")),
		os.Symlink(outside.Join("secret"), dir.Join("file")), os.Symlink(outside.Join("planted"), dir.Join("dangling")))

	_, err := dir.OpenDir("link")
	expect.Is(t, err, heldfs.ErrUnsafe)
	_, err = dir.EnsureDir("link", 0o700)
	expect.Is(t, err, heldfs.ErrUnsafe)
	for _, name := range []string{"link/secret", "..", ".", "", outside.Join("secret")} {
		_, _, err := dir.Read(name, private)
		expect.Is(t, err, heldfs.ErrUnsafe)
		expect.Is(t, dir.Remove(name), heldfs.ErrUnsafe)
		_, err = dir.LstatEach([]string{"file", name})
		expect.Is(t, err, heldfs.ErrUnsafe)
	}
	expect.Is(t, dir.Create("dangling", nil), fs.ErrExist)
	_, err = dir.Lock("dangling")
	expect.Is(t, err, heldfs.ErrUnsafe)
	expect.OK(t, publish(dir, "file", []byte("new")), dir.Replace("dangling", []byte("new")), dir.RemoveAll("link"))

	names, err := outside.Names()
	expect.OK(t, err)
	expect.Equal(t, names, []string{"secret"})
	secret, _, err := outside.Read("secret", private)
	expect.OK(t, err)
	expect.Equal(t, string(secret), "secret")
}

func TestASwappedDirectoryIsNoticedAndNotFollowed(t *testing.T) {
	dir := held(t)
	expect.OK(t, dir.Verify(0o700), dir.Create("file", []byte("held")))
	expect.Is(t, dir.Verify(0o555), heldfs.ErrUnsafe)

	moved := dir.Path() + ".moved"
	expect.OK(t, os.Rename(dir.Path(), moved))
	expect.Is(t, dir.Verify(0o700), heldfs.ErrSwapped)
	expect.OK(t, os.Symlink(moved, dir.Path()))
	expect.Is(t, dir.Verify(0o700), heldfs.ErrSwapped)
	expect.OK(t, os.Remove(dir.Path()), os.Mkdir(dir.Path(), 0o700), os.WriteFile(dir.Join("file"), []byte("planted"), 0o600))
	expect.Is(t, dir.Verify(0o700), heldfs.ErrSwapped)

	data, _, err := dir.Read("file", private)
	expect.OK(t, err)
	expect.Equal(t, string(data), "held")
}

func TestCreateHasOneWinner(t *testing.T) {
	dir := held(t)
	var winners atomic.Int32
	var all sync.WaitGroup
	for range 16 {
		all.Go(func() {
			if dir.Create("once", []byte("x")) == nil {
				winners.Add(1)
			}
		})
	}
	all.Wait()
	expect.Equal(t, winners.Load(), 1)
}

func publish(dir *heldfs.Dir, name string, data []byte) error {
	return dir.Publish(name, data, time.Now())
}

func TestAReaderNeverSeesPartOfAReplacement(t *testing.T) {
	dir := held(t)
	versions := [][]byte{bytes.Repeat([]byte("a"), 50_000), bytes.Repeat([]byte("b"), 70_000)}
	expect.OK(t, os.MkdirAll(dir.Join("file/planted"), 0o700), publish(dir, "file", versions[0]))
	var done atomic.Bool
	var writer sync.WaitGroup
	writer.Go(func() {
		defer done.Store(true)
		for range 50 {
			if err := errors.Join(dir.Replace("file", versions[1]), publish(dir, "file", versions[0])); err != nil {
				t.Error(err)
			}
		}
	})
	for !done.Load() {
		if data, err := os.ReadFile(dir.Join("file")); err != nil || !bytes.Equal(data, versions[0]) && !bytes.Equal(data, versions[1]) {
			t.Errorf("read %d bytes: %v", len(data), err)
		}
	}
	writer.Wait()
	names, err := dir.Names()
	expect.OK(t, err)
	expect.Equal(t, names, []string{"file"})
}

func TestScanSeesEveryEntryAndStopsWhenTold(t *testing.T) {
	dir := held(t)
	var want []string
	for i := range 200 {
		want = append(want, strings.Repeat("n", i+1))
		expect.OK(t, dir.Write(want[i], heldfs.WriteOptions{}, nil))
	}
	names, err := dir.Names()
	slices.Sort(names)
	expect.OK(t, err)
	expect.Equal(t, names, want)
	visits := 0
	expect.OK(t, dir.Scan(func(string) bool { visits++; return false }))
	expect.Equal(t, visits, 1)
}

func TestLockExcludesUntilClosed(t *testing.T) {
	dir := held(t)
	lock, err := dir.Lock("lock")
	expect.OK(t, err)
	_, err = dir.Lock("lock")
	expect.Is(t, err, heldfs.ErrLocked)
	expect.OK(t, lock.Close())
	lock, err = dir.Lock("lock")
	expect.OK(t, err, lock.Close())
}

func TestALockEndsThoughChildrenAreStarting(t *testing.T) {
	dir := held(t)
	children := make(chan error, 1)
	go func() {
		var err error
		for range 50 {
			err = errors.Join(err, exec.Command("true").Run())
		}
		children <- err
	}()
	for {
		lock, err := dir.Lock("lock")
		expect.OK(t, err)
		expect.OK(t, lock.Close())
		select {
		case err := <-children:
			expect.OK(t, err)
			return
		default:
		}
	}
}

func TestAClosedDirectoryRefuses(t *testing.T) {
	dir := held(t)
	dir.Close()
	expect.Is(t, dir.Create("file", nil), fs.ErrClosed)
}
