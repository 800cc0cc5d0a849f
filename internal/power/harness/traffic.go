package harness

import (
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/host-authority/host-authority/internal/confine/sandbox"
	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// Bounds on what is under way.
const (
	maxRunning         = 4
	maxRunningPerGroup = 2
	maxFlightsPerGroup = 64
	turnPatience       = 5 * time.Minute
)

// traffic is the requests that are under way, and their turns to run.
type traffic struct {
	running *semaphore.Weighted

	mu    sync.Mutex
	lanes map[group.ID]*lane
}

// lane is one group's part of the traffic.
type lane struct {
	running   *semaphore.Weighted
	preparing sync.Mutex // held while a question is made ready
	flights   map[string]*flight
}

// flight is one request, however many times it was delivered.
type flight struct {
	call    fingerprint
	lane    *lane
	callers int // guarded by the traffic
	// wanted ends when the last caller has left.
	wanted  context.Context
	abandon context.CancelFunc

	done   chan struct{}
	result sandbox.Result
	err    error
}

func newTraffic() *traffic {
	return &traffic{running: semaphore.NewWeighted(maxRunning), lanes: map[group.ID]*lane{}}
}

// share has work done for the request, unless an earlier delivery of it is
// still under way. Then it waits for that one's outcome.
func (t *traffic) share(ctx context.Context, k key, call fingerprint, work func(*flight) (sandbox.Result, error)) (sandbox.Result, error) {
	for ctx.Err() == nil {
		f, first, err := t.join(k, call)
		if err != nil {
			return sandbox.Result{}, err
		}
		stop := context.AfterFunc(ctx, func() { t.leave(f) })
		if first {
			defer stop()
			defer t.land(k, f)
			f.result, f.err = work(f)
			return f.result, f.err
		}
		select {
		case <-ctx.Done():
		case <-f.done:
			stop()
			if !undecided(f.err) {
				return f.result, f.err
			}
			// It had been abandoned just before we joined.
		}
	}
	return sandbox.Result{}, ctx.Err()
}

// undecided tells the end of a context from a refusal that it caused.
func undecided(err error) bool {
	return refusal.CodeOf(err) == refusal.Internal && (errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded))
}

func (t *traffic) join(k key, call fingerprint) (f *flight, first bool, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	l := t.lanes[k.group]
	if l == nil {
		l = &lane{running: semaphore.NewWeighted(maxRunningPerGroup), flights: map[string]*flight{}}
		t.lanes[k.group] = l
	}
	switch f = l.flights[k.request]; {
	case f != nil && f.call != call:
		return nil, false, errOtherRequest
	case f != nil:
		f.callers++
		return f, false, nil
	}
	// The error stands if the work panics.
	f = &flight{call: call, lane: l, callers: 1, done: make(chan struct{}), err: errors.New("an earlier delivery of the request failed")}
	f.wanted, f.abandon = context.WithCancel(context.Background())
	l.flights[k.request] = f
	return f, true, nil
}

// roomFor refuses a new request of a group that has too many under way.
func (t *traffic) roomFor(f *flight) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(f.lane.flights) > maxFlightsPerGroup {
		return refusal.Busy.Errorf("the group already has %d harness requests under way", maxFlightsPerGroup)
	}
	return nil
}

func (t *traffic) leave(f *flight) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if f.callers--; f.callers == 0 {
		f.abandon()
	}
}

func (t *traffic) land(k key, f *flight) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if delete(f.lane.flights, k.request); len(f.lane.flights) == 0 {
		delete(t.lanes, k.group)
	}
	f.abandon()
	close(f.done)
}

// turn waits until the flight may run, in order of arrival, and reports whether
// it had to. Unless it fails, call release afterwards.
func (t *traffic) turn(f *flight) (release func(), waited bool, err error) {
	ctx, cancel := context.WithTimeout(f.wanted, turnPatience)
	defer cancel()
	acquire := func(slots *semaphore.Weighted) error {
		if slots.TryAcquire(1) {
			return nil
		}
		waited = true
		err := slots.Acquire(ctx, 1)
		if errors.Is(err, context.DeadlineExceeded) {
			return refusal.Busy.Errorf("other runs left no turn for %v", turnPatience)
		}
		return err
	}
	if err := acquire(f.lane.running); err != nil {
		return nil, waited, err
	}
	if err := acquire(t.running); err != nil {
		f.lane.running.Release(1)
		return nil, waited, err
	}
	return func() {
		t.running.Release(1)
		f.lane.running.Release(1)
	}, waited, nil
}
