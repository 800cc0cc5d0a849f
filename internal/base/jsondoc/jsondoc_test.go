package jsondoc_test

import (
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/host-authority/host-authority/internal/base/jsondoc"
	"github.com/host-authority/host-authority/internal/dev/expect"
)

func TestEveryWayOfSavingReadsTheSame(t *testing.T) {
	const clean = "{\n  \"name\": \"Zoë\"\n}\n"
	utf16 := func(order unicode.Endianness) string {
		saved, err := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(clean)
		expect.OK(t, err)
		return saved
	}
	for _, saved := range []string{clean, "\ufeff" + clean, strings.ReplaceAll(clean, "\n", "\r\n"), utf16(unicode.LittleEndian), utf16(unicode.BigEndian)} {
		root, err := jsondoc.Parse([]byte(saved))
		expect.OK(t, err)
		members, _ := root.Object([]string{"name"})
		name, _ := members["name"].String()
		expect.OK(t, root.Err())
		expect.Equal(t, name, "Zoë")
	}
}

func TestSyntaxFaultsNameTheirPlace(t *testing.T) {
	for saved, want := range map[string]string{
		"{\n \"a\": 1,\n}":          "line 2, column 8: JSON does not allow a trailing comma",
		"{\"a\": [1,\r\n]}":         "line 1, column 9: JSON does not allow a trailing comma",
		"{\n // note\n \"a\": 1}":   "line 2, column 2: JSON does not allow comments",
		"{\"a\": 1 /* note */}":     "line 1, column 9: JSON does not allow comments",
		"{\"a\": 1,\n \"a\": 2}":    `line 2, column 2: key "a" appears twice`,
		"{\"a\": ":                  "the file ends before the JSON does",
		" \n":                       "the file is empty",
		"{\"a\": \"caf\xe9 au\"}":   "line 1, column 11: not valid JSON in UTF-8",
		"{} {}":                     "line 1, column 4: not valid JSON",
		strings.Repeat("[", 20_000): "exceeded max depth",
	} {
		_, err := jsondoc.Parse([]byte(saved))
		expect.Says(t, err, want)
	}
}

func TestAllFaultsAreReportedInOrder(t *testing.T) {
	root, err := jsondoc.Parse([]byte("\n{\"é\": 1, \"list\": [true,\n 1.5], \"apart\": 1}"))
	expect.OK(t, err)
	members, _ := root.Object([]string{"list", "gone"}, "apart")
	list, _ := members["list"].Array()
	list[1].Int(0, 9)
	list[0].String()
	members["gone"].Bool()
	apart := members["apart"].Isolate()
	apart.Array()
	expect.Equal(t, root.Err().Error(), `line 2, column 1: key "gone" is missing
line 2, column 7: é: unknown key "é"; the keys here are list, gone, apart
line 2, column 19: list[0]: must be a string
line 3, column 2: list[1]: must be a whole number from 0 to 9`)
	expect.Equal(t, apart.Err().Error(), "line 3, column 17: apart: must be an array")
}

func TestFieldTellsAbsentFromNull(t *testing.T) {
	var got struct{ A, B, C jsondoc.Field[int] }
	expect.OK(t, jsondoc.Unmarshal([]byte(`{"A":1,"B":null}`), &got))
	expect.Equal(t, []jsondoc.Field[int]{got.A, got.B, got.C}, []jsondoc.Field[int]{jsondoc.Some(1), {Present: true, Null: true}, {}})
	expect.Says(t, jsondoc.Unmarshal([]byte(`{"a":1}`), &got), "unknown")
}

func TestAWholeNumberMayHaveAPoint(t *testing.T) {
	for _, saved := range []string{"20", "20.0", "2e1"} {
		root, err := jsondoc.Parse([]byte(saved))
		expect.OK(t, err)
		value, _ := root.Int(1, 100)
		expect.Equal(t, value, 20)
	}
}
