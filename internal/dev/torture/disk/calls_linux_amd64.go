package disk

import (
	"maps"

	"golang.org/x/sys/unix"
)

// withOlderCalls adds the calls by path, which SQLite prefers where they exist.
func withOlderCalls(calls map[uint32]call) map[uint32]call {
	maps.Copy(calls, map[uint32]call{
		unix.SYS_OPEN:   {"open", looks, byPath},
		unix.SYS_STAT:   {"stat", looks, byPath},
		unix.SYS_LSTAT:  {"stat", looks, byPath},
		unix.SYS_UNLINK: {"remove", looks, byPath},
		unix.SYS_RMDIR:  {"remove", looks, byPath},
		unix.SYS_MKDIR:  {"mkdir", allocates, byPath},
		unix.SYS_RENAME: {"rename", allocates, byPath},
	})
	return calls
}
