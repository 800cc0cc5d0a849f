package heldfs

import (
	"crypto/sha256"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// Readlink returns the target of the link name.
func (d *Dir) Readlink(name string) (target string, err error) {
	err = d.at("readlink", name, func(dirfd int) error {
		var buffer [unix.PathMax]byte
		n, err := unix.Readlinkat(dirfd, name, buffer[:])
		if err == nil {
			target = string(buffer[:n])
		}
		return err
	})
	return target, err
}

// SHA256 hashes the regular file name, which must be as described when the
// last byte is read. Unlike Read it allows hard links, which installers make.
func (d *Dir) SHA256(name string, described Info) (sum [sha256.Size]byte, err error) {
	err = d.at("hash", name, func(dirfd int) error {
		if !described.Mode.IsRegular() {
			return fmt.Errorf("%w: not a regular file", ErrUnsafe)
		}
		fd, err := openat(dirfd, name, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
		if err != nil {
			return err
		}
		file := os.NewFile(uintptr(fd), name)
		defer file.Close()
		hash := sha256.New()
		if _, err := io.Copy(hash, io.LimitReader(file, described.Size)); err != nil {
			return err
		}
		hash.Sum(sum[:0])
		after, err := fstat(fd)
		if err == nil && after != described {
			return ErrChanged
		}
		return err
	})
	return sum, err
}
