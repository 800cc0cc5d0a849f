//go:build !linux

package mount

import (
	"errors"
	"os"
)

func openWithoutLinks(string) (*os.File, error) {
	return nil, errors.New("bubblewrap needs Linux; use Docker with authority mounts")
}
