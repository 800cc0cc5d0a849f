package load_test

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/host-authority/host-authority/internal/core/state"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/sample"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/power/harness/registry"
	"github.com/host-authority/host-authority/internal/power/task"
	"github.com/host-authority/host-authority/internal/power/vehicle/policy"
	"github.com/host-authority/host-authority/internal/upstream"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

// vast is the size of a sparse file that neither program could hold.
const vast = 8 << 30

// fieldRoom is nearly the most that the bridge passes on of a payload.
const fieldRoom = 255 << 10

func taskFile(kind ipc.Type, id, members string) string {
	return fmt.Sprintf(`{"type":%q,"requestId":%q,%s}`, kind, id, members)
}

func nested(depth int) string { return strings.Repeat("[", depth) + strings.Repeat("]", depth) }

// trials counts inputs, and checks how each ended.
type trials struct {
	*rig
	inputs int
}

func (r *trials) ends(input string, got answer, want string) {
	r.t.Helper()
	if r.inputs++; got.outcome != want {
		r.t.Errorf("%s: got %s, want %s: %.300s", input, got.outcome, want, got.whole())
	}
}

// finish checks that both programs still serve, and that no log kept the inputs.
func (r *trials) finish(from string) {
	r.t.Helper()
	expect.Equal(r.t, r.byFile("read", vehicle("state")).outcome, ok)
	atMost(r.t, "bytes in the programs' logs", len(r.authority.Output())+len(r.bridge.Output()), 64<<10)
	for line := range strings.Lines(r.Run("log", "--json")) {
		atMost(r.t, "bytes in an event", len(line), 16<<10)
	}
	count("limits", "%d inputs from %s; %s", r.inputs, from, r.peaks())
}

