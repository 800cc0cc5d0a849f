// Package settings turns flags, environment variables and the settings file into one checked value.
package settings

import (
	"cmp"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"
)

// APIKeyVariable has no flag, because other users can read a command line.
const APIKeyVariable = "ONECLI_API_KEY" //nolint:gosec // the name, not the key

// HomeAddressVariable has none either.
const HomeAddressVariable = "AUTHORITY_HOME_ADDRESS"

// Secret is a string that does not print.
type Secret string

func (Secret) String() string { return "[secret]" }

// GoString keeps %#v from printing it too.
func (s Secret) GoString() string { return s.String() }

// MarshalText keeps encoders and loggers from printing it too.
func (s Secret) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// OneCLI says how to reach the credential gateway.
type OneCLI struct {
	URL        string
	APIKey     Secret
	APIKeyFile string
	Agent      string
	MailAgent  string
	ProxyAddr  string
}

// Settings is the configuration of both programs. After Resolve every path is
// absolute, except HarnessRegistry, which is off unless the owner made it so.
type Settings struct {
	// File is where the settings file is, or would be.
	File string

	DataDir, IPCDir, RunDir string

	TessieEnabled   bool
	TasksEnabled    bool
	HarnessRegistry string
	// HomeAddress is where drives to ordinary events start. It must reach no log.
	HomeAddress Secret
	Poll        Polled

	Route          Route
	Direct         Direct
	OneCLI         OneCLI
	MountAllowlist string
	Zone           string
	ApprovalTTL    time.Duration
	MetricsAddr    string
	LogLevel       slog.Level
}

// AnyPowerOn reports whether agents can ask for anything at all.
func (s *Settings) AnyPowerOn() bool {
	return s.TessieEnabled || s.TasksEnabled || s.HarnessRegistry != ""
}

// variables maps each flag to the environment variable that stands in for it.
var variables = map[string]string{
	"data-dir":            "DATA_DIR",
	"ipc-dir":             "AUTHORITY_IPC_DIR",
	"run-dir":             "AUTHORITY_RUN_DIR",
	"log-level":           "AUTHORITY_LOG_LEVEL",
	"tessie-enabled":      "TESSIE_ENABLED",
	"tasks-enabled":       "TASKS_ENABLED",
	"harness-registry":    "TALOS_CLI_ANYTHING_REGISTRY",
	"approval-ttl":        "AUTHORITY_APPROVAL_TTL",
	"poll":                "AUTHORITY_POLL",
	"route":               "AUTHORITY_ROUTE",
	"onecli-url":          "ONECLI_URL",
	"onecli-api-key-file": "ONECLI_API_KEY_FILE",
	"onecli-agent":        "ONECLI_AGENT",
	"onecli-mail-agent":   "ONECLI_MAIL_AGENT",
	"onecli-proxy-addr":   "ONECLI_PROXY_ADDR",
	"mount-allowlist":     "MOUNT_ALLOWLIST_PATH",
	"tz":                  "TZ",
	"metrics-addr":        "AUTHORITY_METRICS_ADDR",
}

// flagless maps each variable that has no flag to its setting.
func (s *Settings) flagless() map[string]*string {
	return map[string]*string{
		APIKeyVariable:      (*string)(&s.OneCLI.APIKey),
		"HTTPS_PROXY":       (*string)(&s.Direct.Proxy),
		"NO_PROXY":          &s.Direct.NoProxy,
		HomeAddressVariable: (*string)(&s.HomeAddress),
		"SSL_CERT_FILE":     &s.Direct.CertFile,
	}
}

func usage(flag, text string) string { return text + " ($" + variables[flag] + ")" }

// BindShared adds the flags that both programs take.
func (s *Settings) BindShared(flags *pflag.FlagSet) {
	flags.StringVar(&s.DataDir, "data-dir", "",
		usage("data-dir", "`directory` of the stores, by default $XDG_STATE_HOME/host-authority"))
	flags.StringVar(&s.IPCDir, "ipc-dir", "",
		usage("ipc-dir", "`directory` of the groups' task files, by default DATA_DIR/ipc"))
	flags.StringVar(&s.RunDir, "run-dir", "",
		usage("run-dir", "`directory` of the sockets, by default $XDG_RUNTIME_DIR/host-authority"))
	flags.TextVar(&s.LogLevel, "log-level", slog.LevelInfo, usage("log-level", "`level`: debug, info, warn or error"))
}

