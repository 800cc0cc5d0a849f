package notice_test

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/host-authority/host-authority/internal/core/approval"
	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/dev/coretest"
	"github.com/host-authority/host-authority/internal/dev/expect"
)

func TestAPlaceInAQuestionIsShownAndNeverStored(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const place = "12 Private Road"
		c := open(t)
		ctx, stop := context.WithCancel(t.Context())
		var running sync.WaitGroup
		defer running.Wait()
		defer stop()
		running.Go(func() { c.Notices.WatchQuestions(ctx) })
		question := &approval.Question{
			Group: coretest.AddGroup(t, c, "family", group.Trusted), Summary: "share Red",
			Lines: []approval.Line{{Label: "value", Value: place}},
		}
		running.Go(func() { _, _ = c.Desk.Ask(ctx, question, approval.Asker{Check: ctx.Err, OnWaiting: func() {}}) })
		card := next(t, connect(t, c, "phone", true))
		expect.Says(t, card.Text, place)
		_, err := c.Desk.Answer(card.Ref, approval.Denied, "test")
		expect.OK(t, err, c.Notices.Report(card.ID, submitted))

		for _, want := range []string{card.Text, "family asks: share Red"} {
			time.Sleep(40 * time.Second)
			ended, err := c.Notices.ToEdit("phone")
			expect.OK(t, err)
			expect.Equal(t, ended[0].Text, want)
		}
		files, _ := filepath.Glob(c.Stores.Authority.Join("state.db*"))
		var stored []byte
		for _, file := range files {
			saved, err := os.ReadFile(file)
			expect.OK(t, err)
			stored = append(stored, saved...)
		}
		expect.Equal(t, bytes.Contains(stored, []byte("family asks: share Red")), true)
		expect.Equal(t, bytes.Contains(stored, []byte(place)), false)
	})
}
