package gate

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// Queue gives turns. For each key, so many requests go at once, and the others
// wait in order of their times.
type Queue[Key comparable] struct {
	atOnce int

	mu    sync.Mutex
	lines map[Key][]*Place // the first atOnce of each have their turn
}

// NewQueue returns a queue that lets atOnce requests of each key go together.
func NewQueue[Key comparable](atOnce int) *Queue[Key] {
	return &Queue[Key]{atOnce: atOnce, lines: map[Key][]*Place{}}
}

// Place is one request's place in a Queue.
type Place struct {
	// Behind is set if the request did not get its turn at once.
	Behind bool
	// Leave gives up the place or ends the turn. It must be called once.
	Leave func()

	time time.Time
	turn chan struct{}
}

// Join takes a place for key, ahead of any request with a later time that still waits.
func (q *Queue[Key]) Join(key Key, at time.Time) *Place {
	q.mu.Lock()
	defer q.mu.Unlock()
	line := q.lines[key]
	place := &Place{Behind: len(line) >= q.atOnce, time: at, turn: make(chan struct{})}
	place.Leave = func() { q.leave(key, place) }
	if !place.Behind {
		close(place.turn)
	}
	i := len(line)
	for i > q.atOnce && line[i-1].time.After(at) {
		i--
	}
	q.lines[key] = slices.Insert(line, i, place)
	return place
}

// HasEarlier reports whether a request of key with a time before at has a place.
func (q *Queue[Key]) HasEarlier(key Key, at time.Time) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return slices.ContainsFunc(q.lines[key], func(p *Place) bool { return p.time.Before(at) })
}

func (q *Queue[Key]) leave(key Key, place *Place) {
	q.mu.Lock()
	defer q.mu.Unlock()
	i := slices.Index(q.lines[key], place)
	line := slices.Delete(q.lines[key], i, i+1)
	if i < q.atOnce && len(line) >= q.atOnce {
		close(line[q.atOnce-1].turn)
	}
	q.lines[key] = line
	if len(line) == 0 {
		delete(q.lines, key)
	}
}

// Wait returns when it is the place's turn, or with ctx's cause.
func (p *Place) Wait(ctx context.Context) error {
	select {
	case <-p.turn:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Limit counts the requests under way, and refuses those past its bounds.
type Limit struct {
	mu     sync.Mutex
	counts map[string]int
}

// Bound is at most Max requests of one Scope, such as "reads of family".
type Bound struct {
	Scope string
	Max   int
}

// Enter counts a request in each scope until leave is called.
func (l *Limit) Enter(bounds ...Bound) (leave func(), err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, bound := range bounds {
		if l.counts[bound.Scope] >= bound.Max {
			return nil, refusal.Busy.Errorf("%d %s are under way, which is the limit", bound.Max, bound.Scope)
		}
	}
	l.add(bounds, 1)
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.add(bounds, -1)
	}, nil
}

func (l *Limit) add(bounds []Bound, n int) {
	if l.counts == nil {
		l.counts = map[string]int{}
	}
	for _, bound := range bounds {
		l.counts[bound.Scope] += n
		if l.counts[bound.Scope] == 0 {
			delete(l.counts, bound.Scope)
		}
	}
}
