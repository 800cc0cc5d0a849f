package rpc

import (
	"google.golang.org/grpc/experimental"
	"google.golang.org/grpc/mem"
)

// gRPC's own pool gives 1 MiB to any message over 32 KiB, so a burst of long
// requests would hold up to 32 times its size. These sizes at most double it.
func init() {
	var sizes []int
	for size := 256; size <= 1<<20; size *= 2 {
		sizes = append(sizes, size)
	}
	experimental.SetDefaultBufferPool(mem.NewTieredBufferPool(sizes...))
}
