package torture_test

import (
	"net/http"
	"slices"
	"sync"
	"testing"

	"github.com/host-authority/host-authority/internal/core/notice"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/dev/torture/disk"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

// inbox is the owner's channel during one trial. It watches the notices of one kind.
type inbox struct {
	*rig
	kind      string
	following sync.WaitGroup
	ids       []string
}

// newInbox connects a channel to the authority that is serving.
func (r *rig) newInbox(kind string) *inbox {
	i := &inbox{rig: r, kind: kind}
	r.effects.take(kind) // a trial that failed may have left some
	i.connect()
	return i
}

// connect takes notices until the authority ends. The one before it must have ended.
func (i *inbox) connect() {
	i.following.Wait()
	ctx := i.ctx()
	stream := expect.Must(i.Admin.FollowNotices(ctx, &pb.FollowNoticesRequest{}))
	expect.OK(i.t, expect.ErrorOf(stream.Header()))
	i.following.Go(func() {
		for next, err := stream.Recv(); err == nil; next, err = stream.Recv() {
			id := next.GetNotice().GetId()
			if next.GetNotice().GetKind() == i.kind {
				i.witness(i.kind)
				i.ids = append(i.ids, id)
			}
			report := &pb.ReportNoticeRequest{Id: id, Submitted: true, MessageId: "1"}
			_, _ = i.Admin.ReportNotice(ctx, report) // the disk may be failing
		}
	})
}

// close kills the authority, and returns how many notices came. Each must have
// been durably handed over by then.
func (i *inbox) close() int {
	i.t.Helper()
	i.disk.Kill()
	i.following.Wait()
	for n, image := range i.effects.take(i.kind) {
		if !i.stored(image, "SELECT 1 FROM notices WHERE id = ? AND state = 'uncertain'", i.ids[n]) {
			i.t.Fatal("a notice reached its channel before it was durably uncertain")
		}
	}
	totals.add("all sweeps", "notices checked for a durable hand-over", len(i.ids))
	return len(i.ids)
}

// noticesOf returns the stored notices of a kind. It finds none if the authority has ended.
func (r *rig) noticesOf(kind notice.Kind) []*pb.Notice {
	listed, _ := r.Admin.ListNotices(r.ctx(), &pb.ListNoticesRequest{})
	return slices.DeleteFunc(listed.GetNotices(), func(n *pb.Notice) bool { return n.GetKind() != string(kind) })
}

// Tessie drops the control's POST, so the owner must hear of it, and only once.
func TestNoticeOfAnUncertainControl(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.sim = enableTessie(t, r.Host, folder)
	r.serve()
	expect.OK(r.t, r.addGroup())
	r.sweep("notice", func(p plan) disk.Trace {
		r.serve()
		owner, authority := r.newInbox(string(notice.UncertainControl)), r.authority
		r.sim.Intercept(func(request simulator.Request) *simulator.Fault {
			if request.Method != http.MethodPost {
				return nil
			}
			authority.Set(p.fault)
			return &simulator.Fault{Drop: true}
		})
		id := ipc.NewID()
		_ = r.control(shareRequest(id, id))
		reaches := func(state func(string) bool) bool {
			stored := r.noticesOf(notice.UncertainControl)
			return len(stored) > 0 && state(stored[0].GetState())
		}
		struck := r.untilStruck(authority)
		expect.Eventually(r.t, "the notice is submitted", func() bool {
			return struck.Err() != nil || reaches(func(state string) bool { return state == "submitted" })
		})
		trace := authority.Trace()
		r.restartAfter(p, func() {
			owner.connect()
			_ = r.control(shareRequest(id, id))
			expect.Eventually(r.t, "the notice is handed over", func() bool {
				return reaches(func(state string) bool { return state != "waiting" })
			})
		})
		stored := len(r.noticesOf(notice.UncertainControl))
		if heard := owner.close(); stored != 1 || heard > 1 || heard == 0 && p.fault.Step == 0 {
			r.t.Fatalf("%d notices are stored, and %d reached the owner", stored, heard)
		}
		return trace
	}, "sync "+dataDir+"/authority/state.db-wal")
}
