package ipc_test

import (
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/wire/ipc"
)

// A workflow's request keeps each value that was given and adds none, and no error quotes one.
func FuzzWorkflowRequest(f *testing.F) {
	types := []ipc.Type{ipc.TypeBrief, ipc.TypeCharge, ipc.TypeLate}
	f.Add(uint8(0), `"operation":"summary"`)
	f.Add(uint8(1), `"operation":"estimate","vehicle":"Red","distance_km":0,"departure":"2030-01-31T09:00:00+01:00"`)
	f.Add(uint8(2), `"operation":"prepare","event_id":"a","recipient":"PRIVATE@example.org"`)
	f.Add(uint8(2), `"operation":"cancel","proposal_id":["PRIVATE"]`)
	f.Fuzz(func(t *testing.T, kind uint8, members string) {
		payload := `{"schema_version":1,` + members + "}"
		if !jsontext.Value(payload).IsValid() {
			return
		}
		file := fmt.Sprintf(`{"type":%q,"requestId":%q,"payload":%s}`, types[int(kind)%len(types)], hexID, payload)
		_, request, err := ipc.ParseRequest([]byte(file))
		if err != nil {
			expect.Equal(t, strings.Contains(err.Error(), "PRIVATE"), false)
			return
		}
		var given, kept map[string]any
		encoded, err := json.Marshal(request.Body)
		expect.OK(t, err, json.Unmarshal([]byte(payload), &given), json.Unmarshal(encoded, &kept))
		delete(given, "schema_version")
		maps.DeleteFunc(given, func(_ string, value any) bool { return value == "" })
		if departure, ok := given["departure"].(string); ok {
			at, err := time.Parse(time.RFC3339, departure)
			expect.OK(t, err)
			given["departure"] = at.Format(time.RFC3339Nano)
		}
		expect.Equal(t, kept, given)
	})
}

// Only a request that can be withdrawn has a wait file, and its lock is carried as it was given.
func FuzzWaitFile(f *testing.F) {
	const run = `{"name":"n","subcommand":"a"}`
	f.Add(run, `{"lock":"8:12"}`)
	f.Add(run, `null`)
	f.Add(`"list"`, `{}`)
	f.Fuzz(func(t *testing.T, payload, promise string) {
		_, request, err := ipc.ParseRequest([]byte(harness(payload + `,"waitFile":` + promise)))
		if err != nil || request.WaitFile == nil {
			return
		}
		expect.Equal(t, ipc.CanWithdraw(request.Body), true)
		encoded, err := request.Encode()
		expect.OK(t, err)
		_, again, err := ipc.ParseRequest(encoded)
		expect.OK(t, err)
		expect.Equal(t, again.WaitFile, request.WaitFile)
	})
}
