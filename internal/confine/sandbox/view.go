package sandbox

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/host-authority/host-authority/internal/base/hostpath"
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
	homeSecrets = []string{
		".ssh", ".gnupg", ".gpg", ".aws", ".azure", ".gcloud", ".kube", ".docker", ".onecli", ".config",
		".netrc", ".npmrc", ".pypirc", ".pgpass", ".git-credentials", ".vault-token", ".env", ".secret",
		".password-store", ".local/share/keyrings", ".cargo/credentials.toml", ".claude", ".claude.json", ".codex",
		".mozilla", ".bash_history", ".zsh_history", "Library/Keychains",
	}
	systemSecrets = []string{"/etc/shadow", "/etc/shadow-", "/etc/gshadow", "/etc/gshadow-", "/etc/ssh", "/etc/ssl/private"}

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
		if route, err := hostpath.Resolve(path); err == nil && enclosing(route.Real, hidden) == "" {
			v.show(route)
		}
	}
	paths := spec.ReadPaths
	if len(spec.Argv) > 0 {
		paths = slices.Concat(paths, spec.Argv[:1])
	}
	for _, path := range paths {
		route, err := readable(path, hidden)
		if err != nil {
			return view{}, err
		}
		v.show(route)
	}
	v.shown = hostpath.Outermost(v.shown)
	v.links = slices.DeleteFunc(v.links, func(link hostpath.Link) bool { return enclosing(link.Path, v.shown) != "" })
	v.masked = slices.DeleteFunc(hidden, func(path string) bool { return enclosing(path, v.shown) == "" })
	return v, nil
}

func (v *view) show(route hostpath.Route) {
	v.shown = append(v.shown, route.Real)
	for _, link := range route.Links {
		if !slices.Contains(v.links, link) {
			v.links = append(v.links, link)
		}
	}
}

func readable(path string, hidden []string) (hostpath.Route, error) {
	if !filepath.IsAbs(path) {
		return hostpath.Route{}, fmt.Errorf("%q is not an absolute path", path)
	}
	route, err := hostpath.Resolve(path)
	if err != nil {
		return route, err
	}
	if !route.Info.IsDir() && !route.Info.Mode().IsRegular() {
		return route, fmt.Errorf("%s %w", path, errLive)
	}
	return route, CheckReadPath(route.Real, hidden)
}

var errLive = errors.New("would let the sandbox reach a device or another process; name only files and directories of the program")

// CheckReadPath says why no sandbox would show path, which has no link in it.
func CheckReadPath(path string, hidden []string) error {
	if secret := enclosing(path, hidden); secret != "" {
		return fmt.Errorf("%s lies in %s, which no sandbox may see; install it elsewhere", path, secret)
	}
	if enclosing(path, liveDirs) != "" {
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
	for _, path := range slices.Concat(paths, Secrets()) {
		if path == "" {
			continue
		}
		route, err := hostpath.Resolve(path)
		switch {
		case err == nil:
			places = append(places, table.Aliases(route.Real)...)
		case !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrPermission) && !errors.Is(err, syscall.ENOTDIR) && !errors.Is(err, syscall.ELOOP):
			// With any of those errors, the sandbox cannot reach the path either.
			return nil, err
		}
	}
	return hostpath.Outermost(places), nil
}

// Secrets lists where this user's and this system's well-known secrets would be.
func Secrets() []string {
	paths := slices.Clone(systemSecrets)
	homes := []string{os.Getenv("HOME")}
	if account, err := user.Current(); err == nil {
		homes = append(homes, account.HomeDir)
	}
	for _, home := range slices.Compact(homes) {
		if !filepath.IsAbs(home) {
			continue
		}
		for _, name := range homeSecrets {
			paths = append(paths, filepath.Join(home, name))
		}
	}
	return paths
}

// enclosing is the one of dirs that is path or holds it, or else empty.
func enclosing(path string, dirs []string) string {
	for _, dir := range dirs {
		if hostpath.Within(path, dir) {
			return dir
		}
	}
	return ""
}
