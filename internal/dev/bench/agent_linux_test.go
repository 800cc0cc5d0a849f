package bench

import (
	"bufio"
	"bytes"
	"fmt"
	"path/filepath"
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

func (h *host) bridgeProgram(args ...string) func() {
	return func() {
		if output, err := h.Command("ipc-bridge", args...).CombinedOutput(); err != nil {
			h.b.Fatalf("%v: %s", err, output)
		}
	}
}

// mcp speaks the protocol by hand, so that no client library's time is counted.
func (h *host) mcp(dir string) (call func(tool, arguments string) func()) {
	server := h.Command("ipc-bridge", "agent", "mcp", "--dir", dir)
	in, inErr := server.StdinPipe()
	out, outErr := server.StdoutPipe()
	expect.OK(h.b, inErr, outErr, server.Start())
	h.b.Cleanup(func() { expect.OK(h.b, in.Close(), server.Wait()) })
	answers, id := bufio.NewReaderSize(out, 1<<20), 0
	request := func(method, params string) {
		id++
		h.ok(fmt.Fprintf(in, `{"jsonrpc":"2.0","id":%d,"method":%q,"params":%s}`+"\n", id, method, params))
		answer, err := answers.ReadSlice('\n')
		if err != nil || !bytes.Contains(answer, []byte(`"result":`)) || bytes.Contains(answer, []byte(`"isError":true`)) {
			h.b.Fatalf("%v: %s", err, answer)
		}
	}
	request("initialize", `{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"bench","version":"0"}}`)
	h.ok(fmt.Fprintln(in, `{"jsonrpc":"2.0","method":"notifications/initialized"}`))
	return func(tool, arguments string) func() {
		return func() { request("tools/call", `{"name":"`+tool+`","arguments":`+arguments+`}`) }
	}
}

func BenchmarkAgent(b *testing.B) {
	h := newHost(b)
	h.withCars(1, false)
	h.withHarness(0)
	h.start().allowAlways()
	h.byFile("owner", ipc.ScheduleTask{TaskID: "t", Prompt: brief, ScheduleType: "cron", ScheduleValue: "0 9 * * *"})()
	dir := filepath.Join(h.IPCDir, "owner")
	for _, call := range agentCalls {
		b.Run("command "+call.name, func(b *testing.B) {
			h := h.within(b)
			compare(b, "`ipc-bridge agent`: "+call.name, h.bridgeProgram(append([]string{"agent", "--dir", dir}, call.words...)...),
				h.bridgeProgram("--version"), h.byFile("owner", call.files...))
		})
		b.Run("MCP "+call.name, func(b *testing.B) {
			h := h.within(b)
			compare(b, "MCP: "+call.name, h.mcp(dir)(call.tool, call.arguments), h.byFile("owner", call.files...))
		})
	}
}

// within is the same host, for a sub-benchmark whose watches should end with it.
func (h host) within(b *testing.B) *host {
	h.b = b
	return &h
}
