package vehicle

import (
	"context"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// How many requests may be waiting on Tessie or for their turn.
const (
	maxQueued         = 32
	maxQueuedPerGroup = 8
)

// queue bounds the requests under way, and lets controls go one at a time.
// Reads take no turn, since a control can spend 90 s waking a car.
type queue struct {
	turn *semaphore.Weighted // first come, first served

	mu       sync.Mutex
	total    int
	byFolder map[string]int
}

func newQueue() *queue { return &queue{turn: semaphore.NewWeighted(1), byFolder: map[string]int{}} }

func (q *queue) enter(folder string) (leave func(), err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.total >= maxQueued || q.byFolder[folder] >= maxQueuedPerGroup {
		return nil, refusal.Busy.Errorf("%d requests are under way, %d of them from this group", q.total, q.byFolder[folder])
	}
	q.total++
	q.byFolder[folder]++
	return func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.total--
		if q.byFolder[folder]--; q.byFolder[folder] == 0 {
			delete(q.byFolder, folder)
		}
	}, nil
}

// awaitTurn is enter, and then waits for the controls that came before.
func (q *queue) awaitTurn(ctx context.Context, folder string) (done func(), err error) {
	leave, err := q.enter(folder)
	if err != nil {
		return nil, err
	}
	if err := q.turn.Acquire(ctx, 1); err != nil {
		leave()
		return nil, err
	}
	return func() {
		q.turn.Release(1)
		leave()
	}, nil
}

// QueueDepth is how many requests are under way.
func (b *Broker) QueueDepth() int {
	b.queue.mu.Lock()
	defer b.queue.mu.Unlock()
	return b.queue.total
}
