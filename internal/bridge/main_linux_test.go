package bridge_test

import (
	"bufio"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"unsafe"

	"github.com/spf13/pflag"
	"golang.org/x/sys/unix"

	"github.com/host-authority/host-authority/internal/bridge"
	"github.com/host-authority/host-authority/internal/core/settings"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/testbed"
)

// roleVariable makes the test binary one of the processes below.
const roleVariable = "BRIDGE_TEST_ROLE"

func TestMain(m *testing.M) {
	role := map[string]func() error{"faulty": faultyBridge, "confined": confinedProbe}[os.Getenv(roleVariable)]
	if role == nil {
		// These tests mostly wait: for a tick, a grace period or another process.
		_ = flag.Set("test.parallel", "8")
		testbed.Main(m)
	} else if err := role(); err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
}

func (r *rig) role(role string, args ...string) *exec.Cmd {
	self := expect.Must(os.Executable())
	cmd := exec.Command(self, args...)
	cmd.Env = append(r.Environ(), roleVariable+"="+role)
	return cmd
}

func openBridge() (*bridge.Bridge, error) {
	var config settings.Settings
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	config.BindShared(flags)
	if err := config.Resolve(flags); err != nil {
		return nil, err
	}
	return bridge.Open(&config)
}

// confinedProbe tries each argument, "<file, unix or tcp> <address>", from
// inside the bridge's confinement.
func confinedProbe() error {
	b, err := openBridge()
	if err != nil {
		return err
	}
	b.Confine()
	for _, target := range os.Args[1:] {
		if network, address, _ := strings.Cut(target, " "); network == "file" {
			_, err = os.Open(address)
		} else {
			_, err = net.Dial(network, address)
		}
		fmt.Printf("%s: denied %t\n", target, errors.Is(err, os.ErrPermission))
	}
	return nil
}

// fault has the kernel answer a system call with errno, on the descriptor that
// holds path or, if that is empty, on any.
type fault struct {
	call  uint32
	errno unix.Errno
	path  string
}

func (f fault) String() string { return fmt.Sprintf("%d %d %q", f.call, f.errno, f.path) }

// faultyBridge serves with the faults in its arguments from the start, and with
// each one on its standard input from when it has been echoed.
func faultyBridge() error {
	for _, line := range os.Args[1:] {
		if err := inject(line); err != nil {
			return err
		}
	}
	b, err := openBridge()
	if err != nil {
		return err
	}
	go func() {
		for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
			fmt.Println("injected", lines.Text(), inject(lines.Text()))
		}
	}()
	return b.Serve(context.Background())
}

func inject(line string) error {
	var f fault
	if _, err := fmt.Sscanf(line, "%d %d %q", &f.call, &f.errno, &f.path); err != nil {
		return err
	}
	const load, equal, answer = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, unix.BPF_RET | unix.BPF_K
	const firstArgument = 16
	onDescriptor := unix.SockFilter{Code: equal}
	links, _ := filepath.Glob("/proc/self/fd/*")
	for _, link := range links {
		if target, _ := os.Readlink(link); f.path != "" && target == f.path {
			fd, _ := strconv.Atoi(filepath.Base(link))
			onDescriptor.K, onDescriptor.Jf = uint32(fd), 1
			break
		}
	}
	if f.path != "" && onDescriptor.Jf == 0 {
		return errors.New("no descriptor holds it")
	}
	filter := []unix.SockFilter{
		{Code: load}, {Code: equal, K: f.call, Jf: 3}, {Code: load, K: firstArgument}, onDescriptor,
		{Code: answer, K: unix.SECCOMP_RET_ERRNO | uint32(f.errno)}, {Code: answer, K: unix.SECCOMP_RET_ALLOW},
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return err
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_TSYNC, uintptr(unsafe.Pointer(&program))); errno != 0 {
		return errno
	}
	return nil
}

// faultyBridge starts a bridge with faults, and returns a way to add more.
func (r *rig) faultyBridge(faults ...fault) (p *testbed.Process, add func(fault)) {
	cmd := r.role("faulty")
	for _, f := range faults {
		cmd.Args = append(cmd.Args, f.String())
	}
	input, err := cmd.StdinPipe()
	expect.OK(r.t, err)
	p = r.Start(cmd)
	return p, func(f fault) {
		_, err := io.WriteString(input, f.String()+"\n")
		expect.OK(r.t, err)
		r.awaitOutput(p, "injected "+f.String()+" <nil>")
	}
}
