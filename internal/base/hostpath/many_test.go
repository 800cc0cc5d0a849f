package hostpath_test

import (
	"os"
	"testing"

	"github.com/host-authority/host-authority/internal/base/hostpath"
	"github.com/host-authority/host-authority/internal/dev/expect"
)

func TestRealAllAgreesWithReal(t *testing.T) {
	root := t.TempDir()
	expect.OK(t, os.MkdirAll(root+"/dir/dir", 0o700), os.WriteFile(root+"/file", nil, 0o600),
		os.Symlink("dir/dir", root+"/link"), os.Symlink(root, root+"/dir/link"), os.Symlink("absent/x", root+"/dangling"))
	names := []string{"/dir", "/file", "/link", "/dangling", "/absent", "/.."}
	var paths, want []string
	for _, a := range names {
		for _, b := range names {
			for _, c := range names {
				paths, want = append(paths, root+a+b+c), append(want, hostpath.Real(root+a+b+c))
			}
		}
	}
	expect.Equal(t, new(hostpath.Resolver).RealAll(paths), want)
}
