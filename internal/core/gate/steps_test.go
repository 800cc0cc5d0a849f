package gate_test

import (
	"errors"
	"testing"
	"time"

	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/core/gate"
	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/dev/coretest"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// refuser is a counter whose own checks refuse once they are given an error.
type refuser struct {
	counter
	unauthorized, disallowed error
}

func (r *refuser) Authorize() error { return r.unauthorized }
func (r *refuser) Check() error     { return r.disallowed }

var errDenied = refusal.Denied.Errorf("the power refuses")

func TestAPowerThatIsOffDoesNothing(t *testing.T) {
	r, effect := newRig(t), &counter{}
	r.gate = gate.New(r.Core, audit.KindTessie, errors.New("it is off"))
	_, err := gate.Do(t.Context(), r.begin(time.Now()), effect)
	expect.Refused(t, err, refusal.Disabled)
	expect.Equal(t, effect.claimed, false)
}

func TestARequestFromBeforeTheRegistrationIsRefused(t *testing.T) {
	r, writtenAt := newRig(t), time.Now()
	expect.OK(t, r.Groups.Remove(folder))
	coretest.AddGroup(t, r.Core, folder, group.Main)
	_, err := gate.Do(t.Context(), r.begin(writtenAt), &counter{})
	expect.Refused(t, err, refusal.UnknownGroup)
}

func TestAPowersRefusalComesBeforeAnyWait(t *testing.T) {
	r := newRig(t)
	for _, effect := range []*refuser{{unauthorized: errDenied}, {disallowed: errDenied}} {
		waited := false
		effect.during = map[string]func() error{"prepare": func() error {
			waited = true
			return nil
		}}
		_, err := gate.Do(t.Context(), r.begin(time.Now()), effect)
		expect.Refused(t, err, refusal.Denied)
		expect.Equal(t, waited, false)
	}
}

func TestARepeatIsWithheldFromACallerThatLostItsRight(t *testing.T) {
	r, effect := newRig(t), &refuser{}
	waiting, repeated := make(chan struct{}), make(chan error, 1)
	repeat := r.begin(time.Now())
	repeat.OnWait = func(gate.Wait) { close(waiting) }
	effect.during = map[string]func() error{"claim": func() error {
		go func() {
			_, err := gate.Do(t.Context(), repeat, effect)
			repeated <- err
		}()
		select {
		case <-waiting:
		case err := <-repeated:
			t.Fatalf("the repeat did not wait for the first delivery, and got %v", err)
		}
		effect.unauthorized = errDenied
		return nil
	}}
	_, err := gate.Do(t.Context(), r.begin(time.Now()), effect)
	expect.Refused(t, err, refusal.Denied)
	expect.Refused(t, <-repeated, refusal.Denied)

	_, err = gate.Do(t.Context(), r.begin(time.Now()), effect)
	expect.Refused(t, err, refusal.Denied)
}

func TestATurnIsFollowedByTheChecks(t *testing.T) {
	r := newRig(t)
	call := r.begin(time.Now())
	var afterTurn error
	effect := &counter{during: map[string]func() error{"prepare": func() error {
		expect.OK(t, r.Pause.Set(true))
		afterTurn = call.Await(t.Context(), gate.NewQueue[int](1).Join(0, time.Now()))
		return nil
	}}}
	_, err := gate.Do(t.Context(), call, effect)
	expect.Refused(t, err, refusal.Paused)
	expect.Refused(t, afterTurn, refusal.Paused)
}

func TestAReadIsNotMadeForAnUntrustedCaller(t *testing.T) {
	r, read := newRig(t), false
	expect.OK(t, r.demote())
	_, err := gate.Read(r.begin(time.Time{}), func() (string, error) {
		read = true
		return "private", nil
	})
	expect.Refused(t, err, refusal.Denied)
	expect.Equal(t, read, false)
}

func TestAReadIsWithheldFromTheNextChatInTheFolder(t *testing.T) {
	r := newRig(t)
	answer, err := gate.Read(r.begin(time.Time{}), func() (string, error) {
		expect.OK(t, r.Groups.Remove(folder))
		coretest.AddGroup(t, r.Core, folder, group.Main)
		return "private", nil
	})
	expect.Refused(t, err, refusal.UnknownGroup)
	expect.Equal(t, answer, "")
}

func TestNothingPassesUnrecorded(t *testing.T) {
	r, effect := newRig(t), &counter{}
	r.Log = audit.Unwritable(errors.New("the disk is full"))
	answer, err := gate.Read(r.begin(time.Time{}), func() (string, error) { return "private", nil })
	expect.Refused(t, err, refusal.Storage)
	expect.Equal(t, answer, "")
	_, err = gate.Do(t.Context(), r.begin(time.Now()), effect)
	expect.Refused(t, err, refusal.Storage)
	expect.Equal(t, effect.claimed, false)
}

// tally is a change that counts how often it was applied.
type tally int

func (c *tally) Recall() (bool, error) { return *c > 0, nil }

func (c *tally) Apply() error {
	*c++
	return nil
}

func TestAChangeIsAppliedOnceAndOnlyForATrustedCaller(t *testing.T) {
	r := newRig(t)
	var repeated, refused tally
	expect.OK(t, r.begin(time.Now()).Apply(&repeated), r.begin(time.Now()).Apply(&repeated))
	expect.Equal(t, repeated, 1)

	expect.OK(t, r.demote())
	expect.Refused(t, r.begin(time.Now()).Apply(&refused), refusal.Denied)
	expect.Equal(t, refused, 0)
}
