package settings_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/host-authority/host-authority/internal/core/settings"
	"github.com/host-authority/host-authority/internal/dev/expect"
)

func resolve(t *testing.T, environ string, args ...string) (*settings.Settings, error) {
	t.Helper()
	for _, pair := range new(settings.Settings).Environ() {
		name, _, _ := strings.Cut(pair, "=")
		t.Setenv(name, "")
	}
	const bare = "HOME=/home/o XDG_STATE_HOME= XDG_RUNTIME_DIR= https_proxy= no_proxy= XDG_CONFIG_HOME="
	for _, pair := range strings.Fields(bare + t.TempDir() + " " + environ) {
		name, value, _ := strings.Cut(pair, "=")
		t.Setenv(name, value)
	}
	var s settings.Settings
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	s.Bind(flags)
	expect.OK(t, flags.Parse(args))
	return &s, s.Resolve(flags)
}

func TestEverythingIsOffByDefault(t *testing.T) {
	s, err := resolve(t, "XDG_RUNTIME_DIR=/run/user/7")
	expect.OK(t, err)
	expect.Equal(t, s.TessieEnabled || s.TasksEnabled || s.HarnessRegistry+s.MetricsAddr+s.OneCLI.URL != "", false)
	expect.Equal(t, s.IPCDir, "/home/o/.local/state/host-authority/ipc")
	expect.Equal(t, s.AdminSocket(), "/run/user/7/host-authority/admin/authority.sock")
}

func TestAFlagBeatsItsVariable(t *testing.T) {
	s, err := resolve(t, "DATA_DIR=/env TESSIE_ENABLED=true TASKS_ENABLED=true", "--data-dir=/flag", "--tasks-enabled=false")
	expect.OK(t, err)
	expect.Equal(t, fmt.Sprint(s.DataDir, s.TessieEnabled, s.TasksEnabled), "/flagtrue false")
}

func TestABadValueNamesItsVariable(t *testing.T) {
	for _, pair := range []string{"TESSIE_ENABLED=1", "TASKS_ENABLED=yes", "AUTHORITY_APPROVAL_TTL=5", "AUTHORITY_ROUTE=Direct", "AUTHORITY_APPROVAL_TTL=0s"} {
		_, err := resolve(t, pair)
		expect.Says(t, err, strings.Split(pair, "=")[0])
	}
}

func TestTheKeyDoesNotPrint(t *testing.T) {
	s, err := resolve(t, "ONECLI_API_KEY=oc_marker")
	expect.OK(t, err)
	expect.Equal(t, string(s.OneCLI.APIKey), "oc_marker")
	expect.Equal(t, strings.Contains(fmt.Sprintf("%v %+v %#v", s, s, s), "oc_marker"), false)
}
