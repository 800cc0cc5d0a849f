package disk

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// kind is what an operation does, which decides how it can fail.
type kind int

const (
	looks     kind = iota // needs no space
	allocates             // can meet a full disk
	writes                // can also be short
	syncs
)

// operand is how a system call names its file.
type operand int

const (
	byDescriptor operand = iota // argument 0
	byPath                      // argument 0
	byEntry                     // a directory in argument 0 and a path in argument 1
)

type call struct {
	name    string
	kind    kind
	operand operand
}

// calls is the system calls that stop a program.
var calls = withOlderCalls(map[uint32]call{
	unix.SYS_OPENAT:     {"open", looks, byEntry},
	unix.SYS_NEWFSTATAT: {"stat", looks, byEntry},
	unix.SYS_STATX:      {"statx", looks, byEntry},
	unix.SYS_FSTAT:      {"stat", looks, byDescriptor},
	unix.SYS_READ:       {"read", looks, byDescriptor},
	unix.SYS_PREAD64:    {"read", looks, byDescriptor},
	unix.SYS_GETDENTS64: {"list", looks, byDescriptor},
	unix.SYS_FLOCK:      {"lock", looks, byDescriptor},
	unix.SYS_FCHMOD:     {"chmod", looks, byDescriptor},
	unix.SYS_FCHOWN:     {"chown", looks, byDescriptor},
	unix.SYS_CLOSE:      {"close", looks, byDescriptor},
	unix.SYS_UNLINKAT:   {"remove", looks, byEntry},
	unix.SYS_MKDIRAT:    {"mkdir", allocates, byEntry},
	unix.SYS_RENAMEAT:   {"rename", allocates, byEntry},
	unix.SYS_RENAMEAT2:  {"rename", allocates, byEntry},
	unix.SYS_LINKAT:     {"link", allocates, byEntry},
	unix.SYS_FTRUNCATE:  {"truncate", allocates, byDescriptor},
	unix.SYS_FALLOCATE:  {"allocate", allocates, byDescriptor},
	unix.SYS_WRITEV:     {"write", allocates, byDescriptor},
	unix.SYS_WRITE:      {"write", writes, byDescriptor},
	unix.SYS_PWRITE64:   {"write", writes, byDescriptor},
	unix.SYS_FSYNC:      {"sync", syncs, byDescriptor},
	unix.SYS_FDATASYNC:  {"sync", syncs, byDescriptor},
})

// call describes the stopped call. An open that may create is one that allocates.
func (s *stopped) call() call {
	c := calls[s.number]
	flags := s.args[2]
	if c.operand == byPath {
		flags = s.args[1]
	}
	if c.name == "open" && flags&unix.O_CREAT != 0 {
		c.name, c.kind = "create", allocates
	}
	return c
}

// descriptor is a path to the open file in the call's first argument.
func (s *stopped) descriptor() string {
	return fmt.Sprintf("/proc/%d/fd/%d", s.thread, int32(s.args[0]))
}

// path is the file that the call acts on. It is empty if the call names none,
// or the program has died.
func (s *stopped) path() string {
	var name string
	base := s.descriptor()
	switch calls[s.number].operand {
	case byDescriptor:
	case byPath:
		name, base = s.text(s.args[0]), fmt.Sprintf("/proc/%d/cwd", s.thread)
	case byEntry:
		if name = s.text(s.args[1]); int32(s.args[0]) == unix.AT_FDCWD {
			base = fmt.Sprintf("/proc/%d/cwd", s.thread)
		}
	}
	if filepath.IsAbs(name) {
		return filepath.Clean(name)
	}
	dir, err := os.Readlink(base)
	if err != nil {
		return ""
	}
	return filepath.Join(dir, name)
}

func (s *stopped) text(address uint64) string {
	text, _, _ := bytes.Cut(s.memory(address, unix.PathMax), []byte{0})
	return string(text)
}

// memory returns up to size bytes of the program's memory.
func (s *stopped) memory(address uint64, size int) []byte {
	if size == 0 { // a program may write nothing
		return nil
	}
	data := make([]byte, size)
	local := unix.Iovec{Base: &data[0]}
	local.SetLen(size)
	remote := unix.RemoteIovec{Base: uintptr(address), Len: size}
	n, _ := unix.ProcessVMReadv(int(s.thread), []unix.Iovec{local}, []unix.RemoteIovec{remote}, 0)
	return data[:max(n, 0)]
}

// writeHalf does the first half of a stopped write in the place of process pid.
func (s *stopped) writeHalf(pid int) (int, error) {
	process, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return 0, err
	}
	defer unix.Close(process)
	// The very same open file, so that its offset moves.
	fd, err := unix.PidfdGetfd(process, int(int32(s.args[0])), 0)
	if err != nil {
		return 0, err
	}
	defer unix.Close(fd)
	half := s.memory(s.args[1], int(s.args[2]+1)/2)
	if s.number == unix.SYS_PWRITE64 {
		return unix.Pwrite(fd, half, int64(s.args[3]))
	}
	return unix.Write(fd, half)
}
