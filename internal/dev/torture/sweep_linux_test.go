package torture_test

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"syscall"
	"testing"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/torture/disk"
)

// ending is what happens to the machine once a fault has had its chance.
type ending string

const (
	cutPower ending = "power cut"
	// cutPowerKeepingNames is disk.LoseContents.
	cutPowerKeepingNames ending = "power cut that keeps names"
	// killThenCut asks again, kills, restarts, asks again, and only then cuts the
	// power. It finds an answer that rests on what an earlier try left unsynced.
	killThenCut ending = "kill and later power cut"
)

// plan is one trial. Its fault never strikes if its step is 0.
type plan struct {
	fault  disk.Fault
	ending ending
}

// series is each way to go wrong. A sweep tries each at every step.
var series = []plan{
	{disk.Fault{Halt: true}, cutPower},
	{disk.Fault{Halt: true}, cutPowerKeepingNames},
	{disk.Fault{Halt: true}, killThenCut},
	{disk.Fault{Errno: syscall.EIO}, cutPower},
	{disk.Fault{Errno: syscall.EIO}, killThenCut},
	{disk.Fault{Errno: syscall.EIO, Lasting: true}, killThenCut},
	{disk.Fault{Errno: syscall.ENOSPC}, cutPower},
	{disk.Fault{Errno: syscall.ENOSPC, Lasting: true}, killThenCut},
	{disk.Fault{Short: true}, cutPower},
	{disk.Fault{Short: true, Errno: syscall.ENOSPC}, killThenCut},
	{disk.Fault{Short: true, Errno: syscall.ENOSPC, Lasting: true}, killThenCut},
}

// sampleSize is how many faults a sweep tries without -long.
const sampleSize = 2

// sweep runs trial from the disk's present state: once with no fault, to learn
// the steps, and then with each fault at each step. Without -long it tries a
// sample, and a power cut, a kill, an error, a lasting error and a full disk at
// each operation that matches a delicate pattern.
func (r *rig) sweep(subject string, trial func(plan) disk.Trace, delicate ...string) {
	t, saved := r.t, r.save()
	r.disk.Report()
	try := func(p plan) (trace disk.Trace) {
		t.Run(fmt.Sprintf("%s, then a %s", cmp.Or(p.fault.String(), "no fault"), p.ending), func(t *testing.T) {
			r.t = t
			expect.OK(r.t, r.disk.Load(saved))
			defer func() {
				r.disk.Kill()
				if report := r.disk.Report(); t.Failed() {
					t.Log(report)
				}
			}()
			trace = trial(p)
			r.verifyLog()
		})
		if trace.Struck != nil {
			totals.add(subject, "trials with "+faultClass(p), 1)
			totals.add("all sweeps", "trials with "+faultClass(p), 1)
		}
		return trace
	}

	ops := try(plan{ending: cutPower}).Ops
	if len(ops) == 0 {
		t.Fatal("the trial without a fault failed, was not run, or touched no file")
	}
	totals.add(subject, "file operations", len(ops))
	var plans []plan
	for _, p := range series {
		for i, op := range ops {
			if !p.fault.Counts(op) {
				continue
			}
			if p.fault.Step++; !p.fault.Halt || !isAmongReads(ops, i) {
				plans = append(plans, p)
			}
		}
	}
	if !*long {
		random(t).Shuffle(len(plans), func(i, j int) { plans[i], plans[j] = plans[j], plans[i] })
		plans = plans[:min(sampleSize, len(plans))]
		for _, name := range delicate {
			before := len(plans)
			for i, op := range ops {
				if matches, _ := path.Match(name, op.String()); matches {
					plans = append(plans,
						plan{disk.Fault{Step: i + 1, Halt: true}, cutPower},
						plan{disk.Fault{Step: i + 1, Halt: true}, killThenCut},
						plan{disk.Fault{Step: i + 1, Errno: syscall.EIO}, cutPower},
						plan{disk.Fault{Step: i + 1, Errno: syscall.EIO, Lasting: true}, killThenCut})
					plans = append(plans, fullDiskAtLast(ops[:i+1])...)
				}
			}
			if len(plans) == before {
				t.Errorf("%q is not among %v", name, ops)
			}
		}
	}
	for _, p := range plans {
		try(p)
	}
}

// isAmongReads reports whether ops[i] and both its neighbours change no file. To halt
// there leaves the same disk as at either end of that run of reads, and both ends are tried.
func isAmongReads(ops []disk.Op, i int) bool {
	changes := func(op disk.Op) bool {
		return !slices.Contains([]string{"open", "stat", "statx", "read", "list", "close"}, op.Name)
	}
	return i > 0 && i < len(ops)-1 && !slices.ContainsFunc(ops[i-1:i+2], changes)
}

// restartAfter ends a trial as p says, and calls again after each new start.
func (r *rig) restartAfter(p plan, again func()) {
	r.t.Helper()
	if p.ending == killThenCut {
		r.disk.Kill()
		r.serve()
		again()
	}
	expect.OK(r.t, r.disk.CutPower(p.ending.loss()))
	r.serve()
	again()
}

func faultClass(p plan) string {
	switch {
	case p.fault.Halt && p.ending == killThenCut:
		return "a kill"
	case p.fault.Halt:
		return "a power cut"
	case p.fault.Short:
		return "a short write"
	case p.fault.Errno == syscall.EIO:
		return "EIO"
	}
	return "ENOSPC"
}

func (e ending) loss() disk.Loss {
	if e == cutPowerKeepingNames {
		return disk.LoseContents
	}
	return disk.LoseAll
}

// fullDiskAtLast is the plan that fills the disk at the last of ops, if that needs room.
func fullDiskAtLast(ops []disk.Op) []plan {
	full := disk.Fault{Errno: syscall.ENOSPC, Lasting: true}
	if !full.Counts(ops[len(ops)-1]) {
		return nil
	}
	for _, op := range ops {
		if full.Counts(op) {
			full.Step++
		}
	}
	return []plan{{full, killThenCut}}
}
