package hostpath_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"pgregory.net/rapid"

	"github.com/host-authority/host-authority/internal/base/hostpath"
	"github.com/host-authority/host-authority/internal/dev/expect"
)

func tree(t *testing.T) string {
	root, err := filepath.EvalSymlinks(t.TempDir())
	err = errors.Join(err, os.MkdirAll(root+"/a/b", 0o700), os.WriteFile(root+"/a/file", nil, 0o600))
	for name, target := range map[string]string{"deep": "a/b", "a/up": "..", "a/b/whole": root + "/deep", "loop": "loop", "dangling": "a/absent"} {
		err = errors.Join(err, os.Symlink(target, filepath.Join(root, name)))
	}
	expect.OK(t, err)
	return root
}

func TestResolveEndsWhereTheKernelDoes(t *testing.T) {
	t.Parallel()
	root := tree(t)
	names := rapid.SampledFrom([]string{"a", "b", "deep", "up", "whole", "file", "loop", "..", ".", ""})
	expect.Property(t, func(t *rapid.T) {
		path := root + "/" + strings.Join(rapid.SliceOfN(names, 0, 5).Draw(t, "names"), "/")
		route, err := hostpath.Resolve(path)
		want, kernelErr := os.Stat(path)
		if kernelErr != nil {
			if err == nil && !errors.Is(kernelErr, syscall.ENOTDIR) {
				t.Fatalf("%s: resolved, but the kernel says %v", path, kernelErr)
			}
			return
		}
		if resolved, _ := filepath.EvalSymlinks(path); err != nil || route.Real != resolved || !os.SameFile(route.Info, want) {
			t.Fatalf("%s: got %s, %v, want %s", path, route.Real, err, resolved)
		}
	})
}

func TestResolveReportsLinksAndMissingParts(t *testing.T) {
	t.Parallel()
	root := tree(t)
	route, err := hostpath.Resolve(root + "/a/up/dangling/more")
	links := []hostpath.Link{{Path: root + "/a/up", Target: ".."}, {Path: root + "/dangling", Target: "a/absent"}}
	if !errors.Is(err, fs.ErrNotExist) || route.Real != root+"/a/absent/more" || !slices.Equal(route.Links, links) {
		t.Errorf("got %+v, %v", route, err)
	}
}

func TestAliases(t *testing.T) {
	t.Parallel()
	table := hostpath.Table{
		{ID: 1, Minor: 1, Root: "/", Mountpoint: "/"},
		{ID: 2, Parent: 1, Minor: 2, Root: "/@home", Mountpoint: "/home"},
		{ID: 3, Parent: 1, Minor: 2, Root: "/", Mountpoint: "/mnt/disk"},
		{ID: 4, Parent: 1, Minor: 2, Root: "/@home/store/part", Mountpoint: "/srv/part"},
		{ID: 5, Parent: 1, Minor: 2, Root: "/@home/store-2", Mountpoint: "/srv/unrelated"},
		{ID: 6, Parent: 1, Minor: 2, Root: "/@home", Mountpoint: "/covered/home"},
		{ID: 7, Parent: 1, Minor: 3, Root: "/", Mountpoint: "/covered"},
		{ID: 8, Parent: 2, Minor: 1, Root: "/var/big", Mountpoint: "/home/store/big"},
	}
	got := table.Aliases("/home/store")
	slices.Sort(got)
	if want := []string{"/home/store", "/mnt/disk/@home/store", "/srv/part", "/var/big"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
