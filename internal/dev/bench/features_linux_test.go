package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/dev/testbed"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

// feature is one request, in each interface that is given.
type feature struct {
	name, folder string
	want         string // is in every answer
	before       func() // optional, and not timed
	contained    bool

	grpc            func() (proto.Message, error)
	file            func() ipc.Body
	words           string
	tool, arguments string
}

func always(body ipc.Body) func() ipc.Body { return func() ipc.Body { return body } }

// ways returns the interfaces in the order of the table's columns. Each leaves
// the decoding of its answer for later, so that it is not timed.
func (r *rig) ways(f feature) (ways [4]func() any) {
	agent := r.agent
	if f.contained {
		agent = r.contained
	}
	if f.grpc != nil {
		ways[0] = func() any {
			response, err := f.grpc()
			expect.OK(r.b, err)
			return response
		}
	}
	if f.file != nil {
		ask := r.asker(f.folder)
		ways[1] = func() any { return ask(f.file()) }
	}
	if f.words != "" {
		ways[2] = func() any { return r.output(agent(f.folder, append(strings.Fields(f.words), "--json")...)) }
	}
	if f.tool != "" {
		call := r.mcp(agent(f.folder, "mcp"))
		ways[3] = func() any { return call(f.tool, f.arguments) }
	}
	return ways
}

// measure adds a row for each feature. The CPU time, which a busy machine
// changes least, is the mean over all the calls.
func (r *rig) measure(all ...feature) {
	for _, f := range all {
		r.b.Run(f.name, func(b *testing.B) {
			h := r.within(b)
			cpu := func() float64 { return h.sumOver([]int{h.authority.Process.Pid}, "task/*/schedstat", "") }
			ways, times := h.ways(f), [4]samples{}
			var calls, spent float64
			for b.Loop() {
				for i, way := range ways {
					if way == nil {
						continue
					}
					if f.before != nil {
						f.before()
					}
					var answer any
					start := cpu()
					times[i].time(func() { answer = way() })
					calls, spent = calls+1, spent+cpu()-start
					if text := fmt.Sprintf("%s", answer); !strings.Contains(text, f.want) {
						b.Fatalf("way %d does not say %q: %.1000s", i, f.want, text)
					}
				}
			}
			features += "| " + f.name + " |"
			for _, column := range times {
				if column != nil {
					features += fmt.Sprintf(" %.2f", column.ms(50))
				}
				features += " |"
			}
			features += fmt.Sprintf(" %.2f |\n", spent/calls/1e6)
		})
	}
}

// BenchmarkRules has every rule be about the control, and the oldest decide.
func BenchmarkRules(b *testing.B) {
	r, rules := newRig(b), 100**scale
	r.withCars(1, false)
	r.start()
	for i := range rules {
		rule := &pb.AddRulesRequest{Verdict: "deny", Controls: []string{"lock"}, Vin: fmt.Sprintf("5YJ3E1EA7KG%06d", i)}
		if i == 0 {
			rule = &pb.AddRulesRequest{Verdict: "allow", Controls: rule.Controls, Group: "owner"}
		}
		expect.Must(r.Admin.AddRules(b.Context(), rule))
	}
	r.measure(feature{
		name: fmt.Sprintf("A control under %d rules", rules), folder: "owner", want: "true",
		grpc: r.request("owner", lock), file: always(lock), words: "control lock", tool: "control_lock", arguments: "{}",
	})
}

func BenchmarkLargeRead(b *testing.B) {
	r, drives := newRig(b), 1000**scale
	r.Simulator().Edit(simulator.OwnedVIN, func(c *simulator.Car) { c.Drives = drives })
	r.start()
	read := ipc.Vehicle{Method: "GET", Path: red + "/drives", Query: map[string]string{"limit": fmt.Sprint(drives)}}
	r.measure(feature{
		name: fmt.Sprintf("Reading %d drives", drives), folder: "read", want: "energy_used",
		grpc: r.request("read", read), file: always(read), words: fmt.Sprint("read drives --limit ", drives),
		tool: "read_drives", arguments: fmt.Sprintf(`{"limit":%d}`, drives),
	})
}

func BenchmarkDescribe(b *testing.B) {
	r, subcommands := newRig(b), 20**scale
	r.withHarness(0)
	program, listing := filepath.Join(r.Root, "paint", "paint"), ""
	for i := range subcommands {
		listing += fmt.Sprintf("  brush%d  Paint with another brush\n", i)
	}
	script := "#!/bin/sh\n[ $# = 1 ] && echo 'Commands:\n" + listing + "' || echo \"Usage: paint $1 --size N\"\n"
	expect.OK(b, os.Mkdir(filepath.Dir(program), 0o700), os.WriteFile(program, []byte(script), 0o700))
	add := []string{"harness", "add", "--command", program}
	for i := range subcommands {
		add = append(add, "--subcommand", fmt.Sprint("brush", i))
	}
	r.start().Run(add...)
	r.measure(feature{
		name: fmt.Sprintf("Describing a harness of %d subcommands", subcommands), folder: "owner", want: "another brush",
		grpc: func() (proto.Message, error) {
			return r.Agent.ListHarnesses(b.Context(), &pb.ListHarnessesRequest{Group: "owner", Describe: "paint"})
		},
		file: always(ipc.ListHarnesses{Describe: "paint"}), words: "harness describe paint",
		tool: "describe_harness", arguments: `{"name":"paint"}`,
	})
}

