package command

import (
	"context"
	"runtime"
	"runtime/debug"
	"time"
)

// ReturnMemory gives unused memory back to the system until ctx ends, each time
// that Go's collections pause. Go itself keeps the pages that the last burst used.
func ReturnMemory(ctx context.Context) { returnMemory(ctx, 3*time.Second) }

func returnMemory(ctx context.Context, quiet time.Duration) {
	for paused := time.After(quiet); ; {
		select {
		case <-ctx.Done():
			return
		case <-nextCollection():
			paused = time.After(quiet)
		case <-paused:
			runtime.GC() // pools are emptied, and stacks shrink, only over two collections
			debug.FreeOSMemory()
		}
	}
}

// nextCollection returns a channel that the next garbage collection closes.
func nextCollection() <-chan struct{} {
	collected := make(chan struct{})
	// An object that holds a pointer shares its block with no other.
	runtime.AddCleanup(new(*byte), func(c chan struct{}) { close(c) }, collected)
	return collected
}
