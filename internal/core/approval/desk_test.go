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

type asking struct {
	*approval.Question
	verdict chan error
	leave   func()
}

func TestWatcherHearsOfEachQuestionAndItsEnd(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		early := r.ask("early", "")
		var heard []string
		ctx, stop := context.WithCancel(t.Context())
		var watching sync.WaitGroup
		watching.Go(func() {
			_ = r.Watch(ctx, func(s approval.Status) error {
				heard = append(heard, fmt.Sprint(s.RequestID, " ", s.State))
				return nil
			})
		})
		late := r.ask("late", "")
		time.Sleep(5*time.Minute - time.Second)
		r.answer(early, approval.Denied)
		expect.Refused(t, <-late.verdict, refusal.ApprovalExpired)
		synctest.Wait()
		stop()
		watching.Wait()
		expect.Equal(t, heard, []string{"early pending", "late pending", "early denied", "late expired"})
	})
}

func TestOneOfManyAnswersCounts(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		a := r.ask("a", "")
		for _, none := range []approval.State{"", approval.Pending, approval.Expired} {
			_, err := r.Answer(a.ID, none, "test")
			expect.Refused(t, err, refusal.InvalidRequest)
		}
		var counted atomic.Int32
		var answering sync.WaitGroup
		for range 8 {
			answering.Go(func() {
				if _, err := r.Answer(a.ID, approval.Once, "test"); err == nil {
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
	withRig(t, func(t *testing.T, r *rig) {
		a := r.ask("a", "")
		a.ExpiresAt = time.Now() // as after the machine slept
		_, err := r.Answer(a.ID, approval.Once, "test")
		expect.Refused(t, err, refusal.InvalidRequest)
		expect.Refused(t, <-a.verdict, refusal.ApprovalExpired)
	})
}

func TestDeskHoldsItsBoundAndItsCheck(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		demoted := approval.Asker{Check: func() error { return refusal.Denied.Errorf("demoted") }}
		_, err := r.Ask(t.Context(), &approval.Question{Group: r.group}, demoted)
		expect.Refused(t, err, refusal.Denied)
		for range approval.MaxPending {
			r.ask("more", "")
		}
		expect.Refused(t, <-r.ask("too-many", "").verdict, refusal.Busy)
		expect.Equal(t, len(r.Pending()), approval.MaxPending)
	})
}

func TestAskingAndWithdrawingCannotFloodTheOwner(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		for range 2 * approval.MaxUnapproved { // those that get a yes do not count
			r.answer(r.ask("wanted", ""), approval.Once)
		}
		for range approval.MaxUnapproved {
			a := r.ask("flood", "")
			a.leave()
			expect.Equal(t, errors.Is(<-a.verdict, context.Canceled), true)
		}
		expect.Refused(t, <-r.ask("flood", "").verdict, refusal.Denied)
		time.Sleep(time.Hour)
		r.ask("later", "")
		expect.Equal(t, len(r.Pending()), 1)
	})
}

func TestEqualRequestsShareAQuestionAndOneYesLetsOneThrough(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		leaver, first, second := r.ask("0", "k"), r.ask("1", "k"), r.ask("2", "k")
		leaver.leave()
		synctest.Wait()
		expect.Equal(t, len(r.Pending()), 1)
		r.answer(leaver, approval.Once)
		expect.OK(t, <-first.verdict)
		expect.Refused(t, <-second.verdict, refusal.ApprovalDenied)

		first, second = r.ask("3", "k"), r.ask("4", "k")
		r.answer(first, approval.Always)
		rules, err := r.rules.All()
		expect.OK(t, <-first.verdict, <-second.verdict, err)
		expect.Equal(t, len(rules), 1)
	})
}

func TestALateYesIsUsedOnceByAnEqualRequestWithinTwoMinutes(t *testing.T) {
	for name, test := range map[string]struct {
		meanwhile func(*rig)
		passes    bool
	}{
		"in time":         {func(*rig) { time.Sleep(approval.LateYesLife - time.Second) }, true},
		"another asked":   {func(r *rig) { expect.Refused(r.t, <-r.ask("b", "other").verdict, refusal.ApprovalPending) }, true},
		"too late":        {func(*rig) { time.Sleep(approval.LateYesLife) }, false},
		"used":            {func(r *rig) { expect.OK(r.t, <-r.ask("b", "k").verdict) }, false},
		"voided":          {func(r *rig) { r.VoidLateYeses() }, false},
		"group withdrawn": {func(r *rig) { r.Withdraw(r.group.ID, nil) }, false},
		"another group's": {func(r *rig) { r.group = &group.Group{ID: r.group.ID + 1} }, false},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, func(t *testing.T, r *rig) {
				a := r.ask("a", "k")
				expect.Refused(t, <-a.verdict, refusal.ApprovalPending)
				expect.Equal(t, r.answer(a, approval.Once).Late, true)
				test.meanwhile(r)
				expect.Equal(t, <-r.ask("c", "k").verdict == nil, test.passes)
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
	withRig(t, func(t *testing.T, r *rig) {
		rules, err := r.rules.Add("", approval.Rule{
			Verdict: approval.Allow, Group: r.group.ID, Control: "unlock", PerHour: 2, ExpiresAt: time.Now().Add(2 * time.Hour),
		})
		expect.OK(t, err)
		var allowed []bool
		var expired []approval.Rule
		for range 5 {
			expect.Equal(t, len(expired), 0)
			use, err := r.rules.Use(rules[0])
			allowed = append(allowed, use)
			time.Sleep(25 * time.Minute)
			var removeErr error
			expired, removeErr = r.rules.RemoveExpired()
			expect.OK(t, err, removeErr)
		}
		expect.Equal(t, allowed, []bool{true, true, false, true, true})
		expect.Equal(t, len(expired), 1)
	})
}
