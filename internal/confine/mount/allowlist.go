package mount

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/base/hostpath"
	"github.com/host-authority/host-authority/internal/base/jsondoc"
)

const maxAllowlistBytes = 64 << 10

// alwaysBlocked is NanoClaw's own list.
var alwaysBlocked = []string{
	".ssh", ".gnupg", ".gpg", ".aws", ".azure", ".gcloud", ".kube", ".docker", "credentials",
	".env", ".netrc", ".npmrc", ".pypirc", "id_rsa", "id_ed25519", "private_key", ".secret",
}

// allowlist is NanoClaw's mount-allowlist.json. One that is unusable admits nothing.
type allowlist struct {
	path     string
	unusable error

	roots           []root
	blocked         []string
	nonMainReadOnly bool
}

type root struct {
	hostpath.Resolved
	writable bool
}

// CheckAllowlist says why the allowlist at path cannot be used, if it cannot.
func CheckAllowlist(path string) error { return loadAllowlist(path).unusable }

func loadAllowlist(path string) *allowlist {
	list := &allowlist{path: path}
	saved, info, err := heldfs.ReadPath(path, heldfs.Rule{MaxBytes: maxAllowlistBytes})
	switch {
	case err != nil:
		list.unusable = err
	case info.Mode&0o002 != 0:
		list.unusable = errors.New("anyone may write it; run chmod o-w on it")
	default:
		list.unusable = list.parse(saved)
	}
	return list
}

// parse ignores unknown keys as NanoClaw does. None of them can grant anything.
func (a *allowlist) parse(saved []byte) error {
	document, err := jsondoc.Parse(saved)
	if err != nil {
		return err
	}
	members := require(document, "allowedRoots", "blockedPatterns", "nonMainReadOnly")
	a.nonMainReadOnly, _ = members["nonMainReadOnly"].Bool()
	patterns, _ := members["blockedPatterns"].Array()
	for _, node := range patterns {
		pattern, _ := node.String()
		a.blocked = append(a.blocked, pattern)
	}
	roots, _ := members["allowedRoots"].Array()
	for _, node := range roots {
		fields := require(node, "path")
		var r root
		r.writable, _ = fields["allowReadWrite"].Bool()
		written, ok := fields["path"].String()
		if path := ExpandHome(written); filepath.IsAbs(path) {
			r.Resolved, _ = hostpath.Resolve(path) // a missing root can hold opaque mounts
			a.roots = append(a.roots, r)
		} else if ok {
			fields["path"].Faultf("must be an absolute path, or start with ~/")
		}
	}
	return document.Err()
}

func require(object jsondoc.Node, keys ...string) map[string]jsondoc.Node {
	members, ok := object.Members()
	for _, key := range keys {
		if ok && !members[key].Present() {
			object.Faultf("key %q is missing", key)
		}
	}
	return members
}

// ExpandHome replaces a leading ~ with the home directory.
func ExpandHome(path string) string {
	if home, err := os.UserHomeDir(); err == nil && hostpath.Within(path, "~") {
		return home + path[1:]
	}
	return path
}

// broken says what is wrong with a file that exists.
func (a *allowlist) broken() error {
	if a.unusable == nil || errors.Is(a.unusable, fs.ErrNotExist) {
		return nil
	}
	return fmt.Errorf("the mount allowlist %s is unusable: %w", a.path, a.unusable)
}

// admit returns the first root that holds source, a path with no link in it.
func (a *allowlist) admit(source string) (root, error) {
	if a.unusable != nil {
		return root{}, cmp.Or(a.broken(), fmt.Errorf("there is no mount allowlist at %s; write one, or set MOUNT_ALLOWLIST_PATH", a.path))
	}
	for _, pattern := range slices.Concat(alwaysBlocked, a.blocked) {
		if strings.Contains(source, pattern) {
			return root{}, fmt.Errorf("%s holds the blocked pattern %q", source, pattern)
		}
	}
	for _, r := range a.roots {
		if hostpath.Within(source, r.Real) {
			return r, nil
		}
	}
	return root{}, fmt.Errorf("%s lies under no allowed root; add one to %s", source, a.path)
}

// agentsMayWrite reports whether a mount could let an agent replace path. While
// the file is broken, nobody knows.
func (a *allowlist) agentsMayWrite(path string) bool {
	if a.unusable != nil {
		return a.broken() != nil
	}
	return slices.ContainsFunc(a.roots, func(r root) bool { return r.writable && hostpath.Within(filepath.Dir(path), r.Real) })
}
