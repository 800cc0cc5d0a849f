package ipc_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"pgregory.net/rapid"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

const hexID = "0123456789abcdef0123456789abcdef"

func tessie(payload string) string {
	return `{"type":"tessie_request","requestId":"` + hexID + `","sessionName":"default","payload":` + payload + `}`
}

func harness(payload string) string {
	return `{"type":"cli_anything","requestId":"r1","payload":` + payload + `}`
}

func request(id string, body ipc.Body) ipc.Request {
	return ipc.Request{ID: id, Session: ipc.DefaultSession, Body: body}
}

var sound = map[string]ipc.Request{
	tessie(`"policy"`): request(hexID, ipc.Policy{}),
	tessie(`{"schema_version":1,"method":"GET","path":"/vehicles","query":{},"body":null,"confirmation":null}`): request(hexID,
		ipc.Vehicle{Method: "GET", Path: "/vehicles", Query: map[string]string{}}),
	tessie(`{"schema_version":1,"method":"POST","path":"/p","query":{"a":"1"},"body":{"id":9007199254740993},"confirmation":""}`): request(hexID,
		ipc.Vehicle{Method: "POST", Path: "/p", Query: map[string]string{"a": "1"}, Body: jsontext.Value(`{"id":9007199254740993}`), Confirmation: new("")}),
	harness(`"list"`): request("r1", ipc.ListHarnesses{}),
	harness(`{"name":"n","subcommand":"a b","args":["; x",""],"global_flags":null}`): request("r1", ipc.RunHarness{Name: "n", Subcommand: "a b", Args: []string{"; x", ""}}),
	`{"type":"schedule_task","taskId":"t","prompt":"p","script":null,"schedule_type":"cron","schedule_value":"* * * * *","context_mode":"group",
	  "targetJid":"j","createdBy":"main","timezone":"local","timestamp":"2030-01-01T00:00:00.000Z","sessionName":"other"}` + "\r\n": request("",
		ipc.ScheduleTask{TaskID: "t", Prompt: "p", ScheduleType: "cron", ScheduleValue: "* * * * *", ContextMode: "group", TargetJID: "j", Timezone: "local"}),
	`{"type":"schedule_task","prompt":{"type":"Buffer","data":[195,169]}}`:                 request("", ipc.ScheduleTask{Prompt: "é"}),
	`{"type":"update_task","taskId":"t","isMain":"true","script":"","timezone":null}`:      request("", ipc.UpdateTask{TaskID: "t", Script: new(""), Timezone: new("")}),
	`{"type":"update_task","taskId":"t","prompt":"p","requestId":null}`:                    request("", ipc.UpdateTask{TaskID: "t", Prompt: new("p")}),
	`{"type":"pause_task","taskId":"t","isMain":true,"groupFolder":"main","request_id":1}`: request("", ipc.PauseTask{TaskID: "t"}),
	`{"type":"resume_task","taskId":"t","requestId":"r","sessionName":"maintenance"}`:      {ID: "r", Session: ipc.MaintenanceSession, Body: ipc.ResumeTask{TaskID: "t"}},
	`{"type":"cancel_task","taskId":"t","request_id":"r"}`:                                 request("r", ipc.CancelTask{TaskID: "t"}),
	`{"type":"cancel_task","taskId":"t","requestId":"r"}`:                                  request("r", ipc.CancelTask{TaskID: "t"}),
}

func TestParseRequest(t *testing.T) {
	for file, want := range sound {
		kind, got, err := ipc.ParseRequest([]byte(file))
		if diff := cmp.Diff(want, got); err != nil || diff != "" || !strings.HasPrefix(file, `{"type":"`+string(kind)+`"`) {
			t.Errorf("%s: type %s, error %v\n%s", file, kind, err, diff)
		}
	}
}

