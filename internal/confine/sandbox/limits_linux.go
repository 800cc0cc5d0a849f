package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// An ordinary user may have no cgroup to give a run, and the kernel's limits on
// one process's memory count what a JVM only reserves. So a run is measured while it lasts.
const (
	measureInterval = 20 * time.Millisecond
	homeInterval    = 250 * time.Millisecond
)

// bytesPerFile is about what the kernel keeps for a file in throwaway space, even an empty one.
const bytesPerFile = 1 << 10

// apply limits the sandbox's first process, from which all the others inherit.
func (l *limits) apply(pid int) error {
	// check: harness-killed-first-for-memory
	if err := os.WriteFile(fmt.Sprintf("/proc/%d/oom_score_adj", pid), []byte("1000"), 0); err != nil {
		return err
	}
	if !countsTasksByNamespace() {
		return nil
	}
	tasks := uint64(l.tasks)
	return unix.Prlimit(pid, unix.RLIMIT_NPROC, &unix.Rlimit{Cur: tasks, Max: tasks}, nil) // check: task-limit
}

// countsTasksByNamespace reports whether RLIMIT_NPROC counts the tasks of one
// sandbox, as it does from Linux 5.14, and not all of the user's. It never binds root.
var countsTasksByNamespace = sync.OnceValue(func() bool {
	var system unix.Utsname
	var major, minor int
	_ = unix.Uname(&system)
	_, _ = fmt.Sscanf(unix.ByteSliceToString(system.Release[:]), "%d.%d", &major, &minor)
	return major > 5 || major == 5 && minor >= 14
})

// taskRoom is how many more tasks this process may start, under its own limit
// and those of its cgroups, such as systemd's TasksMax.
func taskRoom() int {
	room := math.MaxInt32
	var own unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NPROC, &own) == nil && own.Cur < math.MaxInt32 {
		room = int(own.Cur)
	}
	memberships, _ := os.ReadFile("/proc/self/cgroup") // a kernel without cgroups has no such cap
	return min(room, cgroupRoom("/sys/fs/cgroup", string(memberships)))
}

// cgroupRoom reads both versions of cgroups, which are mounted at root.
func cgroupRoom(root, memberships string) int {
	room := math.MaxInt32
	for line := range strings.Lines(memberships) {
		_, rest, _ := strings.Cut(strings.TrimSpace(line), ":")
		controller, group, _ := strings.Cut(rest, ":")
		if controller != "" && controller != "pids" {
			continue
		}
		for group = filepath.Join("/", group); ; group = filepath.Dir(group) {
			dir := filepath.Join(root, controller, group)
			if most, capped := readNumber(dir + "/pids.max"); capped {
				current, _ := readNumber(dir + "/pids.current")
				room = min(room, most-current)
			}
			if group == "/" {
				break
			}
		}
	}
	return room
}

func readNumber(path string) (int, bool) {
	text, _ := os.ReadFile(path)
	number, err := strconv.Atoi(strings.TrimSpace(string(text)))
	return number, err == nil
}

// monitor returns the limit that the sandbox has passed, or nil once ctx ends.
func (l *limits) monitor(ctx context.Context, pid int) error {
	ticker := time.NewTicker(measureInterval)
	defer ticker.Stop()
	for homeMeasured := time.Now(); ; {
		select {
		case <-ctx.Done():
			return nil
		case <-ticker.C:
		}
		if err := l.check(fmt.Sprintf("/proc/%d/root", pid)); err != nil {
			return err
		}
		if l.home != nil && time.Since(homeMeasured) > homeInterval {
			if err := CheckHome(l.home); err != nil { // check: home-bounded-during-run
				return err
			}
			homeMeasured = time.Now()
		}
	}
}

