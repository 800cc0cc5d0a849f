package sandbox_test

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/host-authority/host-authority/internal/dev/expect"
)

func childrenOf(pids ...int) (children []int) {
	for _, pid := range pids {
		for _, file := range expect.Must(filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", pid))) {
			list, _ := os.ReadFile(file) // a thread that has ended has none
			for child := range strings.FieldsSeq(string(list)) {
				children = append(children, expect.Must(strconv.Atoi(child)))
			}
		}
	}
	return children
}

func TestASandboxThatIsStartingDiesWithItsAuthority(t *testing.T) {
	t.Parallel()
	const trials = 20
	for trial := range trials {
		// Every process of the sandbox holds the pipe, so its end is the end of them all.
		output, input, err := os.Pipe()
		expect.OK(t, err)
		authority := exec.Command(expect.Must(os.Executable()), "sleep")
		authority.Stdout = input
		expect.OK(t, authority.Start(), input.Close())
		var first []int
		for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); {
			first = childrenOf(childrenOf(authority.Process.Pid)...)
			if len(first) > 0 && trial < trials-1 || len(childrenOf(first...)) > 0 { // the last awaits the program
				break
			}
		}
		time.Sleep(time.Duration(trial) * 300 * time.Microsecond)
		expect.OK(t, authority.Process.Kill(), output.SetReadDeadline(time.Now().Add(10*time.Second)))
		_ = authority.Wait()
		expect.Equal(t, len(first), 1)
		if _, err := io.ReadAll(output); err != nil {
			_ = expect.Must(os.FindProcess(first[0])).Kill()
			t.Fatalf("in trial %d the sandbox lived on: %v", trial, err)
		}
		expect.OK(t, output.Close())
	}
}

// The trials above can all miss the moment before bubblewrap reports its sandbox. Here that moment lasts.
func TestABubblewrapThatIsSlowToStartDiesWithItsAuthority(t *testing.T) {
	dir := t.TempDir()
	slow := fmt.Sprintf("#!/bin/sh\ncase $* in *--block-fd*) echo starting; /bin/sleep 20;; esac\nexec %s \"$@\"\n",
		expect.Must(exec.LookPath("bwrap")))
	output, input, err := os.Pipe()
	expect.OK(t, err, os.WriteFile(dir+"/bwrap", []byte(slow), 0o700))
	defer output.Close()
	authority := exec.Command(expect.Must(os.Executable()), "sleep")
	authority.Env, authority.Stdout = []string{"PATH=" + dir}, input
	expect.OK(t, authority.Start(), input.Close())
	_, err = io.ReadFull(output, make([]byte, len("starting\n")))
	expect.OK(t, err, authority.Process.Kill(), output.SetReadDeadline(time.Now().Add(10*time.Second)))
	_ = authority.Wait()
	_, err = io.ReadAll(output)
	expect.OK(t, err)
}
