package agent

import "github.com/host-authority/host-authority/internal/base/heldfs"

// Containers run Linux, even on a Mac. Outside one, the poll finds each reply.
func watch(*heldfs.Dir, func()) {}
