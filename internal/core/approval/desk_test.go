package approval_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/host-authority/host-authority/internal/core/approval"
	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/dev/coretest"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// desk is a real desk on a fake clock.
type desk struct {
	*approval.Desk
	t     *testing.T
	group *group.Group
	rules *approval.Rules
}

func withDesk(t *testing.T, test func(t *testing.T, d *desk)) {
	c, _ := coretest.Open(t, coretest.Settings(t))
	g := coretest.AddGroup(t, c, "family", group.Trusted)
	synctest.Test(t, func(t *testing.T) {
		test(t, &desk{Desk: approval.NewDesk(c.Log, c.Rules, 5*time.Minute), t: t, group: g, rules: c.Rules})
	})
}

type asking struct {
	*approval.Question
	verdict chan error
	leave   func()
}

// ask returns once the request waits or is decided. One with a key gives up after 30 s.
func (d *desk) ask(id, key string) *asking {
	ctx, leave := context.WithCancel(d.t.Context())
	a := &asking{verdict: make(chan error, 1), leave: leave, Question: &approval.Question{
		Group: d.group, RequestID: id, Key: key, Always: approval.Rule{Verdict: approval.Allow, Group: d.group.ID, Control: "unlock"},
	}}
	asker := approval.Asker{Check: func() error { return nil }, OnWaiting: func() {}}
	if key != "" {
		asker.GiveUp = time.After(30 * time.Second)
	}
	go func() {
		_, err := d.Ask(ctx, a.Question, asker)
		a.verdict <- err
	}()
	synctest.Wait()
	return a
}

func (d *desk) answer(a *asking, answer approval.State) approval.Status {
	d.t.Helper()
	status, err := d.Answer(a.ID, answer, "test")
	expect.OK(d.t, err)
	return status
}

func TestWatcherHearsOfEachQuestionAndItsEnd(t *testing.T) {
	withDesk(t, func(t *testing.T, d *desk) {
		early := d.ask("early", "")
		var heard []string
		ctx, stop := context.WithCancel(t.Context())
		var watching sync.WaitGroup
		watching.Go(func() {
			_ = d.Watch(ctx, func(s approval.Status) error {
				heard = append(heard, fmt.Sprint(s.RequestID, " ", s.State))
				return nil
			})
		})
		late := d.ask("late", "")
		time.Sleep(5*time.Minute - time.Second)
		d.answer(early, approval.Denied)
		expect.Refused(t, <-late.verdict, refusal.ApprovalExpired)
		synctest.Wait()
		stop()
		watching.Wait()
		expect.Equal(t, heard, []string{"early pending", "late pending", "early denied", "late expired"})
	})
}

func TestOneOfManyAnswersCounts(t *testing.T) {
	withDesk(t, func(t *testing.T, d *desk) {
		a := d.ask("a", "")
		for _, none := range []approval.State{"", approval.Pending, approval.Expired} {
			_, err := d.Answer(a.ID, none, "test")
			expect.Refused(t, err, refusal.InvalidRequest)
		}
		var counted atomic.Int32
		var answering sync.WaitGroup
		for range 8 {
			answering.Go(func() {
				if _, err := d.Answer(a.ID, approval.Once, "test"); err == nil {
					counted.Add(1)
				}
			})
		}
		answering.Wait()
		expect.Equal(t, counted.Load(), 1)
		expect.OK(t, <-a.verdict)
	})
}

func TestAnswerPastTheDeadlineIsRefusedThoughNoTimerFired(t *testing.T) {
	withDesk(t, func(t *testing.T, d *desk) {
		a := d.ask("a", "")
		a.ExpiresAt = time.Now() // as after the machine slept
		_, err := d.Answer(a.ID, approval.Once, "test")
		expect.Refused(t, err, refusal.InvalidRequest)
		expect.Refused(t, <-a.verdict, refusal.ApprovalExpired)
	})
}

func TestDeskHoldsItsBoundAndItsCheck(t *testing.T) {
	withDesk(t, func(t *testing.T, d *desk) {
		demoted := approval.Asker{Check: func() error { return refusal.Denied.Errorf("demoted") }}
		_, err := d.Ask(t.Context(), &approval.Question{Group: d.group}, demoted)
		expect.Refused(t, err, refusal.Denied)
		for range approval.MaxPending {
			d.ask("more", "")
		}
		expect.Refused(t, <-d.ask("too-many", "").verdict, refusal.Busy)
		expect.Equal(t, len(d.Pending()), approval.MaxPending)
	})
}

func TestAskingAndWithdrawingCannotFloodTheOwner(t *testing.T) {
	withDesk(t, func(t *testing.T, d *desk) {
		for range 2 * approval.MaxUnapproved { // those that get a yes do not count
			d.answer(d.ask("wanted", ""), approval.Once)
		}
		for range approval.MaxUnapproved {
			a := d.ask("flood", "")
			a.leave()
			expect.Equal(t, errors.Is(<-a.verdict, context.Canceled), true)
		}
		expect.Refused(t, <-d.ask("flood", "").verdict, refusal.Busy)
		time.Sleep(time.Hour)
		d.ask("later", "")
		expect.Equal(t, len(d.Pending()), 1)
	})
}

