package telegram

import (
	"cmp"
	"context"
	"net/http"
	"sync"
	"time"
)

const (
	// pollWait is the longest that Telegram holds a poll.
	pollWait = 50 * time.Second
	// The wait after a failure doubles from firstDelay to maxDelay.
	firstDelay = 250 * time.Millisecond
	maxDelay   = 16 * time.Second
)

// session is the bot's work for one token and one pairing.
type session struct {
	*Bot
	api *api
	// apiSetAt is when the secret behind api was stored.
	apiSetAt time.Time
	// owner is the paired user, or zero while the bot only waits for a code.
	owner int64
	stop  context.CancelFunc
	ended chan struct{}
	// offset is one past the last update that was handled. Only the poll uses it.
	offset int64
	// sending is held from a notice's sendMessage until its message id is stored.
	sending sync.Mutex

	// The bot's lock guards these two.
	pollFault, sendFault *failure
}

// fault is why the session does not work, if it does not. It needs the bot's lock held.
func (s *session) fault() *failure {
	if s == nil {
		return nil
	}
	return cmp.Or(s.pollFault, s.sendFault)
}

// setFault logs a fault once, however often it repeats.
func (s *session) setFault(field **failure, failed *failure) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if failed != nil && failed.code == http.StatusConflict {
		s.conflictAt = time.Now()
	}
	if failed != nil && (*field == nil || (*field).problem != failed.problem) {
		s.core.Logger.Warn("the Telegram bot has a fault", "error", failed.problem)
	}
	*field = failed
}

// backoff spaces out attempts that fail.
type backoff struct{ delay time.Duration }

// wait sleeps after a failure, for at least as long as Telegram asked, or until ctx ends.
func (b *backoff) wait(ctx context.Context, atLeast time.Duration) {
	b.delay = min(max(2*b.delay, firstDelay), maxDelay)
	select {
	case <-time.After(max(b.delay, atLeast)):
	case <-ctx.Done():
	}
}

// run keeps the bot connected until ctx ends.
func (s *session) run(ctx context.Context) {
	var retry backoff
	for ctx.Err() == nil {
		began := time.Now()
		failed := s.connect(ctx)
		s.api.transport.CloseIdleConnections() // whatever broke the poll may have broken them
		if ctx.Err() != nil {
			return
		}
		s.setFault(&s.pollFault, failed)
		if time.Since(began) > pollWait {
			retry = backoff{}
		}
		retry.wait(ctx, failed.retryAfter)
	}
}

// connect polls until a poll fails. The bot takes notices only while polls
// work, since a card whose press could not be heard would mislead the owner.
func (s *session) connect(ctx context.Context) *failure {
	if failed := s.poll(ctx, 0); failed != nil {
		return failed
	}
	s.setFault(&s.pollFault, nil)
	var sending sync.WaitGroup
	defer sending.Wait()
	polling, disconnect := context.WithCancel(ctx)
	defer disconnect()
	if s.owner != 0 {
		sending.Go(func() { s.deliver(ctx, polling) })
		sending.Go(func() { s.editCards(polling) })
	}
	for {
		if failed := s.poll(ctx, pollWait); failed != nil {
			return failed
		}
	}
}

// poll handles one batch of updates. Only the next poll confirms them, so each
// decision is stored before Telegram may forget the update that carried it.
func (s *session) poll(ctx context.Context, wait time.Duration) *failure {
	began := time.Now()
	updates, failed := s.api.updates(ctx, s.offset, wait)
	if failed != nil {
		return failed
	}
	if len(updates) == 0 {
		// All is confirmed, and after a quiet week Telegram starts its ids anywhere.
		s.offset = 0
		if wait > 0 && time.Since(began) < firstDelay {
			new(backoff).wait(ctx, 0) // a peer that holds no poll must not make us spin
		}
	}
	for _, u := range updates {
		s.Refresh()
		if ctx.Err() != nil { // check: no-update-after-unpairing
			break
		}
		if u.Press != nil {
			s.handlePress(ctx, u.Press)
		} else if u.Message != nil {
			s.handleMessage(u)
		}
		s.offset = u.ID + 1
	}
	return nil //nolint:nilerr // the next poll reports that ctx has ended
}

// inBackground makes a call that nothing depends on, so that it delays no later
// update. It is repeated only after a short 429. Only the paired user can cause one.
func (s *session) inBackground(request func(context.Context) *failure) {
	s.mu.Lock()
	defer s.mu.Unlock()
	ctx := s.serving
	if ctx == nil {
		return
	}
	s.running.Go(func() {
		failed := request(ctx)
		if failed != nil && failed.code == http.StatusTooManyRequests && failed.retryAfter <= maxDelay {
			new(backoff).wait(ctx, failed.retryAfter)
			failed = request(ctx)
		}
		if failed != nil && ctx.Err() == nil {
			s.core.Logger.Warn("a reply in Telegram may not have arrived", "error", failed.problem)
		}
	})
}
