package sandbox

import (
	"fmt"
	"os"
	"strconv"
	"sync"
	"syscall"
)

// sealInherited keeps out of every sandbox the descriptors that this process's
// parent left open. One on a directory would lead out to the whole host. Those
// that Go opens later are close-on-exec from the start.
var sealInherited = sync.OnceValue(func() error {
	dir, err := os.Open("/dev/fd")
	var names []string
	if err == nil {
		defer dir.Close()
		names, err = dir.Readdirnames(0)
	}
	if err != nil {
		return fmt.Errorf("cannot list open descriptors: %w", err)
	}
	for _, name := range names {
		if fd, err := strconv.Atoi(name); err == nil && fd > syscall.Stderr {
			syscall.CloseOnExec(fd)
		}
	}
	return nil
})