// malformed maps each file to the id under which it can still be answered.
var malformed = map[string]string{
	`[`: "", `null`: "", `{}`: "", `{"type":7}`: "", `{"type":"x"} {}`: "", "\ufeff{}": "",
	`{"type":"tessie_request","payload":"policy"}`:                         "",
	`{"type":"tessie_request","requestId":"ABC","payload":"policy"}`:       "ABC",
	`{"type":"cli_anything","requestId":"../x","payload":"list"}`:          "",
	`{"type":"cli_anything","requestId":"a/b","payload":"list"}`:           "",
	`{"type":"pause_task","taskId":"t","requestId":7}`:                     "",
	`{"type":"pause_task","taskId":"t","requestId":""}`:                    "",
	`{"type":"pause_task","taskId":7,"requestId":"r"}`:                     "r",
	`{"type":"pause_task","taskId":"a","taskId":"b"}`:                      "",
	`{"type":"cancel_task","request_id":"a","requestId":"b"}`:              "a",
	`{"type":"schedule_task","requestId":"r","prompt":["text"]}`:           "r",
	`{"type":"schedule_task","prompt":{"type":"Buffer","data":[255]}}`:     "",
	`{"type":"schedule_task","prompt":{}}`:                                 "",
	`{"type":"schedule_task","schedule_value":60000}`:                      "",
	`{"type":"pause_task","requestId":"` + strings.Repeat("a", 129) + `"}`: "",
	tessie(`"list"`): hexID, tessie(`null`): hexID, tessie(`"policy"`) + "x": hexID, tessie("{\"path\":\"\xff\"}"): hexID,
	tessie(`{"schema_version":2,"method":"GET","path":"/v","query":{},"body":null,"confirmation":null}`):         hexID,
	tessie(`{"schema_version":1,"method":"GET","path":"/v","query":{},"body":null}`):                             hexID,
	tessie(`{"schema_version":1,"method":"GET","path":"/v","query":{},"confirmation":null}`):                     hexID,
	tessie(`{"schema_version":1,"method":"GET","path":"/v","query":null,"body":null,"confirmation":null}`):       hexID,
	tessie(`{"schema_version":1,"method":"GET","path":"/v","query":{"a":null},"body":null,"confirmation":null}`): hexID,
	tessie(`{"schema_version":1,"method":"GET","path":"/v","query":{"a":1},"body":null,"confirmation":null}`):    hexID,
	tessie(`{"schema_version":1,"method":"GET","path":"/v","query":{},"body":[],"confirmation":null}`):           hexID,
	tessie(`{"schema_version":1,"method":"GET","path":"/v","query":{},"body":null,"confirmation":null,"url":1}`): hexID,
	harness(`"policy"`): "r1", harness(`{"name":"n","subcommand":"s","args":[null]}`): "r1", harness(`{"name":"n","env":{}}`): "r1",
}

func TestAByteOrderMarkDoesNoHarm(t *testing.T) {
	_, request, err := ipc.ParseRequest([]byte("\ufeff" + `{"type":"cli_anything","requestId":"r","payload":"list"}`))
	expect.OK(t, err)
	expect.Equal(t, request, ipc.Request{ID: "r", Session: ipc.DefaultSession, Body: ipc.ListHarnesses{}})
}

func TestMalformedRequestsKeepOnlyASafeID(t *testing.T) {
	for file, id := range malformed {
		_, got, err := ipc.ParseRequest([]byte(file))
		if err == nil || errors.Is(err, ipc.ErrForeign) || errors.Is(err, ipc.ErrIncomplete) || got.ID != id || got.Body != nil {
			t.Errorf("%s: got %+v, %v; want a fault with id %q", file, got, err, id)
		}
	}
}

func TestWhatJavaScriptReadsAsAnotherTypeIsForeign(t *testing.T) {
	for _, file := range []string{
		`{"type":"register_group","requestId":"r"}`, `{"type":"message","text":"\ud83d","a":1,"a":2}`,
		`{"type":"pause_task","type":"message"}`, `{"type":"Pause_Task"}`,
	} {
		if _, got, err := ipc.ParseRequest([]byte(file)); !errors.Is(err, ipc.ErrForeign) || got.ID != "" {
			t.Errorf("%s: got %+v, %v", file, got, err)
		}
	}
}

func TestEveryStartOfASoundFileIsIncomplete(t *testing.T) {
	for file := range sound {
		for end := range len(strings.TrimSpace(file)) {
			if _, _, err := ipc.ParseRequest([]byte(file[:end])); !errors.Is(err, ipc.ErrIncomplete) {
				t.Fatalf("%s: %v", file[:end], err)
			}
		}
	}
}

