package notice_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/host-authority/host-authority/internal/core"
	"github.com/host-authority/host-authority/internal/core/approval"
	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/core/notice"
	"github.com/host-authority/host-authority/internal/core/state"
	"github.com/host-authority/host-authority/internal/dev/coretest"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

func open(t *testing.T) *core.Core {
	c, _ := coretest.Open(t, coretest.Settings(t))
	return c
}

func connect(t *testing.T, c *core.Core, name string, takesAnswers bool) *notice.Channel {
	channel := c.Notices.Connect(name, takesAnswers)
	t.Cleanup(channel.Close)
	return channel
}

func next(t *testing.T, channel *notice.Channel) notice.Notice {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	n, err := channel.Next(ctx)
	expect.OK(t, err)
	return n
}

func expectNothing(t *testing.T, channel *notice.Channel) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Millisecond)
	defer cancel()
	if n, err := channel.Next(ctx); err == nil {
		t.Fatalf("the channel was handed %+v", n)
	}
}

func all(t *testing.T, c *core.Core) []notice.Notice {
	t.Helper()
	notices, err := c.Notices.All()
	expect.OK(t, err)
	return notices
}

func age(t *testing.T, c *core.Core, by time.Duration) {
	expect.OK(t, c.DB.Write(func(tx *state.Tx) error {
		_, err := tx.Exec("UPDATE notices SET created_at = created_at - ?", by.Nanoseconds())
		return err
	}))
}

func failed(folder string, ref any) notice.Message {
	return notice.Message{Kind: notice.FailedTask, Folder: folder, Ref: fmt.Sprint(folder, ref), Text: "it failed"}
}

var submitted = notice.Outcome{State: notice.Submitted, MessageID: "41"}

func TestAPostedNoticeOutlastsARestartAndIsHandedOverOnce(t *testing.T) {
	config := coretest.Settings(t)
	c, shut := coretest.Open(t, config)
	c.Notices.Post(failed("a", 1))
	c.Notices.Post(failed("a", 1))
	expect.Equal(t, len(all(t, c)), 1)
	expect.Equal(t, all(t, c)[0].State, notice.Waiting)
	shut()

	c, shut = coretest.Open(t, config)
	handed := next(t, c.Notices.Connect("first", false))
	shut()

	c, _ = coretest.Open(t, config)
	expectNothing(t, connect(t, c, "second", false))
	expect.Equal(t, all(t, c)[0].State, notice.Uncertain)
	expect.OK(t, c.Notices.Report(handed.ID, submitted), c.Notices.Report(handed.ID, notice.Outcome{State: notice.Uncertain}))
	expect.Equal(t, all(t, c)[0].Outcome, submitted)
	expect.Equal(t, all(t, c)[0].Channel, "first")
	expect.Refused(t, c.Notices.Report(handed.ID+1, submitted), refusal.InvalidRequest)
}

func TestOneChannelTakesOneNoticeAtATime(t *testing.T) {
	c := open(t)
	command, phone := connect(t, c, "command", false), c.Notices.Connect("phone", true)
	c.Notices.Post(failed("a", 1))
	c.Notices.Post(failed("a", 2))
	expectNothing(t, command)
	expect.Equal(t, next(t, phone).Ref, "a1")
	expectNothing(t, phone)
	expect.OK(t, phone.GiveBack())
	expect.Equal(t, next(t, phone).Ref, "a1")
	phone.Close()
	expect.Equal(t, next(t, command).Ref, "a2")
}

func TestOneGroupCannotFloodOrPushOutAnother(t *testing.T) {
	c := open(t)
	channel := connect(t, c, "command", false)
	c.Notices.Post(failed("quiet", 0))
	expect.OK(t, c.Notices.Report(next(t, channel).ID, submitted))
	for hour := range 6 {
		for i := range notice.MaxPerHour + 3 {
			c.Notices.Post(failed("noisy", hour*100+i))
		}
		for i := range notice.MaxPerHour {
			n := next(t, channel)
			expect.Equal(t, strings.Contains(n.Text, "left out"), i == notice.MaxPerHour-1)
			expect.OK(t, c.Notices.Report(n.ID, submitted))
		}
		expectNothing(t, channel)
		age(t, c, time.Hour)
	}
	expect.Equal(t, len(all(t, c)), 1+notice.MaxKept)
	expect.Equal(t, all(t, c)[0].Folder, "quiet")

	age(t, c, notice.KeepFor)
	c.Notices.Post(notice.Message{Kind: notice.LapsedRule, Text: "\x1b[2J" + strings.Repeat("é", notice.MaxTextBytes)})
	expect.Equal(t, len(all(t, c)), 1)
	text := all(t, c)[0].Text
	expect.Equal(t, len(text) <= notice.MaxTextBytes && strings.HasPrefix(text, `\x1b[2Jé`), true)
}

func TestANoticeWaitsForADayAtMost(t *testing.T) {
	c := open(t)
	c.Notices.Post(failed("a", 1))
	age(t, c, notice.MaxWait+time.Second)
	expectNothing(t, connect(t, c, "command", false))
	expect.Equal(t, all(t, c)[0].State, notice.NotSent)
}

