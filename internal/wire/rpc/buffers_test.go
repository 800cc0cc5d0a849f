package rpc_test

import (
	"testing"

	"google.golang.org/grpc/mem"
)

func TestAMessageTakesAtMostTwiceItsSize(t *testing.T) {
	for _, size := range []int{1 << 10, 33 << 10, 255 << 10, 2 << 20} {
		if taken := cap(*mem.DefaultBufferPool().Get(size)); taken > 2*size {
			t.Errorf("a message of %d bytes takes %d", size, taken)
		}
	}
}
