package taskproof

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/dev/expect"
)

func realTempDir(t *testing.T) string {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	expect.OK(t, err)
	return dir
}

func TestOnlyAPlainBoundedFileIsRead(t *testing.T) {
	dir := realTempDir(t)
	at := func(name string) string { return filepath.Join(dir, name) }
	err := errors.Join(
		os.WriteFile(at("plain"), []byte("[]"), 0o600), os.WriteFile(at("large"), []byte("[ ]"), 0o600),
		os.WriteFile(at("linked"), []byte("[]"), 0o600), os.Link(at("linked"), at("alias")),
		os.Symlink("plain", at("symlink")), os.Symlink(".", at("again")), unix.Mkfifo(at("fifo"), 0o600), os.Mkdir(at("directory"), 0o700),
	)
	expect.OK(t, err)
	for name, want := range map[string]Reason{
		"plain": accepted, "large": TooLarge, "linked": Unsafe, "symlink": Unsafe, "fifo": Unsafe, "directory": Unsafe, "none": Missing,
	} {
		expectReason(t, name, expect.ErrorOf(readFile(dir, name, 2)), want)
	}
	expectReason(t, "a linked directory", expect.ErrorOf(readFile(at("again"), "plain", 2)), Unsafe)
	expectReason(t, "no directory", expect.ErrorOf(readFile(at("none"), "plain", 2)), Missing)
	expectReason(t, "changed", holdFor(heldfs.ErrChanged), Changed)
}

func TestASnapshotBeingReplacedIsReadWhole(t *testing.T) {
	path := realTempDir(t)
	dir, err := heldfs.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer dir.Close()
	const size = 1 << 16
	publish := func(i int) {
		if err := dir.Publish("snapshot", bytes.Repeat([]byte{byte(i)}, size), published); err != nil {
			t.Error("the snapshot was not replaced", err)
		}
	}
	publish(0)
	done := make(chan struct{})
	go func() {
		defer close(done)
		for i := range 300 {
			publish(i)
		}
	}()
	for replacing := true; replacing; {
		select {
		case <-done:
			replacing = false
		default:
		}
		if f, err := readFile(path, "snapshot", size); err != nil && replacing {
			expectReason(t, "a read that lost every race", err, Changed)
		} else if err != nil || bytes.Count(f.data, f.data[:1]) != size {
			t.Errorf("read a mixed or partial file: %v", err)
		}
	}
}