// check measures the sandbox whose root directory is root.
func (l *limits) check(root string) error {
	processes, err := processesIn(root)
	if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("what it uses cannot be measured: %w", err)
	}
	if len(processes) == 0 {
		return nil // it is starting or has ended
	}
	var inFiles int64
	for _, space := range throwawaySpace {
		if space.path == Home && l.home != nil {
			continue
		}
		var stat unix.Statfs_t
		_ = unix.Statfs(root+space.path, &stat) // it fails only once the sandbox has ended
		//nolint:unconvert // the fields' widths differ between systems
		used := int64(stat.Blocks-stat.Bfree) * int64(stat.Bsize)
		if used > space.bytes { // only an older bubblewrap lets this happen
			return fmt.Errorf("%s holds at most %d MiB", space.path, space.bytes>>20)
		}
		inFiles += used + int64(stat.Files-stat.Ffree)*bytesPerFile
	}
	return l.checkProcesses(processes, inFiles)
}

func (l *limits) checkProcesses(processes []string, inFiles int64) error {
	tasks, used := 0, inFiles
	for i, dir := range processes {
		threads, bytes, told := measure(dir+"/status", residentSizes)
		if !told && threads > 1 {
			processes[i] = livingThread(dir)
			_, bytes, _ = measure(processes[i]+"/status", residentSizes)
		}
		tasks += threads
		used += bytes
		if tasks > l.tasks { // check: tasks-counted
			return fmt.Errorf("a run may have %d processes and threads", l.tasks)
		}
	}
	if used <= l.memory {
		return nil
	}
	used = inFiles
	for _, dir := range processes {
		_, bytes, told := measure(dir+"/smaps_rollup", proportionalSizes)
		if !told {
			_, bytes, _ = measure(dir+"/status", residentSizes)
		}
		used += bytes
	}
	if used > l.memory { // check: memory-limit
		return fmt.Errorf("a run may use %d MiB of memory", l.memory>>20)
	}
	return nil
}

// processesIn lists the directory of each process in the sandbox's own /proc.
// Until bubblewrap has made that, root is the host's, and there are none.
func processesIn(root string) (dirs []string, err error) {
	var own, host unix.Stat_t
	err = errors.Join(unix.Stat(root+"/proc", &own), unix.Stat("/proc", &host))
	if err != nil || own.Dev == host.Dev {
		return nil, err
	}
	entries, err := os.ReadDir(root + "/proc")
	for _, entry := range entries {
		if _, notNumber := strconv.Atoi(entry.Name()); notNumber == nil {
			dirs = append(dirs, root+"/proc/"+entry.Name())
		}
	}
	return dirs, err
}

// livingThread is the directory that tells a process's memory. Once its first
// thread has ended, only another one's does.
func livingThread(process string) string {
	threads, _ := os.ReadDir(process + "/task") // a process that has ended uses nothing
	for _, thread := range threads {
		dir := process + "/task/" + thread.Name()
		if _, _, told := measure(dir+"/status", residentSizes); told {
			return dir
		}
	}
	return process
}

var (
	// residentSizes count a page once for each process that shares it.
	residentSizes = []string{"RssAnon", "RssShmem", "VmSwap"}
	// proportionalSizes are exact, and slower to get. A kernel before 5.3 lacks the first two.
	proportionalSizes = []string{"Pss_Anon", "Pss_Shmem", "SwapPss"}
)

// measure reads a process's threads from a file in /proc, and adds up the sizes
// with the given labels. It reports whether the file told them all.
func measure(file string, labels []string) (threads int, bytes int64, told bool) {
	text, _ := os.ReadFile(file) // a process that has ended uses nothing
	found := 0
	for line := range strings.Lines(string(text)) {
		label, value, _ := strings.Cut(line, ":")
		if label != "Threads" && !slices.Contains(labels, label) {
			continue
		}
		number, _ := strconv.Atoi(strings.Trim(value, " \tkB\n"))
		if label == "Threads" {
			threads = number
		} else {
			bytes += int64(number) << 10
			found++
		}
	}
	return threads, bytes, found == len(labels)
}
