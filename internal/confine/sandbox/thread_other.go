//go:build !linux

package sandbox

// ClosesAbstractSockets is true, because only Linux has abstract sockets.
func ClosesAbstractSockets() bool { return true }

func restrictThread(bool) error { return nil }
