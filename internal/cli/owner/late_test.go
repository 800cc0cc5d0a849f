package owner

import (
	"testing"
	"testing/synctest"

	"github.com/host-authority/host-authority/internal/dev/expect"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

func TestDialogOffersNoAlwaysForAProposal(t *testing.T) {
	withDialog(t, func(t *testing.T, s *seat) {
		s.news <- &pb.Approval{Id: "proposal", State: "pending", Text: "To          dana@example.org", Lasting: true}
		synctest.Wait()
		s.pressesAfter(quietTime, "a")
		s.pressesAfter(quietTime, "o")
		expect.Says(t, s.sees(), "dana@example.org", "Allow [o]nce, or [d]eny?")
		expect.Equal(t, s.answers, []string{"proposal ANSWER_ONCE"})
	})
}