func TestWhatIsEncodedIsParsed(t *testing.T) {
	vehicles := rapid.Custom(func(t *rapid.T) ipc.Body {
		return ipc.Vehicle{
			Method: "POST", Path: "/" + rapid.String().Draw(t, "path"), Confirmation: rapid.Make[*string]().Draw(t, "confirmation"),
			Query: rapid.Make[map[string]string]().Draw(t, "query"),
			Body:  rapid.SampledFrom([]jsontext.Value{nil, jsontext.Value(`{"tag":"x"}`)}).Draw(t, "body"),
		}
	})
	bodies := rapid.OneOf(vehicles, bodyOf[ipc.Policy](), bodyOf[ipc.ListHarnesses](), bodyOf[ipc.RunHarness](),
		bodyOf[ipc.ScheduleTask](), bodyOf[ipc.UpdateTask](), bodyOf[ipc.PauseTask](), bodyOf[ipc.ResumeTask](), bodyOf[ipc.CancelTask]())
	expect.Property(t, func(t *rapid.T) {
		want := ipc.Request{ID: ipc.NewID(), Session: ipc.MaintenanceSession, Body: bodies.Draw(t, "body")}
		file, err := want.Encode()
		if err != nil {
			t.Fatal(err)
		}
		_, got, err := ipc.ParseRequest(file)
		if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); err != nil || diff != "" {
			t.Fatalf("%s: %v\n%s", file, err, diff)
		}
	})
}

func bodyOf[T ipc.Body]() *rapid.Generator[ipc.Body] {
	return rapid.Map(rapid.Make[T](), func(body T) ipc.Body { return body })
}

func FuzzParseRequest(f *testing.F) {
	for file := range sound {
		f.Add([]byte(file))
	}
	for file := range malformed {
		f.Add([]byte(file))
	}
	f.Fuzz(func(t *testing.T, file []byte) {
		_, first, err := ipc.ParseRequest(file)
		if first.ID != "" && (!ipc.ValidID(first.ID) || strings.ContainsAny(first.ID, "/.\x00")) {
			t.Fatalf("unsafe id %q", first.ID)
		}
		if err != nil {
			return
		}
		encoded, err := first.Encode()
		expect.OK(t, err)
		_, second, err := ipc.ParseRequest(encoded)
		if again, _ := second.Encode(); err != nil || string(again) != string(encoded) {
			t.Fatalf("%s became %s: %v", encoded, again, err)
		}
	})
}

var replies = map[string]any{
	`{"schema_version":1,"status":503,"data":null,"dispatched_at_epoch":1800000000.25}`: ipc.RawReply{
		SchemaVersion: 1, Status: 503, Data: jsontext.Value("null"), DispatchedAtEpoch: new(1800000000.25),
	},
	`{"schema_version":1,"error":{"code":"busy","message":"` + refusal.Busy.Message() + `"}}`: ipc.Refused(refusal.Busy),
	`{"schema_version":1,"data":{"harnesses":[]}}`:                                            ipc.Answered(ipc.HarnessList{}),
	`{"schema_version":1,"data":{"task_id":"t","next_run":null}}`:                             ipc.Answered(ipc.ChangedTask{TaskID: "t"}),
	`{"schema_version":1,"request_id":"r","task_id":"t","outcome":"absent","observed_at":"x"}`: ipc.Receipt{
		SchemaVersion: 1, RequestID: "r", TaskID: "t", Outcome: "absent", ObservedAt: "x",
	},
}

func TestReplyShapes(t *testing.T) {
	for want, reply := range replies {
		if got, err := json.Marshal(reply); err != nil || string(got) != want {
			t.Errorf("got %s, %v; want %s", got, err, want)
		}
		if _, err := ipc.ParseReply([]byte(want)); err != nil {
			t.Errorf("%s: %v", want, err)
		}
	}
	for _, file := range []string{`{"schema_version":2,"data":1}`, `{"schema_version":1}`, `{"schema_version":1,"data":1,"error":{}}`, `{`} {
		if _, err := ipc.ParseReply([]byte(file)); err == nil {
			t.Errorf("%s was accepted", file)
		}
	}
}

func FuzzParseReply(f *testing.F) {
	for file := range replies {
		f.Add([]byte(file))
	}
	f.Fuzz(func(t *testing.T, file []byte) {
		if reply, err := ipc.ParseReply(file); err == nil && reply.Error == nil && !reply.Data.IsValid() {
			t.Fatalf("%s has neither an error nor data", file)
		}
	})
}
