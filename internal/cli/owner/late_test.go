package owner

import (
	"testing"
	"testing/synctest"

	"github.com/host-authority/host-authority/internal/dev/expect"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

func TestDialogOffersNoAlwaysForAProposal(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.news <- &pb.Approval{Id: "proposal", State: "pending", Text: "To          guest@example.org", Lasting: true}
		synctest.Wait()
		r.pressesAfter(quietTime, "a")
		r.pressesAfter(quietTime, "o")
		expect.Says(t, r.sees(), "guest@example.org", "Allow [o]nce, or [d]eny?")
		expect.Equal(t, r.answers, []string{"proposal ANSWER_ONCE"})
	})
}
