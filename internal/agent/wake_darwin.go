package agent

import (
	"os"

	"github.com/host-authority/host-authority/internal/heldfs"
)

// Containers run Linux, even on a Mac. Outside one, the poll finds each reply.

func watch(*heldfs.Dir) {}

func subscribe() (events <-chan os.Signal, stop func()) { return nil, func() {} }
