package mount

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

func openWithoutLinks(path string) (*os.File, error) {
	// check: no-follow-on-mount-source
	how := unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS}
	fd, err := unix.Openat2(unix.AT_FDCWD, path, &how)
	if errors.Is(err, unix.ELOOP) {
		return nil, errors.New("a symbolic link was put in its way after it was checked")
	}
	if err != nil {
		return nil, os.NewSyscallError("openat2", err)
	}
	return os.NewFile(uintptr(fd), path), nil
}