func TestAgentPastLimits(t *testing.T) {
	t.Parallel()
	r := &trials{rig: newRig(t)}
	huge := strings.Repeat("7", fieldRoom)
	control := func(name string, change func(*ipc.Vehicle)) ipc.Body { return with(vehicle(name), change) }
	schedule := func(change func(*ipc.ScheduleTask)) ipc.Body { return with(daily(""), change) }
	for _, c := range []struct {
		input string
		body  ipc.Body
		want  string
	}{
		{"path", control("lock", func(v *ipc.Vehicle) { v.Path += huge }), "invalid_request"},
		{"method", control("lock", func(v *ipc.Vehicle) { v.Method += huge }), "invalid_request"},
		{"confirmation", control("lock", func(v *ipc.Vehicle) { v.Confirmation = &huge }), "confirmation"},
		{"parameter name", control("lock", func(v *ipc.Vehicle) { v.Query[huge] = "" }), "invalid_request"},
		{"number", control("set_charge_limit", func(v *ipc.Vehicle) { v.Query["percent"] = huge }), "invalid_request"},
		{"destination", control("share", func(v *ipc.Vehicle) { v.Query["value"] = huge }), "invalid_request"},
		{"drive ids", control("set_drive_tag", func(v *ipc.Vehicle) { v.Body = []byte(`{"drives":"` + huge + `"}`) }), "invalid_request"},
		{"keys in a body", control("set_drive_tag", func(v *ipc.Vehicle) { v.Body = []byte("{" + repeated(`"%d":""`, 90_000) + "}") }), "too_large"},
		{"argument", notes("echo", huge), "too_large"},
		{"arguments", notes("echo", make([]string, 300_000)...), "too_large"},
		{"subcommand", notes(huge), "too_large"},
		{"harness name", ipc.RunHarness{Name: huge, Subcommand: "echo"}, "too_large"},
		{"global flags", ipc.RunHarness{Name: sample.Name, Subcommand: "echo", GlobalFlags: slices.Repeat([]string{"--json"}, 100_000)}, "too_large"},
		{"prompt", schedule(func(s *ipc.ScheduleTask) { s.Prompt = huge }), "too_large"},
		{"script", schedule(func(s *ipc.ScheduleTask) { s.Script = huge }), "too_large"},
		{"task id", daily(huge), "invalid_request"},
		{"task id to cancel", ipc.CancelTask{TaskID: huge}, "invalid_request"},
		{"continuation", schedule(func(s *ipc.ScheduleTask) { s.ContinuationCycleID = huge }), "invalid_request"},
		{"target", schedule(func(s *ipc.ScheduleTask) { s.TargetJID = huge }), "invalid_request"},
		{"schedule type", schedule(func(s *ipc.ScheduleTask) { s.ScheduleType = huge }), "invalid_schedule"},
		{"cron", schedule(func(s *ipc.ScheduleTask) { s.ScheduleValue = repeated("1", 500_000) + " * * * *" }), "invalid_schedule"},
		{"interval", schedule(func(s *ipc.ScheduleTask) { s.ScheduleType, s.ScheduleValue = "interval", huge }), "invalid_schedule"},
		{"zone", schedule(func(s *ipc.ScheduleTask) { s.Timezone = huge }), "invalid_timezone"},
		{"payload", control("share", func(v *ipc.Vehicle) { v.Query["value"] = huge + huge }), "too_large"},
		{"file", schedule(func(s *ipc.ScheduleTask) { s.Timezone = strings.Repeat(huge, 5) }), "too_large"},
	} {
		r.ends(c.input, r.byFile("owner", c.body), c.want)
	}

	for input, c := range map[string]struct {
		kind          ipc.Type
		members, want string
	}{
		"depth": {ipc.TypeTessie, `"payload":` + nested(500_000), "invalid_request"},
		"keys":  {ipc.TypeTessie, repeated(`"%d":0`, 100_000), "invalid_request"},
		"Buffer": {ipc.TypeScheduleTask, `"schedule_type":"interval","schedule_value":"60000","prompt":{"type":"Buffer","data":[` +
			repeated("65", 340_000) + "]}", "too_large"},
	} {
		id := ipc.NewID()
		r.WriteTaskFile("owner", id+".json", []byte(taskFile(c.kind, id, c.members)))
		r.ends(input, r.collect("owner", id), c.want)
	}

	id, draft := ipc.NewID(), r.TaskPath("owner", "draft")
	expect.OK(t, os.WriteFile(draft, []byte(taskFile(ipc.TypeTessie, id, `"payload":"policy"`)), 0o600),
		os.Truncate(draft, vast), os.Rename(draft, draft+".json"))
	r.ends("a vast file", r.collect("owner", id), "too_large")

	r.ends("a call", r.byCall("owner", notes("echo", strings.Repeat(huge, 17))), "ResourceExhausted")
	changes := &pb.ChangeTasksRequest{Changes: slices.Repeat([]*pb.TaskChange{{}}, sized(task.MaxChanges+1, 1_000_000))}
	r.ends("changes in a call", answerOf(r.Agent.ChangeTasks(t.Context(), changes)), "too_large")

	r.standInForOwner()
	book := filepath.Join(r.DataDir, "workspaces", "owner", sample.Book)
	expect.OK(t, os.WriteFile(book, nil, 0o600), os.Truncate(book, sized[int64](mebibyte, authorityCap)))
	output := r.byFile("owner", notes("show"))
	r.ends("a harness's output", output, ok)
	expect.Says(t, output.whole(), `"rc":0`, `"truncated":true`)

	expect.Equal(t, r.sim.Posts(), 0)
	r.finish("an agent, one at a time")
}

