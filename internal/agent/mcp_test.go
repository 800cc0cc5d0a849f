package agent

import (
	"maps"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/google/jsonschema-go/jsonschema"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/host-authority/host-authority/internal/agent/taskproof"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/operation"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// connect serves a client that has no channel, so that a call whose arguments
// are accepted fails with no_channel.
func connect(t *testing.T) *mcp.ClientSession { return connectTo(t, Client{Dir: t.TempDir()}) }

func callTool(t *testing.T, session *mcp.ClientSession, name, arguments string) *mcp.CallToolResult {
	t.Helper()
	result, err := session.CallTool(t.Context(), &mcp.CallToolParams{Name: name, Arguments: jsontext.Value(arguments)})
	expect.OK(t, err)
	return result
}

func textOf(content mcp.Content) string { return content.(*mcp.TextContent).Text }

func connectTo(t *testing.T, client Client) *mcp.ClientSession {
	serverEnd, clientEnd := mcp.NewInMemoryTransports()
	if _, err := NewMCPServer(t.Context(), client, "test").Connect(t.Context(), serverEnd, nil); err != nil {
		t.Fatal(err)
	}
	session, err := mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(t.Context(), clientEnd, nil)
	expect.OK(t, err)
	t.Cleanup(func() { _ = session.Close() })
	return session
}

func TestHintsAreHonest(t *testing.T) {
	want := map[string]string{
		"list_vehicles": "read-only", "list_harnesses": "read-only", "list_tasks": "read-only", "task_capabilities": "read-only",
		"task_history": "read-only", "verify_task": "read-only", "schedule_task": "additive", "run_harness": "destructive", "update_task": "destructive",
		"pause_task": "destructive", "resume_task": "destructive", "cancel_task": "destructive", "running_late": "destructive",
		"next_page": "read-only", "describe_harness": "read-only", "control_vehicle": "destructive", "morning_summary": "read-only", "calendar_charging": "destructive",
	}
	for _, op := range operation.All {
		if op.Method == "GET" {
			want["read_"+op.Name] = "read-only"
		} else if op.AllowedByDefault() {
			want["control_"+op.Name] = "destructive"
		}
	}
	got := map[string]string{}
	for tool, err := range connect(t).Tools(t.Context(), nil) {
		switch {
		case err != nil || tool.Annotations.IdempotentHint || tool.Description == "":
			t.Fatalf("%+v, %v", tool, err)
		case tool.Annotations.ReadOnlyHint:
			got[tool.Name] = "read-only"
		case *tool.Annotations.DestructiveHint:
			got[tool.Name] = "destructive"
		default:
			got[tool.Name] = "additive"
		}
	}
	if !maps.Equal(got, want) {
		t.Errorf("got %v\nwant %v", got, want)
	}
}

func TestSchemasAndChecksAgree(t *testing.T) {
	session, schemas := connect(t), map[string]*jsonschema.Resolved{}
	for tool, err := range session.Tools(t.Context(), nil) {
		var schema jsonschema.Schema
		encoded, _ := json.Marshal(tool.InputSchema)
		if err != nil || json.Unmarshal(encoded, &schema) != nil {
			t.Fatal(err, string(encoded))
		}
		if schemas[tool.Name], err = schema.Resolve(nil); err != nil {
			t.Fatal(err)
		}
	}
	for call, valid := range map[string]bool{
		`control_lock {}`: true,
		`control_lock {"alias":"Red","max_attempts":1}`:                                    true,
		`control_lock {"max_attempts":4}`:                                                  false,
		`control_lock {"wait_for_completion":"true"}`:                                      false,
		`control_lock {"Alias":"Red"}`:                                                     false,
		`control_set_charge_limit {"percent":50}`:                                          true,
		`control_set_charge_limit {"percent":1e2}`:                                         true,
		`control_set_charge_limit {"percent":49}`:                                          false,
		`control_set_charge_limit {"percent":80.5}`:                                        false,
		`control_set_charge_limit {}`:                                                      false,
		`control_set_temperatures {"temperature":21.25}`:                                   true,
		`control_set_temperatures {"temperature":28.1}`:                                    false,
		`control_share {"value":"a","locale":"de-DE"}`:                                     true,
		`control_share {"value":"a","locale":"DE-de"}`:                                     false,
		`control_share {"value":""}`:                                                       false,
		`control_set_drive_tag {"drives":"1,2"}`:                                           true,
		`read_drives {"from":0,"to":1700000000}`:                                           true,
		`read_vehicles {"alias":"Red"}`:                                                    false,
		`list_vehicles {}`:                                                                 true,
		`pause_task {"task_id":"t"}`:                                                       true,
		`pause_task {}`:                                                                    false,
		`pause_task {"task_id":null}`:                                                      false,
		`pause_task {"task_id":"t","isMain":true}`:                                         false,
		`update_task {"task_id":"t","script":""}`:                                          true,
		`run_harness {"name":"n","subcommand":"s"}`:                                        true,
		`run_harness {"name":"n","subcommand":"s","args":1}`:                               false,
		`run_harness {"name":"n","subcommand":"s","args":[null]}`:                          false,
		`schedule_task {"prompt":"p","schedule_type":"interval","schedule_value":"60000"}`: true,
	} {
		name, arguments, _ := strings.Cut(call, " ")
		var instance any
		expect.OK(t, json.Unmarshal([]byte(arguments), &instance))
		if err := schemas[name].Validate(instance); (err == nil) != valid {
			t.Errorf("%s: the schema says %v", call, err)
		}
		result := callTool(t, session, name, arguments)
		want := map[bool]string{true: "failed (no_channel)", false: "failed (invalid_request)"}[valid]
		if text := textOf(result.Content[0]); !result.IsError || !strings.HasPrefix(text, want) {
			t.Errorf("%s: got %s, want %s", call, text, want)
		}
	}
}

func TestSchemasSuitEveryProvider(t *testing.T) {
	var check func(name string, schema *jsonschema.Schema)
	check = func(name string, schema *jsonschema.Schema) {
		if schema.Type == "" || schema.Type == "object" && schema.Properties == nil {
			t.Errorf("%s has no single type, or no properties", name)
		}
		// Some clients drop the bounds.
		if schema.Maximum != nil && !strings.Contains(schema.Description, strconv.FormatFloat(*schema.Maximum, 'f', -1, 64)) {
			t.Errorf("%s does not give its range in words: %s", name, schema.Description)
		}
		if schema.Items != nil {
			check(name, schema.Items)
		}
		for key, property := range schema.Properties {
			check(name+"."+key, property)
		}
	}
	count := 0
	for tool, err := range connect(t).Tools(t.Context(), nil) {
		var schema jsonschema.Schema
		encoded, _ := json.Marshal(tool.InputSchema)
		if err != nil || json.Unmarshal(encoded, &schema) != nil {
			t.Fatal(err, string(encoded))
		}
		check(tool.Name, &schema)
		count++
	}
	if count > 45 {
		t.Errorf("there are %d tools, and the limit is 45", count)
	}
}

func TestArgumentsAsModelsSendThem(t *testing.T) {
	type arguments struct {
		Count   int       `json:"count,omitzero"`
		Ratio   float64   `json:"ratio,omitzero"`
		On      bool      `json:"on,omitzero"`
		Text    *string   `json:"text,omitzero"`
		Receipt string    `json:"receipt,omitzero" jsonschema:"a receipt as JSON"`
		Args    []string  `json:"args,omitzero"`
		Since   time.Time `json:"since,omitzero"`
		Task    *taskRef  `json:"task,omitzero"`
	}
	for given, want := range map[string]string{
		`{"count":" 80","ratio":"21.5","on":"True"}`:      `{"count":80,"ratio":21.5,"on":true}`,
		`{"count":8.0e1,"text":3600000.0}`:                `{"count":80,"text":"3600000"}`,
		`{"text":9007199254740993}`:                       `{"text":"9007199254740993"}`,
		`{"args":"[\"a\"]"}`:                              `{"args":["a"]}`,
		`{"args":["-x",1.0,true,""]}`:                     `{"args":["-x","1.0","true",""]}`,
		`{"task":"{\"task_id\":7}"}`:                      `{"task":{"task_id":"7"}}`,
		`{"receipt":{"a":1}}`:                             `{"receipt":"{\"a\":1}"}`,
		`{"count":"","args":"null","since":"","on":null}`: `{}`,
		`{"text":""}`:                                     `{"text":""}`,
		`"{\"count\":1}"`:                                 `{"count":1}`,
		`{"count":"80%"}`:                                 `count must be a whole number from 0 to 9007199254740991`,
		`{"count":1e30}`:                                  `count must be a whole number from 0 to 9007199254740991`,
		`{"ratio":"NaN"}`:                                 `ratio must be a number, with no unit`,
		`{"on":"yes"}`:                                    `on must be true or false`,
		`{"text":{"a":1}}`:                                `text must be a string`,
		`{"args":"--title Groceries"}`:                    `args must be a JSON list, with one string for each item`,
		`{"args":[null]}`:                                 `each item of args must be a string`,
		`{"since":"today"}`:                               `since must be a time with an offset, such as 2030-01-31T09:00:00Z`,
		`{"task":{"id":"t"}}`:                             `"id" is not among the keys of task: task_id`,
		`{"task":{}}`:                                     `task_id is required`,
		`{"on":true,"on":false}`:                          `the arguments repeat a name, or hold text that is not Unicode`,
		`[]`:                                              `the arguments must be a JSON object`,
	} {
		var in arguments
		err := decodeArguments(schemaFor[arguments](), []byte(given), &in)
		got, _ := json.Marshal(in)
		if err != nil {
			got = []byte(err.Error())
		}
		if string(got) != want {
			t.Errorf("%s: got %s, want %s", given, got, want)
		}
	}
}

func TestAnErrorIsInTheStructuredContentToo(t *testing.T) {
	for reply, want := range map[string]string{
		refusing(refusal.Paused): `{"error":{"code":"paused","message":"` + refusal.Paused.Message() + `","outcome":"denied"}}`,
		`{"schema_version":1,"data":{"rc":3,"stderr":"no"}}`: `{"error":{"code":"harness_exit","message":"the harness exited with code 3","outcome":"failed"},` +
			`"harness":"","rc":3,"stderr":"no","stdout":"","subcommand":"","timed_out":false,"truncated":false}`,
	} {
		session := connectTo(t, newRig(t).serve(always(reply)).client())
		result := callTool(t, session, "run_harness", `{"name":"n","subcommand":"s"}`)
		if got, _ := json.Marshal(result.StructuredContent, json.Deterministic(true)); string(got) != want {
			t.Errorf("got %s\nwant %s", got, want)
		}
	}
}

func TestALongResultComesInPagesFromOneRequest(t *testing.T) {
	output := "a" + strings.Repeat("é", pageBytes)
	h := newRig(t).serve(always(`{"schema_version":1,"data":{"rc":3,"stdout":"` + output + `"}}`))
	session := connectTo(t, h.client())
	run := func() []mcp.Content {
		result := callTool(t, session, "run_harness", `{"name":"n","subcommand":"s"}`)
		if !result.IsError || result.StructuredContent != nil || !strings.HasPrefix(textOf(result.Content[0]), "failed (harness_exit)") {
			t.Fatalf("the first page is %.200v", result)
		}
		return result.Content[1:]
	}
	var whole, cursor string
	for page := run(); ; page = callTool(t, session, "next_page", cursor).Content {
		if whole += textOf(page[1]); len(textOf(page[1])) > pageBytes {
			t.Errorf("a page has %d bytes", len(textOf(page[1])))
		}
		_, quoted, more := strings.Cut(textOf(page[0]), "cursor ")
		if !more {
			break
		}
		cursor = `{"cursor":` + strings.TrimSuffix(quoted, ".") + `}`
	}
	var got ipc.HarnessResult
	if err := json.Unmarshal([]byte(whole), &got); err != nil || got.Stdout != output || h.asked() != "RunHarness" {
		t.Errorf("%d bytes of output after %q: %v", len(got.Stdout), h.asked(), err)
	}
	for range keptResults {
		run()
	}
	if result := callTool(t, session, "next_page", cursor); !result.IsError {
		t.Error("an old result is still kept")
	}
}

func TestPagesCoverEveryTaskOnce(t *testing.T) {
	for _, c := range []struct{ tasks, promptBytes, pages int }{{0, 0, 1}, {100, 1, 1}, {250, 1, 3}, {3, pageBytes, 3}} {
		tasks := make([]taskproof.Task, c.tasks)
		for i := range tasks {
			tasks[i].Prompt = strings.Repeat("a", c.promptBytes)
		}
		pages, seen := 0, 0
		for offset := 0; pages == 0 || offset > 0; pages++ {
			p, err := pageOf(tasks, offset)
			if err != nil || p.Total != c.tasks {
				t.Fatalf("%+v: %v", c, err)
			}
			seen, offset = seen+len(p.Tasks), p.NextOffset
		}
		if pages != c.pages || seen != c.tasks {
			t.Errorf("%+v: %d tasks on %d pages", c, seen, pages)
		}
		for _, offset := range []int{-1, c.tasks + 1} {
			if _, err := pageOf(tasks, offset); err == nil {
				t.Errorf("%+v: the offset %d gave a page", c, offset)
			}
		}
	}
}

func FuzzOperationArguments(f *testing.F) {
	for _, seed := range []string{`{}`, `null`, `{"percent":8e1}`, `{"temperature":21.25,"alias":null}`, `{"value":"a","locale":"de-DE"}`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, arguments []byte) {
		for _, op := range operation.All {
			schema := operationSchema(op)
			var args operationArgs
			if decodeArguments(schema, arguments, &args) != nil {
				continue
			}
			for name := range args.Params {
				if schema.Properties[name] == nil {
					t.Fatalf("%s took the argument %q", op.Name, name)
				}
			}
		}
	})
}
