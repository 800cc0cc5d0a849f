package mcpserver

import (
	"context"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/host-authority/host-authority/internal/agent"
	"github.com/host-authority/host-authority/internal/agent/taskproof"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// addTools adds all but the tools that come from the table of Tessie operations.
func (s server) addTools() {
	addTyped(s, mcp.Tool{Name: "list_vehicles", Annotations: readOnly(external),
		Description: "List this group's role and the vehicles that it may name."},
		func(c agent.Client, ctx context.Context, _ struct{}) (*agent.Fleet, error) { return c.Vehicles(ctx) })

	addTyped(s, mcp.Tool{Name: "list_harnesses", Annotations: readOnly(local),
		Description: "List the command-line tools that the owner has curated, with their subcommands and flags."},
		func(c agent.Client, ctx context.Context, _ struct{}) (*ipc.HarnessList, error) {
			return c.Harnesses(ctx)
		})
	addTyped(s, mcp.Tool{Name: "run_harness", Annotations: destructive(external),
		Description: "Run a harness in the host's sandbox once the owner approves. It shares /workspace/harness with this container."},
		agent.Client.RunHarness)

	addTyped(s, mcp.Tool{Name: "schedule_task", Annotations: additive(),
		Description: "Schedule a new task. An existing task is never overwritten."}, agent.Client.Schedule)
	addTyped(s, mcp.Tool{Name: "update_task", Annotations: destructive(local),
		Description: "Replace the given fields of a task."}, agent.Client.Update)
	addTyped(s, mcp.Tool{Name: "pause_task", Annotations: destructive(local),
		Description: "Keep a task from running until it is resumed."}, agent.Client.Pause)
	addTyped(s, mcp.Tool{Name: "resume_task", Annotations: destructive(local),
		Description: "Let a paused task run again."}, agent.Client.Resume)
	addTyped(s, mcp.Tool{Name: "cancel_task", Annotations: destructive(local),
		Description: "Remove a task for good, and return the host's receipt once the snapshot shows it gone."}, agent.Client.Cancel)

	addTyped(s, mcp.Tool{Name: "list_tasks", Annotations: readOnly(local),
		Description: "List the tasks that this group may see, a page at a time."},
		func(_ agent.Client, _ context.Context, query pageQuery) (*page, error) { return listTasks(query) })
	addTyped(s, mcp.Tool{Name: "task_capabilities", Annotations: readOnly(local),
		Description: "Tell whether the host declares that tasks can follow the owner's time zone."},
		func(_ agent.Client, _ context.Context, in freshness) (*taskproof.Declaration, error) {
			return agent.Capabilities(in.Since)
		})
	addTyped(s, mcp.Tool{Name: "verify_task", Annotations: readOnly(local),
		Description: "Prove from the host's snapshot what happened to a task, or hold with a reason."},
		func(_ agent.Client, _ context.Context, claim agent.Claim) (*agent.Proof, error) {
			return agent.Verify(claim)
		})
}

type freshness struct {
	Since time.Time `json:"since,omitzero" jsonschema:"hold unless the snapshot is at least this new; a day ago by default"`
}

// Main may see more tasks than fit in a model's context.
const (
	pageTasks = 100
	pageBytes = 64 << 10
)

type pageQuery struct {
	agent.TaskQuery
	Offset int `json:"offset,omitzero" jsonschema:"the next_offset of the page before"`
}

type page struct {
	Tasks      []taskproof.Task `json:"tasks"`
	Total      int              `json:"total" jsonschema:"on all pages"`
	NextOffset int              `json:"next_offset,omitzero" jsonschema:"present if there are more"`
}

func listTasks(query pageQuery) (*page, error) {
	tasks, err := agent.Tasks(query.TaskQuery)
	if err != nil {
		return nil, err
	}
	return pageOf(tasks, query.Offset)
}

func pageOf(tasks []taskproof.Task, offset int) (*page, error) {
	if offset < 0 || offset > 0 && offset >= len(tasks) {
		return nil, refusal.InvalidRequest.Errorf("the offset %d is not among the %d tasks", offset, len(tasks))
	}
	end := offset
	for size := 0; end < min(len(tasks), offset+pageTasks) && size < pageBytes; end++ {
		size += len(tasks[end].Prompt) + len(tasks[end].Script)
	}
	p := &page{Tasks: tasks[offset:end], Total: len(tasks)}
	if end < len(tasks) {
		p.NextOffset = end
	}
	return p, nil
}
