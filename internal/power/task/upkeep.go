package task

import (
	"context"
	"time"

	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/core/state"
)

const (
	upkeepEvery = 30 * time.Second
	// KeepCompleted is how long a one-time task stays once its run is reported.
	KeepCompleted = 24 * time.Hour
)

// keepUp does what no request prompts.
func (s *Scheduler) keepUp(ctx context.Context) {
	ticker := time.NewTicker(upkeepEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		if err := s.upkeep(); err != nil {
			s.core.Logger.Error("task upkeep failed", "error", err)
		}
	}
}

func (s *Scheduler) upkeep() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.views.TouchOverdue()
	s.views.Publish()
	var anyExpired bool
	err := s.core.DB.Read(func(tx *state.Tx) (err error) {
		_, anyExpired, err = state.Value[int64](tx, "SELECT 1 FROM tasks WHERE expires_at <= ? LIMIT 1", time.Now().UnixMilli())
		return err
	})
	if err == nil && anyExpired {
		err = s.transact((*batch).expire)
	}
	if err == nil && time.Now().UnixMilli() < s.clockReached {
		err = s.transact((*batch).rewind)
	}
	if err == nil && len(s.ledger.unstored) > 0 {
		err = s.transact(func(*batch) error { return nil })
	}
	return err
}

func (b *batch) expire() error {
	tasks, err := b.find("WHERE expires_at <= ?", b.now.UnixMilli())
	if err != nil {
		return err
	}
	for _, t := range tasks {
		b.intend(t, audit.Event{Kind: audit.KindTask, Action: "expire"})
		if err := b.delete(t); err != nil {
			return err
		}
	}
	return nil
}
