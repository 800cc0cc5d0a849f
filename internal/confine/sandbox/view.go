package sandbox

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/host-authority/host-authority/internal/base/hostpath"
	"github.com/host-authority/host-authority/internal/core/protected"
)

// Home is the home directory inside bubblewrap.
const Home = "/home/sandbox"

// What a program needs of the system. Whatever a host lacks is left out.
var (
	basePaths = []string{
		"/usr", "/bin", "/sbin", "/lib", "/lib64",
		"/etc/ld.so.cache", "/etc/alternatives", "/etc/localtime", "/etc/fonts",
		"/etc/passwd", "/etc/group", "/etc/nsswitch.conf", "/etc/hosts",
	}
	// Distributions move these parts of a runtime or an application out of /usr,
	// and it does not start without them. Some have a version in their name.
	runtimeSettings = regexp.MustCompile(`^(java(-.*)?|crypto-policies|libreoffice|gimp|ImageMagick-.*)$`)

	networkPaths = []string{
		"/etc/resolv.conf", "/etc/services", "/etc/protocols",
		"/etc/ssl/certs", "/etc/ssl/cert.pem", "/etc/pki/tls/certs",
		"/etc/pki/ca-trust", "/etc/ca-certificates/extracted",
	}
)

func systemPaths() []string {
	paths := slices.Clone(basePaths)
	entries, _ := os.ReadDir("/etc") // a host without it has no such settings
	for _, entry := range entries {
		if runtimeSettings.MatchString(entry.Name()) {
			paths = append(paths, "/etc/"+entry.Name())
		}
	}
	return paths
}

// kernelDirs lead to devices, and to other processes and their sockets.
var kernelDirs = []string{"/proc", "/sys", "/dev", "/run"}

// view is the part of the host that a sandbox can read.
type view struct {
	shown  []string        // real paths, none beneath another
	links  []hostpath.Link // outside shown, on the way to it
	masked []string        // beneath shown, none beneath another
}

func (spec Spec) view(system []string) (view, error) {
	table, err := hostpath.ReadTable()
	if err != nil {
		return view{}, err
	}
	hidden, err := table.Locate(slices.Concat(spec.Hidden, protected.WellKnownSecrets()))
	if err != nil {
		return view{}, err
	}
	var v view
	var resolver hostpath.Resolver
	if spec.Network {
		system = slices.Concat(system, networkPaths)
	}
	for _, path := range system {
		if resolved, err := resolver.Resolve(path); err == nil && hostpath.Enclosing(resolved.Real, hidden) == "" {
			v.show(resolved)
		}
	}
	paths := spec.ReadPaths
	if len(spec.Argv) > 0 {
		paths = slices.Concat(paths, spec.Argv[:1])
	}
	for _, path := range paths {
		resolved, err := resolveReadPath(&resolver, path, hidden)
		if err != nil {
			return view{}, err
		}
		v.show(resolved)
	}
	v.shown = hostpath.Outermost(v.shown)
	isShown := func(path string) bool { return hostpath.Enclosing(path, v.shown) != "" }
	v.links = slices.DeleteFunc(v.links, func(link hostpath.Link) bool { return isShown(link.Path) })
	v.masked = slices.DeleteFunc(hostpath.Outermost(hidden), func(path string) bool { return !isShown(path) })
	return v, nil
}

// reachesInto reports whether anything would be mounted or linked beneath dir.
func (v *view) reachesInto(dir string) bool {
	return slices.ContainsFunc(v.shown, func(path string) bool { return hostpath.Within(path, dir) }) ||
		slices.ContainsFunc(v.symlinks(), func(link hostpath.Link) bool { return hostpath.Within(link.Path, dir) })
}

// symlinks returns the links to make in bubblewrap. None can be made where the
// sandbox has a directory of its own, as when /home leads to /var/home. Such a
// link is replaced by one for each entry beneath it, such as /home/you.
func (v *view) symlinks() (links []hostpath.Link) {
	present := slices.Clone(v.shown)
	for _, link := range v.links {
		present = append(present, link.Path)
	}
	present = slices.Compact(slices.Sorted(slices.Values(append(present, hostpath.Parents(present...)...))))
	for _, link := range v.links {
		if ownDirWithin(link.Path) == "" {
			links = append(links, link)
			continue
		}
		target := hostpath.Real(link.Path)
		for _, path := range present {
			if filepath.Dir(path) == target {
				links = append(links, hostpath.Link{Path: filepath.Join(link.Path, filepath.Base(path)), Target: path})
			}
		}
	}
	return links
}

// ownDirWithin returns a directory of the sandbox's own that is dir or lies beneath it, or "".
func ownDirWithin(dir string) string {
	for _, own := range []string{"/tmp", Home, WorkspacePath} {
		if hostpath.Within(own, dir) {
			return own
		}
	}
	return ""
}

func (v *view) show(resolved hostpath.Resolved) {
	v.shown = append(v.shown, resolved.Real)
	for _, link := range resolved.Links {
		if !slices.Contains(v.links, link) {
			v.links = append(v.links, link)
		}
	}
}

func resolveReadPath(resolver *hostpath.Resolver, path string, hidden []string) (hostpath.Resolved, error) {
	if !filepath.IsAbs(path) {
		return hostpath.Resolved{}, fmt.Errorf("%q is not an absolute path", path)
	}
	resolved, err := resolver.Resolve(path)
	if err != nil {
		return resolved, err
	}
	if !resolved.Info.IsDir() && !resolved.Info.Mode().IsRegular() {
		return resolved, fmt.Errorf("%s %w", path, errDeviceOrProcess)
	}
	return resolved, CheckReadPath(resolved.Real, hidden)
}

var errDeviceOrProcess = errors.New("would let the sandbox reach a device or another process; " +
	"name only files and directories of the program")

// CheckReadPath says why no sandbox would show path, which has no link in it.
func CheckReadPath(path string, hidden []string) error {
	if secret := hostpath.Enclosing(path, hidden); secret != "" {
		return fmt.Errorf("%s lies in %s, which no sandbox may see; install it elsewhere", path, secret)
	}
	if hostpath.Enclosing(path, kernelDirs) != "" {
		return fmt.Errorf("%s %w", path, errDeviceOrProcess)
	}
	if own := ownDirWithin(path); own != "" {
		return fmt.Errorf("%s would cover the sandbox's own %s; name a narrower path", path, own)
	}
	return nil
}
