package upstream

import "sync"

// minSpareBytes is the size from which fresh memory costs more than filling it.
const minSpareBytes = 64 << 10

var spareBodies sync.Pool

// Recycle gives up the body for a later answer. Nothing may still refer to it.
func (r Response) Recycle() {
	if cap(r.Body) >= minSpareBytes {
		spareBodies.Put(&r.Body)
	}
}

// bodyOfSize may hold an earlier answer, so the caller must fill all of it.
func bodyOfSize(size int) []byte {
	if size >= minSpareBytes {
		if spare, ok := spareBodies.Get().(*[]byte); ok && cap(*spare) >= size {
			return (*spare)[:size]
		}
	}
	return make([]byte, size)
}
