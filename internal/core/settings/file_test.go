package settings_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/pflag"
	"golang.org/x/text/encoding/unicode"

	"github.com/host-authority/host-authority/internal/core/settings"
	"github.com/host-authority/host-authority/internal/dev/expect"
)

// save writes a settings file, and returns the variable that leads to it.
func save(t *testing.T, text string) string {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "host-authority")
	expect.OK(t, os.Mkdir(dir, 0o700), os.WriteFile(filepath.Join(dir, "env"), []byte(text), 0o600))
	return " XDG_CONFIG_HOME=" + filepath.Dir(dir)
}

func TestAFlagBeatsTheEnvironmentWhichBeatsTheFile(t *testing.T) {
	file := save(t, "DATA_DIR=/file\nAUTHORITY_IPC_DIR=/file\nAUTHORITY_RUN_DIR=/file\nHTTPS_PROXY=file\nno_proxy=file\n")
	s, err := resolve(t, "DATA_DIR=/env AUTHORITY_IPC_DIR=/env https_proxy=env"+file, "--data-dir=/flag")
	expect.OK(t, err)
	expect.Equal(t, []string{s.DataDir, s.IPCDir, s.RunDir}, []string{"/flag", "/env", "/file"})
	expect.Equal(t, s.Direct, settings.Direct{Proxy: "env", NoProxy: "file"})
	expect.Equal(t, os.Getenv("no_proxy"), "") // so no child inherits what the file holds
}

func TestTheFileIsReadAsOwnersSaveIt(t *testing.T) {
	const clean = "AUTHORITY_ROUTE=direct\nDATA_DIR=/my data/é\nHTTPS_PROXY=http://o:pa$s@proxy.test\n"
	wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	for _, text := range []string{
		clean, wide, "# mine\r" + strings.ReplaceAll(clean, "\n", "\r"), "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"),
		"# mine\n\n export AUTHORITY_ROUTE = direct # now\nDATA_DIR=\"/my data/é\"\t\nexport HTTPS_PROXY='http://o:pa$s@proxy.test'",
	} {
		s, err := resolve(t, save(t, text))
		expect.OK(t, err)
		expect.Equal(t, fmt.Sprint(s.Route, " ", s.DataDir, " ", string(s.Direct.Proxy)), "direct /my data/é http://o:pa$s@proxy.test")
	}
}

func TestAFaultInTheFileIsNamedAndNoSecretIsQuoted(t *testing.T) {
	for text, fault := range map[string]string{
		"TZ=UTC\noc_marker\n":              "line 2",
		"ONECLI_API_KEY='oc_marker\n":      "line 1",
		"AUTHORITY_ROUTE=oc_marker\n":      "onecli or direct",
		"TESSIE_ENABLED=yes\n":             "true or false",
		"DATA_DIR=$HOME/data\n":            "absolute",
		"SSL_CERT_FILE=~/ca.pem\n":         "absolute",
		"DATA_DIR=/home/josé # mine\n":     "comment",
		strings.Repeat("# note\n", 20_000): "too large",
	} {
		_, err := resolve(t, save(t, text))
		expect.Says(t, err, fault, "host-authority/env")
		expect.Equal(t, strings.Contains(err.Error(), "oc_marker"), false)
	}
}

func TestTheBridgeKeepsOnlyItsOwnSettings(t *testing.T) {
	_, _ = resolve(t, "ONECLI_API_KEY=oc_env"+save(t, "DATA_DIR=/file\nHTTPS_PROXY=http://o:password@proxy.test\nTESSIE_ENABLED=yes\n"))
	var s settings.Settings
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	s.BindShared(flags)
	expect.OK(t, s.Resolve(flags))
	expect.Equal(t, s.DataDir+string(s.Direct.Proxy+s.OneCLI.APIKey), "/file")
}

func TestWhatIsSavedIsWhatAServiceResolves(t *testing.T) {
	config := save(t, "# mine\r\nexport TESSIE_ENABLED=false\r\nTASKS_ENABLED=true")
	s, err := resolve(t, "XDG_STATE_HOME=/state"+config, "--tessie-enabled", "--onecli-agent", `it's "a" #1 $b`)
	expect.OK(t, err)
	dotfile := filepath.Join(t.TempDir(), "dotfile")
	expect.OK(t, os.Rename(s.File, dotfile), os.Symlink(dotfile, s.File))
	file, err := settings.ReadFile(s.File)
	expect.OK(t, err)
	unsaved, err := s.Unsaved(file)
	expect.OK(t, err, file.Save(unsaved))
	expect.Equal(t, len(unsaved), 3)

	text, err := os.ReadFile(dotfile)
	expect.OK(t, err)
	expect.Says(t, text, "# mine\r\nTESSIE_ENABLED=true\r\nTASKS_ENABLED=true\nDATA_DIR=/state/host-authority\n")
	service, err := resolve(t, config)
	expect.OK(t, err)
	expect.Equal(t, service.Environ(), s.Environ())
}
