package agent

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/wire/ipc"
)

// Quoting a whole number, a truth value or a list changes nothing, and a string is never altered.
func FuzzLenientArguments(f *testing.F) {
	type arguments struct {
		Count int      `json:"count,omitzero"`
		Ratio float64  `json:"ratio,omitzero"`
		On    bool     `json:"on,omitzero"`
		Text  string   `json:"text,omitzero"`
		Words []string `json:"words,omitzero"`
	}
	f.Add([]byte(`{"count":80,"ratio":2.15e1,"on":true,"text":" 7 ","words":["a","1.0",""]}`))
	f.Add([]byte(`{"count":"8e1","on":"True","text":60000.0,"words":"[1.0,true]","ratio":"null"}`))
	schema := schemaFor[arguments]()
	f.Fuzz(func(t *testing.T, given []byte) {
		var lenient, strict, again arguments
		if decodeArguments(schema, given, &lenient) != nil {
			return
		}
		if json.Unmarshal(given, &strict) == nil {
			expect.Equal(t, lenient, strict)
		}
		words, err := json.Marshal(lenient.Words, json.FormatNilSliceAsNull(true))
		expect.OK(t, err)
		quoted, err := json.Marshal(map[string]string{
			"count": fmt.Sprint(lenient.Count), "ratio": fmt.Sprint(lenient.Ratio), "on": fmt.Sprint(lenient.On),
			"text": lenient.Text, "words": string(words),
		})
		expect.OK(t, err, decodeArguments(schema, quoted, &again))
		expect.Equal(t, again, lenient)
	})
}

// The cursors lead through the whole text in whole characters, and no other cursor gives a page.
func FuzzCursors(f *testing.F) {
	f.Add(`{"a":"é会議😀 and more"}`, uint8(1), "-2")
	f.Add("abcdefghi", uint8(0), "--1")
	cursorIn := regexp.MustCompile(`cursor "(.*)"`)
	f.Fuzz(func(t *testing.T, text string, extra uint8, suffix string) {
		if text == "" || !utf8.ValidString(text) || !utf8.ValidString(suffix) {
			return
		}
		var kept pages
		next := func(cursor string) *mcp.CallToolResult {
			arguments, _ := json.Marshal(pageRequest{cursor}, jsontext.AllowInvalidUTF8(true))
			request := &mcp.CallToolRequest{Params: &mcp.CallToolParamsRaw{Arguments: arguments}}
			result, err := kept.next(t.Context(), request)
			expect.OK(t, err)
			return result
		}
		size := utf8.UTFMax + int(extra)
		var parts []string
		for page := kept.keep(text, size); ; {
			part := page[1].(*mcp.TextContent).Text
			expect.Equal(t, utf8.ValidString(part) && len(part) <= size, true)
			parts = append(parts, part)
			cursor := cursorIn.FindStringSubmatch(page[0].(*mcp.TextContent).Text)
			if cursor == nil {
				break
			}
			page = next(cursor[1]).Content
		}
		expect.Equal(t, strings.Join(parts, ""), text)
		number, _ := strconv.Atoi(strings.TrimPrefix(suffix, "-"))
		isPage := strings.HasPrefix(suffix, "-") && number >= 1 && number <= len(parts)
		expect.Equal(t, next(kept.kept[0].id+suffix).IsError, !isPage)
	})
}

// A tool is hidden only by an abilities file that is whole, and of the known version.
func FuzzAbilities(f *testing.F) {
	f.Add([]byte(`{"schema_version":1,"tier":"main","vehicle_role":"owner","harnesses":false,"tasks":true}`))
	f.Add([]byte(`{"schema_version":2,"tasks":false}`))
	client := Client{Dir: f.TempDir()}
	f.Fuzz(func(t *testing.T, file []byte) {
		expect.OK(t, os.WriteFile(filepath.Join(client.Dir, ipc.AbilitiesFile), file, 0o600))
		abilities := client.abilities()
		if abilities == nil {
			return
		}
		var plain map[string]jsontext.Value
		expect.OK(t, json.Unmarshal(file, &plain))
		tier, _ := unquote(plain["tier"])
		role, _ := unquote(plain["vehicle_role"])
		expect.Equal(t, []any{plain["schema_version"].String(), hasTasks(*abilities), runsWorkflows(*abilities)},
			[]any{"1", plain["tasks"].String() == "true", tier == "main" && role == "owner"})
	})
}

// A car of a summary is one visible line, which says "no alert" only if the car has none.
func FuzzSummaryReply(f *testing.F) {
	f.Add([]byte(`{"alias":"Red\n\u001b[2J","unknown_checks":["tire_warning","new"],"alerts":[
{"kind":"overnight_unplugged","detail":{"battery_percent":64,"daily_limit_percent":80}},
{"kind":"insufficient_charge","detail":{"shortfall_kwh":1.5,"expected_departure_percent":1,"required_percent":100}},
{"kind":"tire_warning","detail":{"positions":["rear_right"]}},{"kind":"overnight_unplugged"}]}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		var car ipc.VehicleSummary
		if json.Unmarshal(data, &car) != nil || bytes.Contains(data, []byte("no alert")) {
			return
		}
		line := describeVehicle(car)
		expect.Equal(t, strings.ContainsFunc(line, unicode.IsControl), false)
		expect.Equal(t, strings.Contains(line, "no alert"), len(car.Alerts) == 0)
		if len(car.UnknownChecks) > 0 {
			expect.Says(t, line, "Could not check")
		}
	})
}
