// Package protected names the paths and variables that agents and harnesses
// are kept from. Mount plans, the sandbox, the harness registry, exec and task
// runners all read it, so one new line here protects something from all of them.
package protected

import (
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strings"

	"github.com/host-authority/host-authority/internal/core/settings"
	"github.com/host-authority/host-authority/internal/core/state"
)

// Class says how a path is protected. The zero Class is the strictest.
type Class int

const (
	// Unreachable may be in no mount. A mask would not do: it falls away when the
	// host replaces the file, and a socket connects even on a read-only mount.
	Unreachable Class = iota
	// Private is masked in a mount that contains it.
	Private
	// GroupFiles is Private, except that each group is given its own part to write.
	GroupFiles
	// DataDir is ReadOnly, except for the GroupFiles within it.
	DataDir
	// ReadOnly may be seen, but not changed.
	ReadOnly
)

// Hidden reports whether sandboxes and containers may not even see a path of this class.
func (c Class) Hidden() bool { return c <= GroupFiles }

// Kind is one sort of protected path.
type Kind struct {
	Class Class
	Name  string // for messages
	// Key is the name under which earlier paths of this kind are stored, or empty if they are not.
	Key string
}

// The kinds that other packages ask for by name.
var (
	KeyFile  = Kind{Unreachable, "the gateway key file", "key_files"}
	Registry = Kind{ReadOnly, "the harness registry", "registries"}
	ipcRoot  = Kind{GroupFiles, "the IPC root", "ipc_roots"}
)

// Path is a protected file or directory, which need not exist. Each link on the
// way to it is protected from being replaced.
type Path struct {
	Kind
	Path string // absolute, with links unresolved
}

// Paths lists what the settings make it necessary to protect.
func Paths(config *settings.Settings) []Path {
	return slices.DeleteFunc(list(config), func(p Path) bool { return !filepath.IsAbs(p.Path) })
}

// list has every kind, with an empty path for a setting that is unset.
func list(config *settings.Settings) []Path {
	return []Path{
		{Kind{DataDir, "the data directory", ""}, config.DataDir},
		{Kind{Private, "the private store", ""}, filepath.Join(config.DataDir, state.TessieDir)},
		{Kind{Private, "the private store", ""}, filepath.Join(config.DataDir, state.AuthorityDir)},
		{Kind{GroupFiles, "the workspaces", ""}, filepath.Join(config.DataDir, state.WorkspacesDir)},
		{ipcRoot, config.IPCDir},
		{Kind{Unreachable, "the socket directory", "socket_dirs"}, filepath.Dir(config.AgentSocket())},
		{Kind{Unreachable, "the socket directory", "socket_dirs"}, filepath.Dir(config.AdminSocket())},
		{KeyFile, config.OneCLI.APIKeyFile},
		// Once it exists, the settings file may hold a key or a proxy's password.
		{Kind{ReadOnly, "the settings file", ""}, config.File},
		{Kind{Unreachable, "the settings file", "settings_files"}, ifPresent(config.File)},
		{Registry, config.HarnessRegistry},
		{Kind{ReadOnly, "the mount allowlist", "allowlists"}, config.MountAllowlist},
	}
}

func ifPresent(path string) string {
	if isGone(path) {
		return ""
	}
	return path
}

// Where other programs keep their secrets.
var (
	homeSecrets = []string{
		".ssh", ".gnupg", ".gpg", ".aws", ".azure", ".gcloud", ".kube", ".docker", ".onecli", ".config",
		".netrc", ".npmrc", ".pypirc", ".pgpass", ".git-credentials", ".vault-token", ".env", ".secret",
		".password-store", ".local/share/keyrings", ".cargo/credentials.toml", ".claude", ".claude.json", ".codex",
		".mozilla", ".bash_history", ".zsh_history", "Library/Keychains",
	}
	systemSecrets = []string{
		"/etc/shadow", "/etc/shadow-", "/etc/gshadow", "/etc/gshadow-", "/etc/ssh", "/etc/ssl/private",
	}
)

// secretVariables hold a secret. A name that starts with one of them, such as
// ONECLI_API_KEY_FILE, is withheld too.
var secretVariables = []string{
	settings.APIKeyVariable,
	settings.HomeAddressVariable,
}

// WellKnownSecrets lists where this user's and this system's secrets would be,
// with links unresolved. They are masked in every mount and sandbox.
func WellKnownSecrets() []string {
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

// IsSecretVariable reports whether the variable must be kept from containers and task runs.
func IsSecretVariable(name string) bool {
	return slices.ContainsFunc(secretVariables, func(secret string) bool { return strings.HasPrefix(name, secret) })
}

// ContainsSecret reports whether text contains the value of a secret variable.
func ContainsSecret(config *settings.Settings, text string) bool {
	return slices.ContainsFunc(config.Environ(), func(variable string) bool {
		name, value, _ := strings.Cut(variable, "=")
		return slices.Contains(secretVariables, name) && value != "" && strings.Contains(text, value)
	})
}
