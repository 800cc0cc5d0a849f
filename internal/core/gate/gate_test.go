package gate_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/core/gate"
	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/dev/coretest"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

const folder = "family"

// counter is an effect whose result is how often it has acted.
type counter struct {
	// during has what happens in the middle of a step, by the step's name.
	during  map[string]func() error
	claimed bool
	acts    int
}

func (c *counter) step(name string) error {
	if happen := c.during[name]; happen != nil {
		return happen()
	}
	return nil
}

func (c *counter) Authorize() error              { return nil }
func (c *counter) Check() error                  { return nil }
func (c *counter) Recall() (int, bool, error)    { return c.acts, c.claimed, nil }
func (c *counter) Prepare(context.Context) error { return c.step("prepare") }

func (c *counter) Claim() error {
	c.claimed = true
	return c.step("claim")
}

func (c *counter) Act(lastCheck func() error) (int, error) {
	if err := lastCheck(); err != nil {
		return 0, err
	}
	c.acts++
	return c.acts, nil
}

func TestARevocationAtAnyStepStopsTheEffect(t *testing.T) {
	for name, test := range map[string]struct {
		revoke func(*rig) error
		want   refusal.Code
	}{
		"pause":  {func(r *rig) error { return r.Pause.Set(true) }, refusal.Paused},
		"demote": {(*rig).demote, refusal.Denied},
		"remove": {func(r *rig) error { return r.Groups.Remove(folder) }, refusal.UnknownGroup},
		"register anew": {func(r *rig) error {
			expect.OK(r.t, r.Groups.Remove(folder))
			coretest.AddGroup(r.t, r.Core, folder, group.Main)
			return nil
		}, refusal.UnknownGroup},
	} {
		for _, step := range []string{"start", "prepare", "claim"} {
			t.Run(name+" at "+step, func(t *testing.T) {
				r := newRig(t)
				call := r.begin(time.Now())
				effect := &counter{during: map[string]func() error{step: func() error { return test.revoke(r) }}}
				expect.OK(t, effect.step("start"))
				_, err := gate.Do(t.Context(), call, effect)
				expect.Refused(t, err, test.want)
				expect.Equal(t, effect.acts, 0)
				expect.Equal(t, effect.claimed, step == "claim")
			})
		}
	}
}

func TestDeliveriesOfOneRequestActOnce(t *testing.T) {
	r, effect := newRig(t), &counter{}
	var deliveries sync.WaitGroup
	for range 16 {
		deliveries.Go(func() {
			if acts, err := gate.Do(t.Context(), r.begin(time.Now()), effect); acts != 1 || err != nil {
				t.Errorf("got %d, %v", acts, err)
			}
		})
	}
	deliveries.Wait()

	// A repeat is answered however old it is, and during a pause.
	expect.OK(t, r.Pause.Set(true))
	acts, err := gate.Do(t.Context(), r.begin(time.Now().Add(-time.Hour)), effect)
	expect.OK(t, err)
	expect.Equal(t, acts, 1)
}

func TestTheIntentIsRecordedBeforeTheClaim(t *testing.T) {
	r := newRig(t)
	var recorded []audit.Record
	effect := &counter{during: map[string]func() error{"claim": func() error {
		recorded = coretest.Events(t, r.Settings, audit.Filter{Kind: audit.KindTessie, EffectsOnly: true})
		return nil
	}}}
	_, err := gate.Do(t.Context(), r.begin(time.Now()), effect)
	expect.OK(t, err)
	expect.Equal(t, len(recorded), 1)
	expect.Equal(t, recorded[0].JID, coretest.JID(folder))
}

func TestARequestOfTheWrongAgeIsRefused(t *testing.T) {
	r := newRig(t)
	for age, want := range map[time.Duration]refusal.Code{
		gate.MaxAge + time.Second: refusal.Expired, -time.Hour: refusal.InvalidRequest,
	} {
		effect := &counter{}
		_, err := gate.Do(t.Context(), r.begin(time.Now().Add(-age)), effect)
		expect.Refused(t, err, want)
		expect.Equal(t, effect.claimed, false)
	}
}