// TestBurstsPastLimits has the files waiting when the bridge starts, so that it
// meets them all at once.
func TestBurstsPastLimits(t *testing.T) {
	t.Parallel()
	r := &trials{rig: newRig(t)}
	burst := func(from []string, each int, body ipc.Body) map[string]int {
		r.bridge.Stop()
		var sent [][2]string
		for _, folder := range from {
			for range each {
				sent = append(sent, [2]string{folder, r.Send(folder, ipc.NewID(), body)})
			}
		}
		r.startBridge()
		outcomes := map[string]int{}
		for _, request := range sent {
			outcomes[r.collect(request[0], request[1]).outcome]++
		}
		r.inputs += len(sent)
		r.peaks()
		return outcomes
	}
	sizedTask := func(bytes int) ipc.Body {
		return with(daily(""), func(s *ipc.ScheduleTask) { s.Prompt = strings.Repeat("x", bytes) })
	}
	each := sized(1, 64)
	expect.Equal(t, burst(folders, each, sizedTask(ipc.MaxRequestBytes-1024)), map[string]int{"too_large": 4 * each})
	expect.Equal(t, burst(folders, each, notes("echo", make([]string, 300_000)...)), map[string]int{"too_large": 4 * each})
	if *long {
		argument := strings.Repeat("x", fieldRoom)
		expect.Equal(t, burst(folders[:3], each, notes("echo", argument)), map[string]int{"too_large": 3 * each})

		const fit = task.MaxGroupBytes/ipc.MaxTaskTextBytes - 1 // a record is more than its prompt
		expect.Equal(t, burst(folders[:1], 200, sizedTask(ipc.MaxTaskTextBytes)), map[string]int{ok: fit, "task_limit": 200 - fit})
		expect.Equal(t, burst(folders[1:2], task.MaxGroupTasks+500, daily("")), map[string]int{ok: task.MaxGroupTasks, "task_limit": 500})

		r.sim.Intercept(onRoutes(&simulator.Fault{Body: `{"results":[` + repeated(`{"id":%d}`, 1_100_000) + "]}"}))
		expect.Equal(t, burst(folders[:1], 16, vehicle("drives")), map[string]int{"reply_too_large": 16})
		r.sim.Intercept(nil)
	}
	r.finish("agents, in bursts")
}

func TestProviderPastLimits(t *testing.T) {
	t.Parallel()
	r := &trials{rig: newRig(t)}
	// What is just within the limit on a body costs the most.
	room := sized(ipc.MaxReplyBytes+1024, upstream.MaxBodyBytes-1024)
	raw := func(text string) *simulator.Fault {
		return &simulator.Fault{Drop: true, Raw: "HTTP/1.1 200 OK\r\n" + text}
	}
	results := func(item string) *simulator.Fault {
		return &simulator.Fault{Body: `{"results":[` + repeated(item, room/(len(item)+1)) + "]}"}
	}
	keys := "{" + repeated(`"%07d":0`, room/12) + "}"
	for _, c := range []struct {
		input               string
		fault               *simulator.Fault
		read, control, list string
	}{
		{"a declared length", raw("Content-Length: " + strconv.Itoa(vast) + "\r\n\r\n"), "reply_too_large", "uncertain", "provider"},
		{"a body of no declared length", raw("\r\n" + strings.Repeat(" ", upstream.MaxBodyBytes+1)), "reply_too_large", "uncertain", "provider"},
		{"a header", raw("X-Long: " + strings.Repeat("x", room) + "\r\n\r\n"), "gateway", "uncertain", "gateway"},
		{"interim answers", &simulator.Fault{Drop: true, Raw: strings.Repeat("HTTP/1.1 100 Continue\r\n\r\n", 100_000)}, "gateway", "uncertain", "gateway"},
		{"depth", &simulator.Fault{Body: `{"results":` + nested(room/2) + "}"}, "provider", "uncertain", "provider"},
		{"numbers", results("0"), "reply_too_large", "uncertain", "provider"},
		{"rows", results("{}"), "reply_too_large", "uncertain", "provider"},
		{"keys", &simulator.Fault{Body: keys}, "reply_too_large", "uncertain", "provider"},
		{"keys in a row", &simulator.Fault{Body: `{"results":[` + keys + "]}"}, "reply_too_large", "uncertain", "provider"},
		{"keys in an error", &simulator.Fault{Status: 500, Body: keys}, "500", "uncertain", "provider"},
	} {
		r.sim.Intercept(onRoutes(c.fault))
		r.ends(c.input+" in a read", r.byFile("owner", vehicle("drives")), c.read)
		if *long {
			r.ends(c.input+" after a control", r.byFile("owner", vehicle("flash")), c.control)
		}
		r.sim.Intercept(simulator.Always(c.fault))
		r.ends(c.input+" in the list", r.byFile("owner", vehicle("drives")), c.list)
	}
	r.sim.Intercept(nil)

	for input, set := range map[string]func(simulator.Interceptor){"a lookup": r.sim.InterceptLookup, "a CONNECT": r.sim.InterceptConnect} {
		for _, fault := range []*simulator.Fault{raw("X-Long: " + strings.Repeat("x", room) + "\r\n\r\n"), {Status: 502, Body: keys}} {
			set(simulator.Always(fault))
			r.Try("doctor") // has the route looked up anew
			r.ends("the answer to "+input, r.byFile("owner", vehicle("state")), "gateway")
		}
		set(nil)
	}
	r.finish("Tessie and the gateway")
}

