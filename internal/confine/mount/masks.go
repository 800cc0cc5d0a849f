package mount

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/host-authority/host-authority/internal/base/hostpath"
	"github.com/host-authority/host-authority/internal/core/protected"
)

const (
	// mountPointsDir, in the private store, has a stand-in for each directory that is mounted entry by entry.
	mountPointsDir = "mount-points"
	maxEntries     = 500
)

// masks is what one mount must not show.
type masks struct {
	hidden []string
	// secretFiles has, by directory, the names of the secret files in it. The kernel
	// drops a mask when the host replaces the file beneath it, as many editors do.
	// So a stand-in, made of empty mount points, takes the place of such a directory,
	// and each entry that is no secret is mounted on its point.
	secretFiles map[string][]string
}

// addWithMasks adds m, with each private directory and each secret in it hidden.
func (d *draft) addWithMasks(m Mount, private []string) error {
	if err := d.checkNoWriterOf(path.Dir(m.Source)); err != nil { // check: no-running-writer-above
		return err
	}
	found, err := d.findMasks(m.Source, private)
	if err != nil {
		return err
	}
	dirs := slices.Sorted(maps.Keys(found.secretFiles))
	switch nested := slices.Concat(found.hidden, dirs); {
	case len(nested) > 0 && !d.isLinux(): // check: no-mask-in-docker-desktop
		return fmt.Errorf("it holds %s, which needs a mask, and Docker Desktop has been known to drop those; "+
			"mount a directory that does not hold it", nested[0])
	case len(dirs) > 0 && m.Writable: // check: no-writable-mount-of-secret-file
		return fmt.Errorf("it holds %s, which could not be kept hidden; mount it read-only, or mount less",
			path.Join(dirs[0], found.secretFiles[dirs[0]][0]))
	}
	return d.addAround(m, found)
}

func (d *draft) findMasks(source string, private []string) (masks, error) {
	// check: mask-well-known-secrets
	named := slices.Concat(protected.WellKnownSecrets(), d.envFiles())
	secrets, err := d.hostMounts.Locate(named)
	secrets = slices.DeleteFunc(secrets, func(s string) bool { return s == source || !hostpath.Within(s, source) })
	found := masks{hidden: hostpath.Outermost(slices.Concat(private, secrets)), secretFiles: map[string][]string{}}
	// A name that is a link counts too, since an editor may put a file in its place.
	for _, file := range slices.Concat(found.hidden, named) {
		if !isFile(file) {
			continue
		}
		dir := hostpath.Real(path.Dir(file))
		// check: secret-file-stays-hidden-when-replaced
		if hostpath.Within(dir, source) && hostpath.Enclosing(dir, found.hidden) == "" {
			found.secretFiles[dir] = append(found.secretFiles[dir], path.Base(file))
		}
	}
	return found, err
}

// isFile follows links, and is false for a directory.
func isFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && !info.IsDir()
}

// envFiles finds where a host such as NanoClaw keeps its keys: in the project,
// or in any directory above the stores or the IPC root. Every link is followed,
// since one that an agent planted can only cause more to be masked.
func (d *draft) envFiles() (files []string) {
	var dirs []string
	for _, p := range d.protected {
		if p.isMasked() {
			dirs = append(dirs, hostpath.Parents(p.Paths()...)...)
		}
	}
	if d.request.Project != "" {
		dirs = append(dirs, d.request.Project)
	}
	for _, dir := range slices.Compact(slices.Sorted(slices.Values(dirs))) {
		if file := path.Join(dir, ".env"); isFile(file) { // a directory is a Python environment
			files = append(files, file) // check: mask-env-files
		}
	}
	return files
}

