package torture_test

import (
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/dev/testbed"
	"github.com/host-authority/host-authority/internal/dev/workflowtest"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/refusal"
	"github.com/host-authority/host-authority/internal/wire/rpc"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

// during runs an owner's command while the provider holds its next request whose path ends so.
func (r *rig) during(provider *simulator.Provider, pathEnd, command string) {
	var began, ran atomic.Bool
	provider.Intercept(func(request simulator.Request) *simulator.Fault {
		if strings.HasSuffix(request.Path, pathEnd) && !began.Swap(true) {
			ran.Store(r.Try(strings.Fields(command)...).Code == 0)
		}
		return nil
	})
	r.t.Cleanup(func() { expect.Eventually(r.t, "authority "+command+" succeeds during the wait", ran.Load) })
}

// The read of the car's state is the last wait before the POST.
func TestARevocationAtTheLastWaitStopsARaise(t *testing.T) {
	t.Parallel()
	for _, command := range []string{
		"group set owner --tier trusted", "group remove owner", "policy grant owner control", "secret remove tessie",
		"pause", "rules add deny --control " + setLimit,
	} {
		t.Run(command, func(t *testing.T) {
			e := newEveningRig(t)
			e.WithDirectTessie()
			e.InstallPolicy(strings.Replace(workflowtest.Policy, workflowtest.Zone, e.home.String(), 1))
			e.serve()
			e.during(e.sim.Provider, "/state", command)
			_, _ = e.poll(e.ctx())
			expect.Equal(t, e.sim.Posts(), 0)
			expect.Says(t, e.Run("journal", "list"), "not_sent")
		})
	}
}

func TestUnpairingVoidsALateYes(t *testing.T) {
	t.Parallel()
	for _, command := range []string{"telegram unpair", "telegram pair --user 7"} {
		t.Run(command, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			r.sim = enableTessie(t, r.Host, folder)
			r.serve()
			expect.OK(t, r.addGroup(), r.addRule("ask", "", 0, "share"))
			bot := r.PairPhone()
			ask := func() refusal.Code { return rpc.RefusalCode(r.control(impatient(shareRequest(ipc.NewID(), "here")))) }
			expect.Equal(t, ask(), refusal.ApprovalPending)
			bot.Press(testbed.PhoneUser, r.cardWith(bot, "Once"), "Once")
			expect.Eventually(t, "the yes counts", func() bool { return slices.Contains(bot.Toasts(), "Allowed once.") })
			r.Run(strings.Fields(command)...)
			expect.Equal(t, ask(), refusal.ApprovalPending)
		})
	}
}

func (r *rig) cardWith(bot *simulator.Telegram, button string) simulator.Message {
	return expect.Must(bot.Await(r.ctx(), func(m simulator.Message) bool { return m.Buttons[button] != "" }))
}

// A yes to a proposal waits while the calendar is read again.
func TestAPressDoesNotOutlastItsPairing(t *testing.T) {
	t.Parallel()
	for _, command := range []string{"telegram unpair", "telegram pair --user 7", "secret remove telegram"} {
		t.Run(command, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			r.WithTessie()
			google, _, _ := r.WithLateMeeting()
			r.serve()
			bot := r.PairPhone()
			expect.OK(r.t, r.proposeEmail())
			r.during(google.Calendar, simulator.MeetingID, command)
			bot.Press(testbed.PhoneUser, r.cardWith(bot, "Approve"), "Approve")
			expect.Eventually(t, "the press is answered", func() bool { return len(bot.Toasts()) > 0 })
			records := expect.Must(r.Admin.ListLateRecords(r.ctx(), &pb.ListLateRecordsRequest{}))
			expect.Equal(t, records.GetProposals()[0].GetState(), "pending")
		})
	}
}
