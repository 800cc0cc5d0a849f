package settings

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/pflag"
)

// otherSpelling has the variables that Go also reads in lower case.
var otherSpelling = map[string]string{"HTTPS_PROXY": "https_proxy", "NO_PROXY": "no_proxy"}

func lookUp(variable string, get func(string) string) string {
	return cmp.Or(strings.TrimSpace(get(variable)), strings.TrimSpace(get(otherSpelling[variable])))
}

// Resolve fills in what the parsed flags left unset from the environment, then
// from the settings file, then from the defaults, and checks the result. It
// warns on standard error of each name in the file that is no setting.
func (s *Settings) Resolve(flags *pflag.FlagSet) error {
	if configHome := cmp.Or(os.Getenv("XDG_CONFIG_HOME"), under(os.Getenv("HOME"), ".config")); configHome != "" {
		path, err := filepath.Abs(filepath.Join(configHome, fileName))
		if err != nil {
			return err
		}
		s.File = path
	}
	file, err := ReadFile(s.File)
	if err != nil {
		return err
	}
	for _, name := range file.strays() {
		fmt.Fprintf(os.Stderr, "warning: %.32s in %s is not a setting, so it has no effect\n", name, s.File)
	}
	return s.resolve(flags, os.Getenv, file)
}

// resolve takes only the settings that flags has, so the bridge keeps none but its own.
func (s *Settings) resolve(flags *pflag.FlagSet, getenv func(string) string, file *File) error {
	into := map[string]pflag.Value{}
	flags.VisitAll(func(flag *pflag.Flag) {
		if variable := variables[flag.Name]; variable != "" && !flag.Changed {
			into[variable] = flag.Value
		}
	})
	isAuthority := flags.Lookup("route") != nil
	if isAuthority { // check: bridge-keeps-no-secret
		for variable, value := range s.flagless() {
			into[variable] = (*stringValue)(value)
		}
	}
	for variable, setting := range into {
		if err := set(setting, variable, getenv, file); err != nil {
			return err
		}
	}
	if isAuthority && s.ApprovalTTL <= 0 {
		return errors.New("AUTHORITY_APPROVAL_TTL must be longer than zero")
	}
	return s.resolvePaths(getenv)
}

func set(setting pflag.Value, variable string, getenv func(string) string, file *File) error {
	value, source := lookUp(variable, getenv), variable
	if value == "" {
		value, source = lookUp(variable, file.get), variable+" in "+file.path
		if value != "" && slices.Contains(pathVariables, variable) && !filepath.IsAbs(value) {
			return fmt.Errorf("%s must be an absolute path, with no ~ or $HOME", source)
		}
	}
	if value == "" {
		return nil
	}
	if setting.Type() == "bool" && value != "true" && value != "false" {
		return fmt.Errorf("%s is %q; it must be true or false", source, value)
	}
	if err := setting.Set(value); err != nil {
		return fmt.Errorf("%s: %w", source, err)
	}
	return nil
}

// stringValue is a pflag.Value for a setting that has no flag.
type stringValue string

func (v *stringValue) String() string { return string(*v) }
func (v *stringValue) Type() string   { return "string" }

func (v *stringValue) Set(text string) error {
	*v = stringValue(text)
	return nil
}

func (s *Settings) resolvePaths(getenv func(string) string) (err error) {
	home := getenv("HOME")
	s.DataDir = cmp.Or(s.DataDir,
		under(getenv("XDG_STATE_HOME"), "host-authority"), under(home, ".local/state/host-authority"))
	if s.DataDir == "" {
		return errors.New("there is no home directory to keep data in; set DATA_DIR")
	}
	s.IPCDir = cmp.Or(s.IPCDir, filepath.Join(s.DataDir, "ipc"))
	// Not $TMPDIR: a service and its owner's shell must agree on this path.
	s.RunDir = cmp.Or(s.RunDir,
		under(getenv("XDG_RUNTIME_DIR"), "host-authority"), fmt.Sprintf("/tmp/host-authority-%d", os.Geteuid()))
	s.MountAllowlist = cmp.Or(s.MountAllowlist, under(home, ".config/nanoclaw/mount-allowlist.json"))
	paths := []*string{&s.DataDir, &s.IPCDir, &s.RunDir, &s.MountAllowlist, &s.OneCLI.APIKeyFile, &s.Direct.CertFile}
	for _, path := range paths {
		if *path == "" {
			continue
		}
		if *path, err = filepath.Abs(*path); err != nil {
			return err
		}
	}
	return nil
}

// under is rest beneath base, or nothing when base is unset.
func under(base, rest string) string {
	if base == "" {
		return ""
	}
	return filepath.Join(base, rest)
}

// Unsaved returns the variables that file must be given for a service, which
// sees neither this command's flags nor its shell, to have these settings.
func (s *Settings) Unsaved(file *File) (map[string]string, error) {
	service, flags := &Settings{}, pflag.NewFlagSet("", pflag.ContinueOnError)
	service.Bind(flags)
	session := map[string]string{"HOME": os.Getenv("HOME"), "XDG_RUNTIME_DIR": os.Getenv("XDG_RUNTIME_DIR")}
	if err := service.resolve(flags, func(name string) string { return session[name] }, file); err != nil {
		return nil, err
	}
	if !file.Has("AUTHORITY_IPC_DIR") {
		service.IPCDir = filepath.Join(s.DataDir, "ipc") // it follows DATA_DIR
	}
	unsaved, saved := s.values(), service.values()
	for variable, value := range unsaved {
		if value == saved[variable] {
			delete(unsaved, variable)
		}
	}
	return unsaved, nil
}
