package server

import (
	"context"
	"sync"
	"time"

	"github.com/host-authority/host-authority/internal/core/gate"
	"github.com/host-authority/host-authority/internal/workflow/charge"
)

// poller polls one workflow, if AUTHORITY_POLL has its name.
type poller struct {
	name  string
	pause time.Duration
	poll  func(context.Context, gate.Request) error
}

func pollerOf[Result any](
	name string, pause time.Duration, poll func(context.Context, gate.Request) (Result, error),
) poller {
	return poller{name, pause, func(ctx context.Context, request gate.Request) error {
		_, err := poll(ctx, request)
		return err
	}}
}

// pollers has a pollerOf for each workflow that can be polled.
func (a *Authority) pollers() []poller {
	return []poller{
		pollerOf("charging", charge.PollPause, a.charger.Poll),
		pollerOf("late", 3*time.Minute, a.late.Poll),
	}
}

// startPolling polls at once, and after each pause, until ctx ends. With
// AUTHORITY_POLL unset it starts nothing.
func (a *Authority) startPolling(ctx context.Context, running *sync.WaitGroup) {
	for _, p := range a.pollers() {
		if a.core.Settings.Poll.Has(p.name) {
			running.Go(func() { a.keepPolling(ctx, p) })
		}
	}
}

func (a *Authority) keepPolling(ctx context.Context, p poller) {
	for lastFault := ""; ; {
		request, err := a.workflows.ForMain()
		if err == nil {
			err = p.poll(ctx, request)
		}
		fault := textOf(err)
		if fault != "" && fault != lastFault && ctx.Err() == nil {
			a.core.Logger.Warn("a poll failed", "workflow", p.name, "error", fault)
		}
		lastFault = fault
		select {
		case <-ctx.Done():
			return
		case <-time.After(p.pause):
		}
	}
}
