package heldfs

import "golang.org/x/sys/unix"

func syncFile(fd int) error { return unix.Fsync(fd) }

func exchange(dirfd int, a, b string) error {
	return unix.Renameat2(dirfd, a, dirfd, b, unix.RENAME_EXCHANGE)
}
