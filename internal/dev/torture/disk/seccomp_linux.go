package disk

import (
	"errors"
	"fmt"
	"os/exec"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// stopped is the kernel's struct seccomp_notif: a thread that waits in a call.
type stopped struct {
	id     uint64
	thread uint32
	_      uint32
	number uint32
	_      uint32
	_      uint64
	args   [6]uint64
}

// answer is the kernel's struct seccomp_notif_resp.
type answer struct {
	id     uint64
	result int64
	errno  int32
	flags  uint32
}

var proceed = answer{flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE}

func failure(errno unix.Errno) answer { return answer{errno: -int32(errno)} }

// filter stops each of calls, except a write of eight bytes. That is how Go's
// runtime wakes itself, and stopping it in the thread that starts the program
// could deadlock with the collector.
func filter() []unix.SockFilter {
	const (
		load   = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS
		equals = unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K
		finish = unix.BPF_RET | unix.BPF_K

		numberOffset, thirdArgumentOffset = 0, 32
	)
	allow := unix.SockFilter{Code: finish, K: unix.SECCOMP_RET_ALLOW}
	stop := unix.SockFilter{Code: finish, K: unix.SECCOMP_RET_USER_NOTIF}
	program := []unix.SockFilter{
		{Code: load, K: numberOffset},
		{Code: equals, K: unix.SYS_WRITE, Jf: 4},
		{Code: load, K: thirdArgumentOffset},
		{Code: equals, K: 8, Jf: 1},
		allow,
		stop,
	}
	for number := range calls {
		program = append(program, unix.SockFilter{Code: equals, K: number, Jf: 1}, stop)
	}
	return append(program, allow)
}

// startFiltered starts cmd from a thread that has the filter and then ends. It
// hands over the filter's listener first, since starting makes stopped calls.
func startFiltered(cmd *exec.Cmd, listen func(listener int)) error {
	result := make(chan error)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == unix.Getpid() {
			// The main thread never ends. Holding it makes the next try get another.
			defer runtime.UnlockOSThread()
			result <- startFiltered(cmd, listen)
			return
		}
		listener, err := installFilter()
		if err == nil {
			listen(listener)
			err = cmd.Start()
		}
		result <- err
	}()
	return <-result
}

//nolint:gosec // x/sys has no wrapper for seccomp
func installFilter() (listener int, err error) {
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return 0, err
	}
	instructions := filter()
	program := unix.SockFprog{Len: uint16(len(instructions)), Filter: &instructions[0]}
	// Without WAIT_KILLABLE_RECV a signal would restart a call, and it would count twice.
	const flags = unix.SECCOMP_FILTER_FLAG_NEW_LISTENER | unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV |
		unix.SECCOMP_FILTER_FLAG_SPEC_ALLOW
	fd, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER,
		flags, uintptr(unsafe.Pointer(&program)))
	if errno != 0 {
		return 0, fmt.Errorf("installing a seccomp listener, which needs Linux 5.19: %w", errno)
	}
	// Only faster, so a kernel without it will do.
	_ = unix.IoctlSetInt(int(fd), unix.SECCOMP_IOCTL_NOTIF_SET_FLAGS, unix.SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP)
	return int(fd), nil
}

// supervise answers stopped calls until the descriptor quit is readable or no
// process has the filter.
//
//nolint:gosec // x/sys has no wrappers for these two requests
func supervise(listener, quit int, decide func(*stopped) answer) {
	for {
		ready := []unix.PollFd{{Fd: int32(listener), Events: unix.POLLIN}, {Fd: int32(quit), Events: unix.POLLIN}}
		if _, err := unix.Poll(ready, -1); errors.Is(err, unix.EINTR) {
			continue
		}
		if ready[1].Revents != 0 || ready[0].Revents&unix.POLLHUP != 0 {
			return
		}
		// Either request fails only when the thread was interrupted or killed meanwhile.
		var call stopped
		if ready[0].Revents&unix.POLLIN == 0 ||
			ioctl(listener, unix.SECCOMP_IOCTL_NOTIF_RECV, unsafe.Pointer(&call)) != 0 {
			continue
		}
		reply := decide(&call)
		reply.id = call.id
		_ = ioctl(listener, unix.SECCOMP_IOCTL_NOTIF_SEND, unsafe.Pointer(&reply))
	}
}

func ioctl(fd int, request uintptr, argument unsafe.Pointer) unix.Errno {
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), request, uintptr(argument))
	return errno
}