func TestSendTellsWhatBecameOfTheNotice(t *testing.T) {
	for name, test := range map[string]struct {
		channel func(*core.Core, *notice.Channel, notice.Notice) error
		want    notice.Outcome
		kept    int
	}{
		"submitted": {func(c *core.Core, _ *notice.Channel, n notice.Notice) error {
			return c.Notices.Report(n.ID, submitted)
		}, submitted, 1},
		"never reported": {func(*core.Core, *notice.Channel, notice.Notice) error {
			return nil
		}, notice.Outcome{State: notice.Uncertain}, 1},
		"given back": {func(_ *core.Core, channel *notice.Channel, _ notice.Notice) error {
			return channel.GiveBack()
		}, notice.Outcome{State: notice.NotSent}, 0},
	} {
		t.Run(name, func(t *testing.T) {
			c := open(t)
			channel := c.Notices.Connect("phone", true)
			var got notice.Outcome
			var err error
			var sending sync.WaitGroup
			sending.Go(func() { got, err = c.Notices.Send(t.Context(), notice.Message{Kind: "charging", Text: "hi"}) })
			expect.OK(t, test.channel(c, channel, next(t, channel)))
			channel.Close()
			sending.Wait()
			expect.Equal(t, got, test.want)
			expect.Equal(t, err != nil, test.want.State == notice.NotSent)
			expect.Equal(t, len(all(t, c)), test.kept)
			expectNothing(t, connect(t, c, "later", false))
		})
	}
}

func TestSendReservesNothingThatItCannotHandOver(t *testing.T) {
	c := open(t)
	expect.Equal(t, c.Notices.Connected(), false)
	_, err := c.Notices.Send(t.Context(), failed("a", 1))
	expect.Equal(t, errors.Is(err, notice.ErrNoChannel), true)

	channel := connect(t, c, "slow", false)
	expect.Equal(t, c.Notices.Connected() && c.Desk.Attended(), true)
	_, err = c.Notices.Send(t.Context(), notice.Message{Text: strings.Repeat("x", notice.MaxTextBytes+1)})
	expect.Refused(t, err, refusal.TooLarge)
	ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
	defer cancel()
	_, err = c.Notices.Send(ctx, failed("a", 1))
	expect.Equal(t, errors.Is(err, context.DeadlineExceeded), true)
	expectNothing(t, channel)
	expect.Equal(t, len(all(t, c)), 0)
}

func TestAQuestionIsOfferedOnlyIfItFitsWhole(t *testing.T) {
	c := open(t)
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	running.Go(func() { c.Notices.WatchQuestions(ctx) })
	family, channel := coretest.AddGroup(t, c, "family", group.Trusted), connect(t, c, "phone", true)
	for _, size := range []int{3000, notice.MaxTextBytes} {
		value := strings.Repeat("x", size)
		question := &approval.Question{Group: family, Summary: "share Red", Lines: []approval.Line{{Label: "value", Value: value}}}
		running.Go(func() {
			_, _ = c.Desk.Ask(ctx, question, approval.Asker{Check: ctx.Err, OnWaiting: func() {}})
		})
		n := next(t, channel)
		expect.Equal(t, n.Approvable, size == 3000)
		expect.Equal(t, strings.Contains(n.Text, value), n.Approvable)
		expect.OK(t, c.Notices.Report(n.ID, submitted))
		for message, want := range map[string]bool{"41": true, "42": false} {
			_, found, err := c.Notices.Asked(n.Ref, "phone", message)
			expect.OK(t, err)
			expect.Equal(t, found, want)
		}
	}
}

func TestNoNoticeIsLostOrHandedOverTwice(t *testing.T) {
	config, random := coretest.Settings(t), rand.New(rand.NewPCG(1, 2))
	c, shut := coretest.Open(t, config)
	var waiting []string // oldest first
	states := map[string]notice.State{}
	for step := range 120 {
		if len(waiting) == 0 || random.IntN(2) == 0 {
			m := failed(fmt.Sprint("g", step), "")
			c.Notices.Post(m)
			waiting, states[m.Ref] = append(waiting, m.Ref), notice.Waiting
			continue
		}
		channel := c.Notices.Connect("test", random.IntN(2) == 0)
		n := next(t, channel)
		expect.Equal(t, n.Ref, waiting[0])
		states[n.Ref] = notice.Uncertain
		switch random.IntN(5) {
		case 0:
			expect.OK(t, channel.GiveBack())
			states[n.Ref] = notice.Waiting
		case 1:
			shut()
			c, shut = coretest.Open(t, config)
		case 2, 3:
			expect.OK(t, c.Notices.Report(n.ID, submitted), channel.GiveBack())
			states[n.Ref] = notice.Submitted
		}
		channel.Close()
		if states[n.Ref] != notice.Waiting {
			waiting = waiting[1:]
		}
	}
	stored := map[string]notice.State{}
	for _, n := range all(t, c) {
		stored[n.Ref] = n.State
	}
	expect.Equal(t, stored, states)
}
