package printable_test

import (
	"strconv"
	"strings"
	"testing"
	"unicode"

	"github.com/go-json-experiment/json"

	"github.com/host-authority/host-authority/internal/base/printable"
	"github.com/host-authority/host-authority/internal/dev/expect"
)

func TestWhatCouldMisleadIsEscaped(t *testing.T) {
	const hostile = "Zoë\r\x1b[2K\u202e\u200b\u3164\ufe0f\u009b\x7f\xff\n"
	expect.Equal(t, printable.Line(hostile), `Zoë\r\x1b[2K\u202e\u200b\u3164\ufe0f\u009b\x7f\xff\n`)
	expect.Equal(t, printable.Text("a\n\tb\r"), "a\n\tb\\r")
	expect.Equal(t, string(printable.JSON([]byte("\"é\u202e\U000e0041\""))), `"é\u202e\udb40\udc41"`)
	expect.Equal(t, printable.Cut("ééé", 5), "é…")
}

func FuzzEscapesLoseNothing(f *testing.F) {
	f.Add("plain")
	f.Add("\\u200b\u200b\"\xff\x00\U000e0041\ufe0f")
	f.Fuzz(func(t *testing.T, s string) {
		quoted := printable.Quote(s)
		back, err := strconv.Unquote(quoted)
		if err != nil || back != s || strings.ContainsFunc(quoted, func(r rune) bool { return !unicode.IsPrint(r) }) {
			t.Fatalf("%q is shown as %s", s, quoted)
		}
		if encoded, err := json.Marshal(s); err == nil {
			expect.OK(t, json.Unmarshal(printable.JSON(encoded), &back))
			expect.Equal(t, back, s)
		}
	})
}
