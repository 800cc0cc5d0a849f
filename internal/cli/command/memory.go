package command

import (
	"context"
	"runtime/debug"
	"time"
)

// ReturnMemory gives unused memory back to the system until ctx ends. Go collects
// every two minutes even when idle, but keeps the pages that the last burst used.
// This collection comes just before that one and takes its place.
func ReturnMemory(ctx context.Context) {
	const period = 115 * time.Second
	for ticks := time.Tick(period); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
			debug.FreeOSMemory()
		}
	}
}
