package server

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/confine/mount"
	"github.com/host-authority/host-authority/internal/core/gate"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

// Diagnose makes the checks that need the stores first, so that a command run
// without a service can give up the lock before the slow ones.
func (s adminService) Diagnose(ctx context.Context, _ *pb.DiagnoseRequest) (*pb.DiagnoseResponse, error) {
	var found gate.Findings
	s.diagnoseStores(&found)
	s.diagnoseGroups(&found)
	s.diagnoseBridges(&found)
	if advice := s.restoreAdvice(); advice != "" {
		found.Add("restore", gate.Fail, advice, RestoreFix)
	} else if s.core.Pause.Check() != nil {
		found.Add("pause", gate.Warn, "no new control, harness run or task run starts", "Run authority resume.")
	}
	found = append(found, s.tasks.DiagnoseRestored()...)
	if err := mount.CheckAllowlist(s.core.Settings.MountAllowlist); err != nil {
		found.Add("mount allowlist", gate.Fail, err, "Correct the file; until then every additional mount is refused.")
	}
	if err := s.tasks.FindHeld(); err != nil {
		found.Add("schedules", gate.Fail, err, gate.StoresFix)
	}
	ofWorkflows := slices.Concat(s.workflows.Diagnose(), s.charger.Diagnose(), s.late.Diagnose())
	healths := each(s.powers, gate.Power.Health)
	if err := s.unlockIfOffline(); err != nil {
		return nil, err
	}
	for i, power := range s.powers {
		found = slices.Concat(found, healths[i].Findings, power.Probe(ctx))
	}
	found = slices.Concat(found, ofWorkflows, s.workflows.Probe(ctx), s.late.Probe(ctx))
	return &pb.DiagnoseResponse{Findings: each(found, findingMessage)}, nil
}

func findingMessage(f gate.Finding) *pb.Finding {
	return &pb.Finding{Check: f.Check, Result: string(f.Result), Detail: f.Detail, Fix: f.Fix}
}

const logFix = "Stop the authority and run authority log verify. " +
	"If that fails, move the events-* and effects-* files " +
	"elsewhere, as evidence. Then start it again."

func (a *Authority) checkStores() error {
	_, err := a.core.Stores.IPC().Attached()
	return errors.Join(a.core.Stores.Verify(), a.core.Stores.VerifyMask(), err)
}

// leastFreeBytes is about what thinning one file of the event log can take.
const leastFreeBytes = 8 << 20

func (a *Authority) checkSpace() error {
	for _, dir := range []*heldfs.Dir{a.core.Stores.Authority, a.core.Stores.Tessie, a.core.Stores.IPC()} {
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

func (a *Authority) diagnoseStores(found *gate.Findings) {
	found.Judge("stores", a.core.Stores.Data.Path(), a.checkStores(), gate.StoresFix)
	if err := a.checkSpace(); err != nil {
		found.Add("disk", gate.Fail, err,
			"Free some space, and look for an agent that has filled its IPC directory or workspace. "+
				"Delete nothing from the stores.")
	}
	if err := a.core.Log.Sync(); err != nil {
		found.Add("event log", gate.Fail, err, logFix)
	}
}

func (a *Authority) diagnoseGroups(found *gate.Findings) {
	groups := a.core.Groups.All()
	if len(groups) == 0 {
		found.Add("groups", gate.Warn, "none is registered, so every request is refused",
			"Run authority setup, authority group add or authority import nanoclaw.")
		return
	}
	var faults error
	for _, g := range groups {
		faults = errors.Join(faults, checkDirectories(a.core.Stores.IPC(), g.Folder))
	}
	found.Judge("groups", fmt.Sprintf("%d registered", len(groups)), faults,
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

func (a *Authority) diagnoseBridges(found *gate.Findings) {
	bridges := a.bridges.attached()
	if !a.startedAt.IsZero() && len(bridges) == 0 {
		found.Add("bridge", gate.Fail, "none is attached, so no task file is answered",
			"Start ipc-bridge serve with the same AUTHORITY_RUN_DIR.")
	}
	for _, b := range bridges {
		switch ours := a.core.Stores.IPC().Path(); {
		case b.GetIpcDir() != ours:
			found.Add("bridge", gate.Fail, fmt.Sprintf("it watches %s, but the groups are in %s", b.GetIpcDir(), ours),
				"Start ipc-bridge serve with the same DATA_DIR and AUTHORITY_IPC_DIR.")
		case len(b.GetProblems()) > 0:
			found.Add("bridge", gate.Fail, "degraded: "+strings.Join(b.GetProblems(), "\n"),
				"Put right what it names; the bridge recovers by itself.")
		default:
			found.Add("bridge", gate.OK, "attached; confinement: "+b.GetConfinement(), "")
		}
	}
}