func TestACallerThatLeavesClaimsNothing(t *testing.T) {
	ctx, leave := context.WithCancel(t.Context())
	defer leave()
	effect := &counter{during: map[string]func() error{"prepare": func() error {
		leave()
		return nil
	}}}
	_, err := gate.Do(ctx, newRig(t).begin(time.Now()), effect)
	expect.Equal(t, errors.Is(err, context.Canceled), true)
	expect.Equal(t, effect.claimed, false)
}

func TestAReadIsWithheldFromACallerThatWasDemotedMeanwhile(t *testing.T) {
	r := newRig(t)
	answer, err := gate.Read(r.begin(time.Time{}), func() (string, error) { return "private", r.demote() })
	expect.Refused(t, err, refusal.Denied)
	expect.Equal(t, answer, "")
}

func TestALimitCountsEveryScopeOrNone(t *testing.T) {
	var limit gate.Limit
	all, one := gate.Bound{Scope: "all", Max: 2}, gate.Bound{Scope: "one", Max: 1}
	leave, err := limit.Enter(all, one)
	expect.OK(t, err)
	_, err = limit.Enter(all, one)
	expect.Refused(t, err, refusal.Busy)
	_, err = limit.Enter(all)
	expect.OK(t, err)
	leave()
	_, err = limit.Enter(all, one)
	expect.OK(t, err)
}

// hasTurn does not wait. With its turn and an ended context, Wait may report either.
func hasTurn(place *gate.Place) bool {
	ended, end := context.WithCancel(context.Background())
	end()
	for range 64 {
		if place.Wait(ended) == nil {
			return true
		}
	}
	return false
}

// queued is what a model of the queue knows of one request.
type queued struct {
	place   *gate.Place
	key     int
	at      time.Time
	hasTurn bool
}

// queueModel holds the requests in the order in which they joined.
type queueModel []*queued

// giveTurns gives each of key's free turns to the earliest request that waits.
func (m queueModel) giveTurns(key, atOnce int) {
	var waiting []*queued
	for _, request := range m {
		if request.key == key && request.hasTurn {
			atOnce--
		} else if request.key == key {
			waiting = append(waiting, request)
		}
	}
	slices.SortStableFunc(waiting, func(a, b *queued) int { return a.at.Compare(b.at) })
	for _, request := range waiting[:min(atOnce, len(waiting))] {
		request.hasTurn = true
	}
}

func TestAQueueGivesTurnsInOrderOfTime(t *testing.T) {
	keys := rapid.IntRange(0, 1)
	times := rapid.Map(rapid.Int64Range(0, 5), func(second int64) time.Time { return time.Unix(second, 0) })
	expect.Property(t, func(t *rapid.T) {
		atOnce := rapid.IntRange(1, 3).Draw(t, "atOnce")
		queue := gate.NewQueue[int](atOnce)
		var model queueModel
		join := func(t *rapid.T) {
			request := &queued{key: keys.Draw(t, "key"), at: times.Draw(t, "at")}
			request.place = queue.Join(request.key, request.at)
			model = append(model, request)
			model.giveTurns(request.key, atOnce)
			if request.place.Behind == request.hasTurn {
				t.Fatalf("Behind is %t", request.place.Behind)
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"join": join, "join, so that lines grow": join,
			"leave": func(t *rapid.T) {
				if len(model) == 0 {
					return
				}
				i := rapid.IntRange(0, len(model)-1).Draw(t, "request")
				request := model[i]
				request.place.Leave()
				model = slices.Delete(model, i, i+1)
				model.giveTurns(request.key, atOnce)
			},
			"": func(t *rapid.T) {
				for i, request := range model {
					if hasTurn(request.place) != request.hasTurn {
						t.Fatalf("request %d should have its turn: %t", i, request.hasTurn)
					}
					want := slices.ContainsFunc(model, func(q *queued) bool {
						return q.key == request.key && q.at.Before(request.at)
					})
					if queue.HasEarlier(request.key, request.at) != want {
						t.Fatalf("request %d should have an earlier one: %t", i, want)
					}
				}
			},
		})
	})
}
