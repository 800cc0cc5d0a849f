package sandbox

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/host-authority/host-authority/internal/base/hostpath"
	"github.com/host-authority/host-authority/internal/core/protected"
)

// Home is the throwaway home directory inside bubblewrap.
const Home = "/home/sandbox"

// What a program needs of the system. Whatever a host lacks is left out.
var (
	systemPaths = []string{
		"/usr", "/bin", "/sbin", "/lib", "/lib64",
		"/etc/ld.so.cache", "/etc/alternatives", "/etc/localtime", "/etc/fonts",
		"/etc/passwd", "/etc/group", "/etc/nsswitch.conf", "/etc/hosts",
	}
	networkPaths = []string{
		"/etc/resolv.conf", "/etc/services", "/etc/protocols",
		"/etc/ssl/certs", "/etc/ssl/cert.pem", "/etc/pki/tls/certs", "/etc/pki/ca-trust", "/etc/ca-certificates/extracted",
	}
)

var (
	// Other processes and their sockets show in these.
	liveDirs = []string{"/proc", "/sys", "/dev", "/run"}
	ownDirs  = []string{"/tmp", Home, WorkspacePath}
)

// view is the part of the host that a sandbox can read.
type view struct {
	shown  []string        // real paths, none beneath another
	links  []hostpath.Link // outside shown, on the way to it
	masked []string        // beneath shown, none beneath another
}

func (spec Spec) view(system []string) (view, error) {
	hidden, err := hiddenPlaces(spec.Hidden)
	if err != nil {
		return view{}, err
	}
	var v view
	if spec.Network {
		system = slices.Concat(system, networkPaths)
	}
	for _, path := range system {
		if resolved, err := hostpath.Resolve(path); err == nil && hostpath.Enclosing(resolved.Real, hidden) == "" {
			v.show(resolved)
		}
	}
	paths := spec.ReadPaths
	if len(spec.Argv) > 0 {
		paths = slices.Concat(paths, spec.Argv[:1])
	}
	for _, path := range paths {
		resolved, err := readable(path, hidden)
		if err != nil {
			return view{}, err
		}
		v.show(resolved)
	}
	v.shown = hostpath.Outermost(v.shown)
	v.links = slices.DeleteFunc(v.links, func(link hostpath.Link) bool { return hostpath.Enclosing(link.Path, v.shown) != "" })
	v.masked = slices.DeleteFunc(hidden, func(path string) bool { return hostpath.Enclosing(path, v.shown) == "" })
	return v, nil
}

func (v *view) show(resolved hostpath.Resolved) {
	v.shown = append(v.shown, resolved.Real)
	for _, link := range resolved.Links {
		if !slices.Contains(v.links, link) {
			v.links = append(v.links, link)
		}
	}
}

func readable(path string, hidden []string) (hostpath.Resolved, error) {
	if !filepath.IsAbs(path) {
		return hostpath.Resolved{}, fmt.Errorf("%q is not an absolute path", path)
	}
	resolved, err := hostpath.Resolve(path)
	if err != nil {
		return resolved, err
	}
	if !resolved.Info.IsDir() && !resolved.Info.Mode().IsRegular() {
		return resolved, fmt.Errorf("%s %w", path, errLive)
	}
	return resolved, CheckReadPath(resolved.Real, hidden)
}

var errLive = errors.New("would let the sandbox reach a device or another process; name only files and directories of the program")

// CheckReadPath says why no sandbox would show path, which has no link in it.
func CheckReadPath(path string, hidden []string) error {
	if secret := hostpath.Enclosing(path, hidden); secret != "" {
		return fmt.Errorf("%s lies in %s, which no sandbox may see; install it elsewhere", path, secret)
	}
	if hostpath.Enclosing(path, liveDirs) != "" {
		return fmt.Errorf("%s %w", path, errLive)
	}
	for _, own := range ownDirs {
		if hostpath.Within(own, path) {
			return fmt.Errorf("%s would cover the sandbox's own %s; name a narrower path", path, own)
		}
	}
	return nil
}

// hiddenPlaces is every place where one of paths, or a well-known secret, shows.
func hiddenPlaces(paths []string) ([]string, error) {
	table, err := hostpath.ReadTable()
	if err != nil {
		return nil, err
	}
	var places []string
	for _, path := range slices.Concat(paths, protected.WellKnownSecrets()) {
		if path == "" {
			continue
		}
		resolved, err := hostpath.Resolve(path)
		switch {
		case err == nil:
			places = append(places, table.Aliases(resolved.Real)...)
		case !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrPermission) && !errors.Is(err, syscall.ENOTDIR) && !errors.Is(err, syscall.ELOOP):
			// With any of those errors, the sandbox cannot reach the path either.
			return nil, err
		}
	}
	return hostpath.Outermost(places), nil
}