// BenchmarkSnapshot has main, which sees every task, read its snapshot. A
// command's time includes the start of its container.
func BenchmarkSnapshot(b *testing.B) {
	since, tasks := time.Now().Add(-time.Second).Format(time.RFC3339), 5000**scale
	r, _ := crowded(b, tasks)
	r.measure(feature{
		name: fmt.Sprintf("Listing %d tasks in a container", tasks), folder: "owner", want: "task-0", contained: true,
		words: "tasks list", tool: "list_tasks", arguments: "{}",
	}, feature{
		name: fmt.Sprintf("A proof among %d tasks in a container", tasks), folder: "owner", want: "absent", contained: true,
		words: "tasks verify absent other --since " + since,
		tool:  "verify_task", arguments: `{"claim":"absent","task_id":"other","since":"` + since + `"}`,
	})
}

func BenchmarkRuns(b *testing.B) {
	tasks := 5000 * *scale
	r, _ := crowded(b, tasks)
	stream, err := r.Admin.DispatchTasks(b.Context(), &pb.DispatchTasksRequest{})
	expect.OK(b, err)
	var run *pb.DispatchTasksResponse
	runAgain := func() {
		if run != nil {
			expect.Must(r.Admin.ReportDispatch(b.Context(), &pb.ReportDispatchRequest{DispatchId: run.DispatchId, Succeeded: true}))
		}
		expect.Must(r.Admin.RunTask(b.Context(), &pb.RunTaskRequest{TaskId: "task-0"}))
		run, err = stream.Recv()
		expect.OK(b, err)
	}
	for range 20 {
		runAgain()
	}
	r.measure(feature{
		name: fmt.Sprintf("A task's history, %d stored", tasks), folder: "g0", want: "succeeded",
		grpc: func() (proto.Message, error) {
			return r.Agent.TaskHistory(b.Context(), &pb.TaskHistoryRequest{Group: "g0", TaskId: "task-0"})
		},
		file: always(ipc.TaskHistory{TaskID: "task-0"}), words: "tasks history task-0",
		tool: "task_history", arguments: `{"task_id":"task-0"}`,
	}, feature{
		name: fmt.Sprintf("A run's claim, %d stored", tasks), folder: "g0", want: "true",
		before: func() {
			runAgain()
			time.Sleep(1200 * time.Millisecond) // the dispatch's own work ends with main's snapshot, a second later
		},
		grpc: func() (proto.Message, error) {
			return r.Agent.ClaimOccurrence(b.Context(), &pb.ClaimOccurrenceRequest{
				Group: "g0", RequestId: ipc.NewID(), TaskId: "task-0", ScheduledFor: run.ScheduledFor,
			})
		},
		file: func() ipc.Body { return ipc.ClaimOccurrence{TaskID: "task-0", ScheduledFor: run.ScheduledFor} },
	})
}

// BenchmarkNotices has five tasks of each group fail, and a plugin carry the notices.
func BenchmarkNotices(b *testing.B) {
	notices := 250 * *scale
	folders := testbed.Folders(notices / 5)
	r := newRig(b).start(folders...)
	r.importTasks("task-", notices, folders, "2020-01-01T09:00:00.000Z")
	channel, channelErr := r.Admin.FollowNotices(b.Context(), &pb.FollowNoticesRequest{Channel: "bench"})
	r.AwaitChannel()
	runs, err := r.Admin.DispatchTasks(b.Context(), &pb.DispatchTasksRequest{})
	expect.OK(b, channelErr, err)
	var deliveries, listings samples
	for range notices {
		run, err := runs.Recv()
		expect.OK(b, err)
		deliveries.time(func() {
			expect.Must(r.Admin.ReportDispatch(b.Context(), &pb.ReportDispatchRequest{DispatchId: run.DispatchId}))
			next, err := channel.Recv()
			expect.OK(b, err)
			receipt := &pb.ReportNoticeRequest{Id: next.GetNotice().GetId(), Submitted: true, MessageId: "1"}
			expect.Must(r.Admin.ReportNotice(b.Context(), receipt))
		})
	}
	for b.Loop() {
		listings.time(func() { expect.Says(b, r.Run("notices", "list"), "submitted") })
	}
	figure(fmt.Sprintf("From a failed run to its notice's receipt, %d notices", notices), "%.2f ms", deliveries.ms(50))
	figure(fmt.Sprintf("`authority notices list`, %d notices", notices), "%.0f ms", listings.ms(50))
}
