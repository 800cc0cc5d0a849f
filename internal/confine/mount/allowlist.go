package mount

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/text/unicode/norm"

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

// allowlist is NanoClaw's mount-allowlist.json. One that is missing or broken allows nothing.
type allowlist struct {
	path    string
	missing bool
	broken  error

	roots           []allowedRoot
	blocked         []string
	nonMainReadOnly bool
}

type allowedRoot struct {
	hostpath.Resolved
	writable bool
}

// CheckAllowlist says why the allowlist at path cannot be used, if there is one and it cannot.
func CheckAllowlist(path string) error { return errors.Unwrap(loadAllowlist(path).broken) }

func loadAllowlist(path string) *allowlist {
	list := &allowlist{path: path}
	saved, info, err := heldfs.ReadPath(path, heldfs.Rule{MaxBytes: maxAllowlistBytes})
	if err == nil && info.Mode&0o002 != 0 { // check: allowlist-not-world-writable
		err = errors.New("anyone may write it; run chmod o-w on it")
	} else if err == nil {
		err = list.parse(saved)
	}
	list.missing = errors.Is(err, fs.ErrNotExist)
	if err != nil && !list.missing {
		list.broken = fmt.Errorf("the mount allowlist %s is unusable: %w", path, err)
	}
	return list
}

// parse ignores unknown keys as NanoClaw does. None of them can grant anything.
func (a *allowlist) parse(saved []byte) error {
	document, err := jsondoc.Parse(saved)
	if err != nil {
		return err
	}
	members, _ := document.Members("allowedRoots", "blockedPatterns", "nonMainReadOnly")
	a.nonMainReadOnly, _ = members["nonMainReadOnly"].Bool()
	patterns, _ := members["blockedPatterns"].Array()
	for _, node := range patterns {
		pattern, _ := node.String()
		a.blocked = append(a.blocked, pattern)
	}
	roots, _ := members["allowedRoots"].Array()
	for _, node := range roots {
		fields, _ := node.Members("path")
		var r allowedRoot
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

// ExpandHome replaces a leading ~ with the home directory.
func ExpandHome(path string) string {
	if home, err := os.UserHomeDir(); err == nil && hostpath.Within(path, "~") {
		return home + path[1:]
	}
	return path
}

// rootOf returns the first root that allows source, a path with no link in it.
func (a *allowlist) rootOf(source string) (allowedRoot, error) {
	if a.missing {
		return allowedRoot{}, fmt.Errorf("there is no mount allowlist at %s; "+
			"write one, or set MOUNT_ALLOWLIST_PATH", a.path)
	}
	if a.broken != nil {
		return allowedRoot{}, a.broken
	}
	for _, pattern := range slices.Concat(alwaysBlocked, a.blocked) {
		if strings.Contains(foldName(source), foldName(pattern)) { // check: blocked-mount-patterns
			return allowedRoot{}, fmt.Errorf("%s holds the blocked pattern %q", source, pattern)
		}
	}
	for _, r := range a.roots {
		if hostpath.Within(source, r.Real) { // check: mount-under-allowed-root
			return r, nil
		}
	}
	return allowedRoot{}, fmt.Errorf("%s lies under no allowed root; add one to %s", source, a.path)
}

// foldName makes equal the spellings that a file system such as macOS's takes for one name.
func foldName(name string) string {
	return strings.ToLower(strings.ToUpper(norm.NFD.String(name))) // check: blocked-patterns-ignore-case
}

// agentsMayReplace reports whether a mount could let an agent replace path.
// While the file is broken its roots are unknown, so the answer is yes.
func (a *allowlist) agentsMayReplace(path string) bool {
	return a.broken != nil || slices.ContainsFunc(a.roots, func(r allowedRoot) bool {
		return r.writable && hostpath.Within(filepath.Dir(path), r.Real)
	})
}
