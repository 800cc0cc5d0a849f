package bench

import (
	"bufio"
	"bytes"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/wire/ipc"
)

// agentCall is one thing asked in three ways. files are the task files that it
// cannot do without: a lock is confirmed by a read.
type agentCall struct {
	name            string
	files           []ipc.Body
	words           []string
	tool, arguments string
}

var agentCalls = []agentCall{
	{"vehicles", []ipc.Body{vehicleNames}, []string{"vehicles"}, "list_vehicles", "{}"},
	{"state read", []ipc.Body{readState}, []string{"read", "state", "--vin", simulator.OwnedVIN}, "read_state", `{"vin":"` + simulator.OwnedVIN + `"}`},
	{"control", []ipc.Body{lock, readState}, []string{"control", "lock", "--vin", simulator.OwnedVIN, "--alias", "Red"},
		"control_lock", `{"alias":"Red","vin":"` + simulator.OwnedVIN + `"}`},
	{"harness", []ipc.Body{ipc.RunHarness{Name: "notes", Subcommand: "echo"}}, []string{"harness", "run", "notes", "echo"},
		"run_harness", `{"name":"notes","subcommand":"echo"}`},
	{"task change", []ipc.Body{ipc.PauseTask{TaskID: "t"}}, []string{"tasks", "pause", "t"}, "pause_task", `{"task_id":"t"}`},
}

// agent prepares ipc-bridge agent for a group, outside any container.
func (r *rig) agent(folder string, args ...string) *exec.Cmd {
	return r.Command("ipc-bridge", append([]string{"agent", "--dir", filepath.Join(r.IPCDir, folder)}, args...)...)
}

// contained is agent inside the group's container, where it can read the snapshots.
func (r *rig) contained(folder string, args ...string) *exec.Cmd {
	return r.Command("authority", append([]string{"exec", folder, "--", "ipc-bridge", "agent"}, args...)...)
}

func (r *rig) output(cmd *exec.Cmd) string {
	output, err := cmd.CombinedOutput()
	if err != nil {
		r.b.Fatalf("%v: %s", err, output)
	}
	return string(output)
}

var nextCursor = regexp.MustCompile(`call next_page with the cursor \\"([\w-]+)`)

// mcp speaks the protocol by hand, so that no client library's time is counted.
// A call reads on to the last page of a long result, and returns the first.
func (r *rig) mcp(server *exec.Cmd) (call func(tool, arguments string) string) {
	in, inErr := server.StdinPipe()
	out, outErr := server.StdoutPipe()
	expect.OK(r.b, inErr, outErr, server.Start())
	r.b.Cleanup(func() { expect.OK(r.b, in.Close(), server.Wait()) })
	answers, id := bufio.NewReaderSize(out, 1<<20), 0
	request := func(method, params string) string {
		id++
		expect.Must(fmt.Fprintf(in, `{"jsonrpc":"2.0","id":%d,"method":%q,"params":%s}`+"\n", id, method, params))
		answer, err := answers.ReadSlice('\n')
		if err != nil || !bytes.Contains(answer, []byte(`"result":`)) || bytes.Contains(answer, []byte(`"isError":true`)) {
			r.b.Fatalf("%v: %s", err, answer)
		}
		return string(answer)
	}
	request("initialize", `{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"bench","version":"0"}}`)
	expect.Must(fmt.Fprintln(in, `{"jsonrpc":"2.0","method":"notifications/initialized"}`))
	return func(tool, arguments string) string {
		first := request("tools/call", `{"name":"`+tool+`","arguments":`+arguments+`}`)
		for next := nextCursor.FindStringSubmatch(first); next != nil; {
			page := request("tools/call", `{"name":"next_page","arguments":{"cursor":"`+next[1]+`"}}`)
			next = nextCursor.FindStringSubmatch(page)
		}
		return first
	}
}

func BenchmarkAgent(b *testing.B) {
	r := newRig(b)
	r.withCars(1, false)
	r.withHarness(0)
	r.start().allowAlways()
	r.byFile("owner", ipc.ScheduleTask{TaskID: "t", Prompt: brief, ScheduleType: "cron", ScheduleValue: "0 9 * * *"})()
	for _, call := range agentCalls {
		b.Run("command "+call.name, func(b *testing.B) {
			h := r.within(b)
			compare(b, "`ipc-bridge agent`: "+call.name, func() { h.output(h.agent("owner", call.words...)) },
				func() { h.output(h.Command("ipc-bridge", "--version")) }, h.byFile("owner", call.files...))
		})
		b.Run("MCP "+call.name, func(b *testing.B) {
			h := r.within(b)
			tool := h.mcp(h.agent("owner", "mcp"))
			compare(b, "MCP: "+call.name, func() { tool(call.tool, call.arguments) }, h.byFile("owner", call.files...))
		})
	}
}

// within is the same host, for a sub-benchmark whose watches should end with it.
func (r rig) within(b *testing.B) *rig {
	r.b = b
	return &r
}
