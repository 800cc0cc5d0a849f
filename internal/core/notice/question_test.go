package notice_test

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/host-authority/host-authority/internal/core/approval"
	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/dev/coretest"
	"github.com/host-authority/host-authority/internal/dev/expect"
)

func TestAnAllowedRequestGoesAheadOfItsEndingWhichAStopStillStores(t *testing.T) {
	for _, stops := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			c := open(t)
			ctx, stop := context.WithCancel(t.Context())
			var running sync.WaitGroup
			defer running.Wait()
			defer stop()
			running.Go(func() { c.Notices.WatchQuestions(ctx) })
			question := &approval.Question{Group: coretest.AddGroup(t, c, "family", group.Trusted), Summary: "unlock Red"}
			running.Go(func() {
				_, _ = c.Desk.Ask(ctx, question, approval.Asker{Check: ctx.Err, OnWaiting: func() {}})
			})
			card := next(t, connect(t, c, "phone", true))
			_, err := c.Desk.Answer(card.Ref, approval.Once, "test")
			expect.OK(t, err)
			synctest.Wait()
			expect.Equal(t, all(t, c)[0].Ending, "")

			if stops {
				stop()
				running.Wait()
			} else {
				time.Sleep(time.Second)
			}
			expect.Says(t, all(t, c)[0].Ending, "allowed unlock Red for family, once")
		})
	}
}
