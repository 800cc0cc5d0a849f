//go:build !linux

package sandbox

import (
	"context"
	"errors"
	"io"
)

// ClosesAbstractSockets is true, because only Linux has abstract sockets.
func ClosesAbstractSockets() bool { return true }

func restrictThread(bool) error { return nil }

// Only bubblewrap needs the rest, and it runs on Linux alone.

func writeUserNamespaceFilter(io.Writer) error     { return errors.ErrUnsupported }
func taskRoom() int                                { return 0 }
func (*limits) apply(int) error                    { return errors.ErrUnsupported }
func (*limits) monitor(context.Context, int) error { return errors.ErrUnsupported }