// addAround adds the mounts that show m.Source at m.Target, less what is hidden in it.
func (d *draft) addAround(m Mount, found masks) (err error) {
	dir := m.Source
	var inner []string
	switch {
	case slices.Contains(found.hidden, dir):
		m = Mount{Source: d.Core.Stores.Mask.Path(), Target: m.Target}
		if isFile(dir) {
			m.Source = os.DevNull
		}
	case found.secretFiles[dir] != nil:
		m.Source, inner, err = d.standIn(dir, found)
	default:
		inner = slices.Concat(found.hidden, slices.Sorted(maps.Keys(found.secretFiles)))
		inner = hostpath.Outermost(slices.DeleteFunc(inner, func(p string) bool { return !hostpath.Within(p, dir) }))
	}
	if err != nil {
		return err
	}
	if err := errors.Join(checkSpelling(m.Source), checkSpelling(m.Target)); err != nil {
		return err
	}
	d.Mounts = append(d.Mounts, m)
	for _, source := range inner {
		target, _ := hostpath.Rebase(source, dir, m.Target)
		if err := d.addAround(Mount{Source: source, Target: target}, found); err != nil {
			return err
		}
	}
	return nil
}

// standIn returns a directory with dir's links and an empty mount point for each
// of its other entries, and the paths of those entries.
func (d *draft) standIn(dir string, found masks) (standIn string, sources []string, err error) {
	if err := d.checkNoWriterOf(dir); err != nil { // check: no-writer-of-printed-entries
		return "", nil, err
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return "", nil, err
	}
	if len(entries) > maxEntries {
		return "", nil, fmt.Errorf("%s holds a secret file, so each of its %d entries needs a mount, "+
			"and the limit is %d; mount less", dir, len(entries), maxEntries)
	}
	points := map[string]mountPoint{}
	for _, entry := range entries {
		source := path.Join(dir, entry.Name())
		isCopy := slices.ContainsFunc(found.secretFiles[dir], func(secret string) bool {
			return strings.Contains(entry.Name(), secret) // as .env~ and .env.swp do
		})
		switch {
		case entry.Type() == fs.ModeSymlink:
			points[entry.Name()] = mountPointAt(source, entry)
		case checkSpelling(source) != nil:
			d.Notes = append(d.Notes, fmt.Sprintf("%q is left out; rename it", source))
		// check: copies-of-secret-file-left-out
		case entry.IsDir() || slices.Contains(found.hidden, source) || entry.Type().IsRegular() && !isCopy:
			points[entry.Name()] = mountPoint{isDir: entry.IsDir()}
			sources = append(sources, source)
		}
	}
	sum := sha256.Sum256([]byte(dir))
	standIn = path.Join(d.Core.Stores.Authority.Join(mountPointsDir), fmt.Sprintf("%x", sum[:16]))
	return standIn, sources, makeMountPoints(standIn, points)
}

// mountPoint is an entry of a stand-in: an empty directory, a link, or else an empty file.
type mountPoint struct {
	isDir      bool
	linkTarget string
}

func mountPointAt(path string, entry fs.DirEntry) mountPoint {
	target, _ := os.Readlink(path) // empty unless it is a link
	return mountPoint{isDir: entry.IsDir(), linkTarget: target}
}

// makeMountPoints brings dir in line with points. It leaves alone each that is
// right already, since removing one would unmount it in running containers.
func makeMountPoints(dir string, points map[string]mountPoint) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	present, err := os.ReadDir(dir)
	for _, entry := range present {
		file := path.Join(dir, entry.Name())
		if wanted, ok := points[entry.Name()]; !ok || wanted != mountPointAt(file, entry) {
			err = errors.Join(err, os.RemoveAll(file))
		}
	}
	for name, point := range points {
		if failed := point.make(path.Join(dir, name)); !errors.Is(failed, fs.ErrExist) {
			err = errors.Join(err, failed)
		}
	}
	return err
}

func (p mountPoint) make(path string) error {
	switch {
	case p.isDir:
		return os.Mkdir(path, 0o700)
	case p.linkTarget != "":
		return os.Symlink(p.linkTarget, path)
	}
	file, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	return file.Close()
}
