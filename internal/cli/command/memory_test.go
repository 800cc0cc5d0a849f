package command

import (
	"runtime"
	"testing"
	"time"

	"github.com/host-authority/host-authority/internal/dev/expect"
)

func TestMemoryIsReturnedOnceAfterACollection(t *testing.T) {
	forced := func() uint32 {
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		return stats.NumForcedGC
	}
	before := forced()
	await := func(collections uint32) {
		for deadline := time.Now().Add(time.Minute); forced()-before < collections && time.Now().Before(deadline); {
			time.Sleep(quiet)
		}
		time.Sleep(10 * quiet) // its own collections must not lead to more
		expect.Equal(t, forced()-before, collections)
	}
	go returnMemory(t.Context(), quiet)
	await(2)
	runtime.GC()
	await(5)
}

const quiet = 10 * time.Millisecond