func TestEqualRequestsShareAQuestionAndOneYesLetsOneThrough(t *testing.T) {
	withDesk(t, func(t *testing.T, d *desk) {
		leaver, first, second := d.ask("0", "k"), d.ask("1", "k"), d.ask("2", "k")
		leaver.leave()
		synctest.Wait()
		expect.Equal(t, len(d.Pending()), 1)
		d.answer(leaver, approval.Once)
		expect.OK(t, <-first.verdict)
		expect.Refused(t, <-second.verdict, refusal.ApprovalDenied)

		first, second = d.ask("3", "k"), d.ask("4", "k")
		d.answer(first, approval.Always)
		rules, err := d.rules.All()
		expect.OK(t, <-first.verdict, <-second.verdict, err)
		expect.Equal(t, len(rules), 1)
	})
}

func TestALateYesIsUsedOnceByAnEqualRequestWithinTwoMinutes(t *testing.T) {
	for name, test := range map[string]struct {
		meanwhile func(*desk)
		passes    bool
	}{
		"in time":         {func(*desk) { time.Sleep(approval.LateYesLife - time.Second) }, true},
		"another asked":   {func(d *desk) { expect.Refused(d.t, <-d.ask("b", "other").verdict, refusal.ApprovalPending) }, true},
		"too late":        {func(*desk) { time.Sleep(approval.LateYesLife) }, false},
		"used":            {func(d *desk) { expect.OK(d.t, <-d.ask("b", "k").verdict) }, false},
		"voided":          {func(d *desk) { d.VoidLateYeses() }, false},
		"group withdrawn": {func(d *desk) { d.Withdraw(d.group.ID, nil) }, false},
		"another group's": {func(d *desk) { d.group = &group.Group{ID: d.group.ID + 1} }, false},
	} {
		t.Run(name, func(t *testing.T) {
			withDesk(t, func(t *testing.T, d *desk) {
				a := d.ask("a", "k")
				expect.Refused(t, <-a.verdict, refusal.ApprovalPending)
				expect.Equal(t, d.answer(a, approval.Once).Late, true)
				test.meanwhile(d)
				expect.Equal(t, <-d.ask("c", "k").verdict == nil, test.passes)
			})
		})
	}
}

// The database's choice of a rule agrees with the documented order, written plainly.
func TestADenyWinsAndOtherwiseTheNewestRuleInForce(t *testing.T) {
	c, _ := coretest.Open(t, coretest.Settings(t))
	groups := []group.ID{coretest.AddGroup(t, c, "a", group.Trusted).ID, coretest.AddGroup(t, c, "b", group.Trusted).ID}
	round := 0
	expect.Property(t, func(t *rapid.T) {
		round++
		control := fmt.Sprint("control", round)
		rules, err := c.Rules.Add("", rapid.SliceOfN(rapid.Custom(func(t *rapid.T) approval.Rule {
			rule := approval.Rule{
				Verdict:   rapid.SampledFrom([]approval.Verdict{approval.Allow, approval.Ask, approval.Deny}).Draw(t, "verdict"),
				Group:     rapid.SampledFrom(append(groups, 0)).Draw(t, "group"),
				Control:   rapid.SampledFrom([]string{control, control, control, "other"}).Draw(t, "control"),
				VIN:       rapid.SampledFrom([]string{"", "X", "Y"}).Draw(t, "vin"),
				ExpiresAt: rapid.SampledFrom([]time.Time{{}, time.Now().Add(time.Hour), time.Now()}).Draw(t, "expiry"),
			}
			if rule.Verdict == approval.Allow {
				rule.Group = cmp.Or(rule.Group, groups[0])
			}
			return rule
		}), 4, 16).Draw(t, "rules")...)
		var want approval.Rule
		for _, r := range rules {
			matches := r.Control == control && r.Group != groups[1] && r.VIN != "Y" && (r.ExpiresAt.IsZero() || r.ExpiresAt.After(time.Now()))
			if matches && (r.Verdict == approval.Deny || want.Verdict != approval.Deny) {
				want = r
			}
		}
		got, findErr := c.Rules.ForControl(groups[0], control, "X")
		if err != nil || findErr != nil || got.ID != want.ID {
			t.Fatalf("got %v, want %v: %v", got, want, errors.Join(err, findErr))
		}
	})
}

func TestARateAndAnExpiryRunOut(t *testing.T) {
	withDesk(t, func(t *testing.T, d *desk) {
		rules, err := d.rules.Add("", approval.Rule{
			Verdict: approval.Allow, Group: d.group.ID, Control: "unlock", PerHour: 2, ExpiresAt: time.Now().Add(2 * time.Hour),
		})
		expect.OK(t, err)
		var allowed []bool
		var expired []approval.Rule
		for range 5 {
			expect.Equal(t, len(expired), 0)
			use, err := d.rules.Use(rules[0])
			allowed = append(allowed, use)
			time.Sleep(25 * time.Minute)
			var removeErr error
			expired, removeErr = d.rules.RemoveExpired()
			expect.OK(t, err, removeErr)
		}
		expect.Equal(t, allowed, []bool{true, true, false, true, true})
		expect.Equal(t, len(expired), 1)
	})
}
