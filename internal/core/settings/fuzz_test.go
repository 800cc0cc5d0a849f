package settings

import (
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/host-authority/host-authority/internal/dev/expect"
)

func readText(t *testing.T, text string) (*File, error) {
	path := filepath.Join(t.TempDir(), "env")
	expect.OK(t, os.WriteFile(path, []byte(text), 0o600))
	return ReadFile(path)
}

// A file means the same however it is saved, and a change to one setting changes no other.
func FuzzSettingsFile(f *testing.F) {
	f.Add("# mine\nexport TZ = UTC # now\nDATA_DIR=\"/my data/\\u00e9\"\n", `it's "a" #1 $b`)
	f.Add("ONECLI_AGENT=a\nTZ='UTC'\nONECLI_AGENT=b", "é")
	f.Add("ONECLI_AGENT=a\rONECLI_AGENT=b\r", "c")
	f.Add("", "a\nTZ=b")
	f.Add("TZ=UTC\n", "\xff")
	f.Fuzz(func(t *testing.T, text, value string) {
		file, err := readText(t, text)
		if err != nil {
			return
		}
		if text == string(file.text) && utf8.ValidString(text) {
			fromWindows, err := readText(t, "\ufeff"+strings.ReplaceAll(text, "\n", "\r\n"))
			expect.OK(t, err)
			expect.Equal(t, fromWindows.values, file.values)
		}
		want := maps.Clone(file.values)
		if file.Save(map[string]string{"ONECLI_AGENT": value}) == nil {
			want["ONECLI_AGENT"] = value
		}
		file, err = ReadFile(file.path)
		expect.OK(t, err)
		expect.Equal(t, file.values, want)
	})
}

// A value without quotes is read whole, up to a comment that stands apart from it, or else refused.
func FuzzUnquotedValue(f *testing.F) {
	for _, seed := range []string{"Elgin # home", "9 Mill Rd #4, Elgin", "http://o:12#a@proxy.test", "é # a"} {
		f.Add(seed)
	}
	comment := regexp.MustCompile(`(^| )#(\D.*)?$`)
	f.Fuzz(func(t *testing.T, value string) {
		if strings.ContainsAny(value, "'\"\r\n") || !utf8.ValidString(value) {
			return
		}
		if file, err := readText(t, HomeAddressVariable+"="+value); err == nil {
			whole := comment.ReplaceAllString(strings.TrimSpace(value), "")
			expect.Equal(t, file.get(HomeAddressVariable), strings.TrimRight(whole, " "))
		}
	})
}