// Bind adds every flag of the authority.
func (s *Settings) Bind(flags *pflag.FlagSet) {
	s.BindShared(flags)
	text := func(into *string, flag, help string) { flags.StringVar(into, flag, "", usage(flag, help)) }
	flags.BoolVar(&s.TessieEnabled, "tessie-enabled", false,
		usage("tessie-enabled", "let agents read and control vehicles"))
	flags.BoolVar(&s.TasksEnabled, "tasks-enabled", false, usage("tasks-enabled", "let agents schedule tasks"))
	text(&s.HarnessRegistry, "harness-registry", "absolute `path` of the harness registry, which turns harnesses on")
	flags.DurationVar(&s.ApprovalTTL, "approval-ttl", 5*time.Minute,
		usage("approval-ttl", "how long a question to the owner stays open"))
	flags.TextVar(&s.Poll, "poll", Polled(""), usage("poll", "`workflows` to poll for main: charging, late or both"))
	flags.TextVar(&s.Route, "route", RouteOneCLI,
		usage("route", "the `way` to providers: onecli, or direct with stored secrets"))
	text(&s.OneCLI.URL, "onecli-url", "`URL` of OneCLI's API")
	text(&s.OneCLI.APIKeyFile, "onecli-api-key-file", "`file` that holds the OneCLI key, in place of $"+APIKeyVariable)
	text(&s.OneCLI.Agent, "onecli-agent", "`identifier` of the OneCLI agent that holds the Tessie secret")
	text(&s.OneCLI.MailAgent, "onecli-mail-agent", "`identifier` of the OneCLI agent that sends email about lateness")
	text(&s.OneCLI.ProxyAddr, "onecli-proxy-addr",
		"`host:port` of OneCLI's proxy, in place of the one that OneCLI names")
	text(&s.MountAllowlist, "mount-allowlist",
		"`file` that allows additional mounts, by default ~/.config/nanoclaw/mount-allowlist.json")
	text(&s.Zone, "tz", "the host's IANA `zone`, by default the system's")
	text(&s.MetricsAddr, "metrics-addr", "`host:port` on which to serve Prometheus metrics")
}

// values gives each variable the text that stands for its setting.
func (s *Settings) values() map[string]string {
	flags, copied := pflag.NewFlagSet("", pflag.ContinueOnError), &Settings{}
	copied.Bind(flags)
	*copied = *s
	values := map[string]string{}
	flags.VisitAll(func(flag *pflag.Flag) { values[variables[flag.Name]] = flag.Value.String() })
	for variable, value := range s.flagless() {
		values[variable] = *value
	}
	return values
}

// Environ is the environment that gives a program these settings, and no others:
// without a File it leads to a place that has none.
func (s *Settings) Environ() []string {
	environ := []string{"XDG_CONFIG_HOME=" + cmp.Or(s.ConfigHome(), s.DataDir)}
	for variable, value := range s.values() {
		environ = append(environ, variable+"="+value)
	}
	slices.Sort(environ)
	return environ
}

// ConfigHome is the XDG_CONFIG_HOME that leads to File.
func (s *Settings) ConfigHome() string { return strings.TrimSuffix(s.File, "/"+fileName) }

// SocketName is the name of each socket inside its own directory.
const SocketName = "authority.sock"

// AgentSocket is where the bridge reaches the authority.
func (s *Settings) AgentSocket() string { return filepath.Join(s.RunDir, "agent", SocketName) }

// AdminSocket is where the owner and host plugins reach the authority.
func (s *Settings) AdminSocket() string { return filepath.Join(s.RunDir, "admin", SocketName) }

// Logger writes structured logs to standard error. The text format quotes
// anything that could act on a terminal.
func (s *Settings) Logger() *slog.Logger {
	return slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: s.LogLevel}))
}
