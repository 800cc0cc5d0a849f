package sandbox

import (
	"encoding/binary"
	"fmt"
	"io"
	"runtime"
	"unsafe"

	landlock "github.com/landlock-lsm/go-landlock/landlock/syscall"
	"golang.org/x/sys/unix"
)

// scopedABI is the version of Landlock, in Linux 6.12, that brought scopes.
const scopedABI = 6

// ClosesAbstractSockets reports whether the host's abstract Unix sockets, such
// as X11's, stay out of reach of a sandbox whose network is open.
func ClosesAbstractSockets() bool {
	abi, err := landlock.LandlockGetABIVersion()
	return err == nil && abi >= scopedABI
}

// restrictThread narrows, for good, what the calling thread and its children may do.
func restrictThread(network bool) error {
	if err := filterCalls(); err != nil { // check: system-call-filter
		return fmt.Errorf("cannot filter system calls: %w", err)
	}
	if network && ClosesAbstractSockets() {
		if err := closeAbstractSockets(); err != nil {
			return fmt.Errorf("cannot close abstract sockets with Landlock: %w", err)
		}
	}
	return nil
}

// closeAbstractSockets makes the system calls itself, since the library's own
// entry points would restrict the whole process.
func closeAbstractSockets() error {
	ruleset, err := landlock.LandlockCreateRuleset(&landlock.RulesetAttr{Scoped: landlock.ScopeAbstractUnixSocket}, 0)
	if err != nil {
		return err
	}
	defer unix.Close(ruleset)
	return landlock.LandlockRestrictSelf(ruleset, 0)
}

// filterCalls refuses the system calls that reach past every namespace: the
// user's keyrings, and sockets such as vsock, which io_uring could open too.
func filterCalls() error {
	// These architectures are little-endian, and have no socketcall that would bypass the filter.
	arch, known := map[string]uint32{
		"amd64": unix.AUDIT_ARCH_X86_64, "arm64": unix.AUDIT_ARCH_AARCH64,
		"arm": unix.AUDIT_ARCH_ARM, "riscv64": unix.AUDIT_ARCH_RISCV64,
	}[runtime.GOARCH]
	if !known {
		return fmt.Errorf("there is no filter for %s", runtime.GOARCH)
	}
	const firstX32Call = 1 << 30
	var f filter
	f.load(archAt)
	f.unless(arch, unix.SECCOMP_RET_KILL_PROCESS) // another architecture numbers its calls differently
	f.load(numberAt)
	f.when(unix.BPF_JGE, firstX32Call, absent)
	for _, call := range []uint32{unix.SYS_KEYCTL, unix.SYS_ADD_KEY, unix.SYS_REQUEST_KEY, unix.SYS_IO_URING_SETUP} {
		f.when(unix.BPF_JEQ, call, absent)
	}
	f.unless(unix.SYS_SOCKET, allow)
	f.load(firstArgumentAt)
	for _, family := range []uint32{unix.AF_UNIX, unix.AF_INET, unix.AF_INET6, unix.AF_NETLINK} {
		f.when(unix.BPF_JEQ, family, allow)
	}
	f = append(f, verdict(unix.SECCOMP_RET_ERRNO|uint32(unix.EAFNOSUPPORT)))

	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return err
	}
	program := unix.SockFprog{Len: uint16(len(f)), Filter: &f[0]}
	_, _, errno := unix.Syscall(unix.SYS_PRCTL, unix.PR_SET_SECCOMP, unix.SECCOMP_MODE_FILTER,
		uintptr(unsafe.Pointer(&program))) //nolint:gosec // prctl takes the program's address
	if errno != 0 {
		return errno
	}
	return nil
}

// writeUserNamespaceFilter writes a filter for bubblewrap to add to that of
// filterCalls, which has checked the architecture.
func writeUserNamespaceFilter(w io.Writer) error {
	var f filter
	f.load(numberAt)
	f.when(unix.BPF_JEQ, unix.SYS_CLONE3, absent) // a filter cannot read its flags, and libc then uses clone
	f = append(f, unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ, K: unix.SYS_CLONE, Jt: 2})
	f.unless(unix.SYS_UNSHARE, allow) // these are the two instructions that clone skips
	f.load(firstArgumentAt)
	f.when(unix.BPF_JSET, unix.CLONE_NEWUSER, unix.SECCOMP_RET_ERRNO|uint32(unix.EPERM))
	return binary.Write(w, binary.NativeEndian, append(f, verdict(allow)))
}

const (
	numberAt, archAt, firstArgumentAt = 0, 4, 16 // in struct seccomp_data

	allow  = unix.SECCOMP_RET_ALLOW
	absent = unix.SECCOMP_RET_ERRNO | uint32(unix.ENOSYS)
)

// filter is a seccomp program. Each test is of the word that was loaded last.
type filter []unix.SockFilter

func (f *filter) load(offset uint32) {
	*f = append(*f, unix.SockFilter{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: offset})
}

func (f *filter) when(test uint16, value, then uint32) {
	*f = append(*f, unix.SockFilter{Code: unix.BPF_JMP | test, K: value, Jf: 1}, verdict(then))
}

func (f *filter) unless(value, then uint32) {
	*f = append(*f, unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ, K: value, Jt: 1}, verdict(then))
}

func verdict(action uint32) unix.SockFilter { return unix.SockFilter{Code: unix.BPF_RET, K: action} }
