package server

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"
)

// observer is told how each unary call ended: verdict is "ok" or an error code.
type observer func(method, verdict string, took time.Duration)

// serveMetrics returns a nil observer while metrics are off.
func (a *Authority) serveMetrics(context.Context, *errgroup.Group) (observer, error) {
	return nil, nil
}
