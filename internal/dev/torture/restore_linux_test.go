package torture_test

import (
	"os"
	"path"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/host-authority/host-authority/internal/core/state"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/torture/disk"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

func (r *rig) expectRestored(want bool) {
	r.t.Helper()
	status := expect.Must(r.Admin.Status(r.ctx(), &pb.StatusRequest{}))
	if noticed := status.GetRestoreAdvice() != ""; noticed != want || noticed && !status.GetPaused() {
		r.t.Fatalf("want a restore to be noticed: %t, and the status is %v", want, status)
	}
}

func TestNoFaultHidesARestoreOrLooksLikeOne(t *testing.T) {
	t.Parallel()
	for subject, restored := range map[string]bool{"renewing the mark": false, "noticing a restore": true} {
		t.Run(subject, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			r.serve()
			expect.OK(r.t, r.addGroup())
			if r.disk.Kill(); restored {
				marks := filepath.Join(r.DataDir, state.AuthorityDir, state.MarkPrefix+"*")
				expect.OK(r.t, os.Remove(expect.Must(filepath.Glob(marks))[0]))
			}
			r.sweep(subject, func(p plan) disk.Trace {
				r.start(&p.fault)
				_ = r.authority.Signal(syscall.SIGTERM) // the fault may have ended it
				r.authority.Wait()
				trace := r.authority.Trace()
				r.restartAfter(p, func() { r.expectRestored(restored) })
				return trace
			}, "remove "+path.Join(dataDir, state.AuthorityDir, state.MarkPrefix+"*"))
		})
	}
}