func TestOwnerFilesPastLimits(t *testing.T) {
	t.Parallel()
	r := &trials{rig: newRig(t, func(r *rig) {
		r.OneCLI.APIKeyFile = filepath.Join(r.Root, "key")
		expect.OK(t, os.WriteFile(r.OneCLI.APIKeyFile, []byte(r.OneCLI.APIKey), 0o600))
		r.OneCLI.APIKey = ""
	})}
	// spoil gives the file each of the contents in turn, and then makes it vast.
	spoil := func(path string, check func(input string), contents map[string]string) {
		sound, err := os.ReadFile(path)
		expect.OK(t, err)
		for _, input := range slices.Sorted(maps.Keys(contents)) {
			expect.OK(t, os.WriteFile(path, []byte(contents[input]), 0o600))
			check(input + " in " + filepath.Base(path))
		}
		expect.OK(t, os.Truncate(path, vast))
		check("a vast " + filepath.Base(path))
		expect.OK(t, os.WriteFile(path, sound, 0o600))
	}
	costly := func(list string, limit int) map[string]string {
		return map[string]string{
			"depth":    nested(limit / 2),
			"elements": fmt.Sprintf(`{"version":1,%q:[%s]}`, list, repeated("0", limit/2-32)),
			"keys":     "{" + repeated(`"%06d":0`, limit/11-1) + "}",
		}
	}

	spoil(r.OneCLI.APIKeyFile, func(input string) { r.ends(input, r.byFile("owner", vehicle("state")), "gateway") }, nil)
	spoil(policyPath(r.rig), func(input string) {
		r.ends(input, r.byFile("owner", vehicle("lock")), "policy")
		if *long {
			check := r.Try("policy", "check")
			expect.Equal(t, check.Code, 1)
			atMost(t, "bytes of faults for "+input, len(check.Stdout+check.Stderr), 64<<10)
		}
	}, costly("vehicles", policy.MaxBytes))
	spoil(r.HarnessRegistry, func(input string) { r.ends(input, r.byFile("owner", notes("echo")), "denied") }, costly("harnesses", registry.MaxBytes))

	id := ipc.NewID()
	expect.Equal(t, r.collect("owner", r.Send("owner", id, vehicle("lock"))).outcome, ok)
	entries, err := filepath.Glob(filepath.Join(r.DataDir, state.TessieDir, "command-*"))
	expect.OK(t, err)
	spoil(entries[0], func(input string) {
		r.ends(input, r.collect("owner", r.Send("owner", id, vehicle("lock"))), "uncertain")
	}, nil)

	expect.OK(t, os.WriteFile(r.MountAllowlist, nil, 0o600))
	spoil(r.MountAllowlist, func(string) {
		r.inputs++
		expect.Says(t, r.Try("mounts", "control", "--mount", t.TempDir()+":extra", "--format", "json").Stderr, "limit")
	}, nil)

	expect.Equal(t, r.sim.Posts(), 1)
	r.finish("the owner's files")
}
