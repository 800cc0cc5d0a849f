package agent

import (
	"maps"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/google/jsonschema-go/jsonschema"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/host-authority/host-authority/internal/agent/taskproof"
	"github.com/host-authority/host-authority/internal/wire/operation"
)

// connect serves a client that has no channel, so that a call whose arguments
// are accepted fails with no_channel.
func connect(t *testing.T) *mcp.ClientSession {
	serverEnd, clientEnd := mcp.NewInMemoryTransports()
	if _, err := NewMCPServer(t.Context(), Client{Dir: t.TempDir()}, "test").Connect(t.Context(), serverEnd, nil); err != nil {
		t.Fatal(err)
	}
	session, err := mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(t.Context(), clientEnd, nil)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = session.Close() })
	return session
}

func TestHintsAreHonest(t *testing.T) {
	want := map[string]string{
		"list_vehicles": "read-only", "list_harnesses": "read-only", "list_tasks": "read-only", "task_capabilities": "read-only",
		"verify_task": "read-only", "schedule_task": "additive", "run_harness": "destructive", "update_task": "destructive",
		"pause_task": "destructive", "resume_task": "destructive", "cancel_task": "destructive",
	}
	for _, op := range operation.All {
		if op.Method == "GET" {
			want["read_"+op.Name] = "read-only"
		} else {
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
		`control_lock {"alias":7}`:                                                         false,
		`control_lock {"Alias":"Red"}`:                                                     false,
		`control_set_charge_limit {"percent":50}`:                                          true,
		`control_set_charge_limit {"percent":1e2}`:                                         true,
		`control_set_charge_limit {"percent":49}`:                                          false,
		`control_set_charge_limit {"percent":80.5}`:                                        false,
		`control_set_charge_limit {"percent":"80"}`:                                        false,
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
		if err := json.Unmarshal([]byte(arguments), &instance); err != nil {
			t.Fatal(err)
		}
		if err := schemas[name].Validate(instance); (err == nil) != valid {
			t.Errorf("%s: the schema says %v", call, err)
		}
		result, err := session.CallTool(t.Context(), &mcp.CallToolParams{Name: name, Arguments: jsontext.Value(arguments)})
		if err != nil {
			t.Fatal(err)
		}
		want := map[bool]string{true: "failed (no_channel)", false: "failed (invalid_request)"}[valid]
		if text := result.Content[0].(*mcp.TextContent).Text; !result.IsError || !strings.HasPrefix(text, want) {
			t.Errorf("%s: got %s, want %s", call, text, want)
		}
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
