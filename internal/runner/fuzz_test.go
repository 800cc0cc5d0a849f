package runner

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/host-authority/host-authority/internal/dev/expect"
)

// Only the last line counts, it wakes the agent only if it says true, and its data is that line's JSON.
func FuzzPrecheckVerdict(f *testing.F) {
	f.Add("{\"wakeAgent\":true}", `{"wakeAgent":false}`)
	f.Add("", `{"wake_agent":true,"wakeAgent":null,"data":{"a":["\ud83d"]}}`+"\r")
	f.Add("{", `{"wakeAgent":true,"wake_agent":false}`)
	f.Add("", `{"wakeAgent":false,"wakeAgent":true}`)
	f.Fuzz(func(t *testing.T, earlier, line string) {
		wake, data, err := parseVerdict(earlier + "\n" + line + "\n\n")
		if line = strings.TrimSpace(line); err != nil || line == "" || strings.Contains(line, "\n") {
			return
		}
		var plain map[string]json.RawMessage
		expect.OK(t, json.Unmarshal([]byte(line), &plain))
		said := string(plain["wakeAgent"]) + string(plain["wake_agent"])
		expect.Equal(t, []bool{strings.Contains(said, "true"), strings.Contains(said, "false")}, []bool{wake, !wake})
		if data != nil {
			expect.Equal(t, data.String(), string(plain["data"]))
		}
	})
}
