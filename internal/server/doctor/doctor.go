// Package doctor walks the path that requests take, causes no effect, and says
// what is wrong and what to do about it.
package doctor

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/base/printable"
	"github.com/host-authority/host-authority/internal/confine/mount"
	"github.com/host-authority/host-authority/internal/core"
	"github.com/host-authority/host-authority/internal/power/harness"
	"github.com/host-authority/host-authority/internal/power/task"
	"github.com/host-authority/host-authority/internal/power/vehicle"
	"github.com/host-authority/host-authority/internal/wire/ipc"
)

// Result is how a check came out.
type Result string

// The results. Only Fail means that something does not work, or is unsafe.
const (
	OK   Result = "ok"
	Off  Result = "off"
	Warn Result = "warn"
	Fail Result = "fail"
)

// Finding is the result of one check.
type Finding struct {
	Check       string
	Result      Result
	Detail, Fix string
}

// Bridge is what an attached bridge says of itself.
type Bridge struct {
	IPCDir, Confinement string
	Problems            []string
}

// Patient is the authority to examine.
type Patient struct {
	Core      *core.Core
	Tessie    *vehicle.Broker
	Harnesses *harness.Runner
	Tasks     *task.Scheduler
	Serving   bool
	Bridges   []Bridge
}

// examination is the findings so far.
type examination struct {
	Patient
	findings []Finding
}

func (e *examination) add(check string, result Result, detail any, fix string) {
	e.findings = append(e.findings, Finding{Check: check, Result: result, Detail: printable.Text(fmt.Sprint(detail)), Fix: fix})
}

// judge passes the check with detail, unless there is an err.
func (e *examination) judge(check, detail string, err error, fix string) {
	if err != nil {
		e.add(check, Fail, err, fix)
	} else {
		e.add(check, OK, detail, "")
	}
}

// Examine makes every check.
func Examine(ctx context.Context, patient Patient) []Finding {
	e := &examination{Patient: patient}
	e.stores()
	e.groups()
	e.bridge()
	if err := e.Core.Pause.Check(); err != nil {
		e.add("pause", Warn, "no new control, harness run or dispatch starts", "Run authority resume.")
	}
	if err := mount.CheckAllowlist(e.Core.Settings.MountAllowlist); err != nil && !errors.Is(err, fs.ErrNotExist) {
		e.add("mount allowlist", Fail, err, "Correct the file; until then every additional mount is refused.")
	}
	e.vehicles(ctx)
	e.harnesses(ctx)
	e.tasks()
	return e.findings
}

// StoresFix is the advice for stores that cannot be used.
const StoresFix = "Find out what changed it, since others may have read or written it. Then put it back as it was " +
	"(yours, directories 0700, files 0600, .agent-empty 0555 and empty, no links) and restart the authority. " +
	"For a damaged database or event log, see Recovery in the manual's Operations page."

const logFix = "Stop the authority and run authority log verify. If that fails, move the events-* and effects-* files " +
	"elsewhere, as evidence. Then start it again."

// StorageFault says why the open stores or the event log cannot be used, if they cannot.
func StorageFault(c *core.Core) error {
	return errors.Join(checkStores(c), checkSpace(c), c.Log.Sync())
}

func checkStores(c *core.Core) error {
	_, err := c.Stores.IPC.Attached()
	return errors.Join(c.Stores.Verify(), c.Stores.VerifyMask(), err)
}

// leastFreeBytes is about what thinning one file of the event log can take.
const leastFreeBytes = 8 << 20

func checkSpace(c *core.Core) error {
	for _, dir := range []*heldfs.Dir{c.Stores.Authority, c.Stores.Tessie, c.Stores.IPC} {
		err := dir.Control("check", func(fd int) error {
			var disk unix.Statfs_t
			err := unix.Fstatfs(fd, &disk)
			// A file system that keeps no count of blocks or of files gives zeros.
			switch free := disk.Bavail * uint64(disk.Bsize); {
			case disk.Blocks > 0 && free < leastFreeBytes:
				return fmt.Errorf("its disk is all but full: %d KiB are free", free>>10)
			case disk.Files > 0 && disk.Ffree == 0:
				return errors.New("its disk has no room for another file")
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (e *examination) stores() {
	e.judge("stores", e.Core.Stores.Data.Path(), checkStores(e.Core), StoresFix)
	if err := checkSpace(e.Core); err != nil {
		e.add("disk", Fail, err, "Free some space, and look for an agent that has filled its IPC directory or workspace. Delete nothing from the stores.")
	}
	if err := e.Core.Log.Sync(); err != nil {
		e.add("event log", Fail, err, logFix)
	}
}

func (e *examination) groups() {
	groups := e.Core.Groups.All()
	if len(groups) == 0 {
		e.add("groups", Warn, "none is registered, so every request is refused", "Run authority group add, or authority import nanoclaw.")
		return
	}
	var faults error
	for _, g := range groups {
		faults = errors.Join(faults, checkDirectories(e.Core.Stores.IPC, g.Folder))
	}
	e.judge("groups", fmt.Sprintf("%d registered", len(groups)), faults,
		"Remove anything that stands in the directory's place. The authority makes what is missing when it starts.")
}

func checkDirectories(root *heldfs.Dir, folder string) error {
	dir, err := root.OpenDir(folder)
	if err != nil {
		return err
	}
	defer dir.Close()
	for _, name := range []string{ipc.TasksDir, ipc.DefaultSession.InputDir(), ipc.MaintenanceSession.InputDir()} {
		child, err := dir.OpenDir(name)
		if err != nil {
			return err
		}
		child.Close()
	}
	return nil
}

func (e *examination) bridge() {
	if e.Serving && len(e.Bridges) == 0 {
		e.add("bridge", Fail, "none is attached, so no task file is answered", "Start ipc-bridge serve with the same AUTHORITY_RUN_DIR.")
	}
	for _, b := range e.Bridges {
		switch ours := e.Core.Stores.IPC.Path(); {
		case b.IPCDir != ours:
			e.add("bridge", Fail, fmt.Sprintf("it watches %s, but the groups are in %s", b.IPCDir, ours),
				"Start ipc-bridge serve with the same DATA_DIR and AUTHORITY_IPC_DIR.")
		case len(b.Problems) > 0:
			e.add("bridge", Fail, "degraded: "+strings.Join(b.Problems, "\n"), "Put right what it names; the bridge recovers by itself.")
		default:
			e.add("bridge", OK, "attached; confinement: "+b.Confinement, "")
		}
	}
}
