package agent

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/spf13/cobra"

	"github.com/host-authority/host-authority/internal/agent/taskproof"
	"github.com/host-authority/host-authority/internal/base/printable"
	"github.com/host-authority/host-authority/internal/cli/command"
	"github.com/host-authority/host-authority/internal/wire/schedule"
)

// snapshotTools answer from the task snapshot, and send the host nothing.
var snapshotTools = heading{members: []toolset{
	tool[taskQuery, taskPage]{
		name: "list_tasks", effect: readOnly,
		description: "List the tasks that this group may see. If there is a next_offset, there are more.",
		use:         "list", short: "List the tasks in this group's snapshot", example: "tasks list",
		bind: bindTaskQuery, call: Client.listTasks, print: printTasks,
	},
	tool[freshness, taskproof.Declaration]{
		name: "task_capabilities", effect: readOnly,
		description: "Tell whether the host declares that tasks can follow the owner's time zone.",
		use:         "capabilities", short: "Tell whether the host declares that tasks can follow the owner's zone",
		example: "tasks capabilities", call: Client.capabilities,
		bind: func(cmd *cobra.Command, f *freshness) {
			bindSince(cmd, &f.Since, "hold unless the snapshot is at least this new (default: a day ago)")
		},
		print: func(cmd *cobra.Command, d *taskproof.Declaration) error {
			const format = "declared: %v\nfloating_once: %v\nfloating_cron: %v"
			return printResult(cmd, d, format, d.Declared, d.FloatingOnce, d.FloatingCron)
		},
	},
	// MCP has one tool for all claims, and the command line has a command for each.
	tool[claim, proof]{
		name: "verify_task", effect: readOnly, call: Client.verify,
		description: "Prove from the host's snapshot what happened to a task, or hold with a reason.",
	},
	heading{"verify", "Prove from the snapshot what happened to a task, or hold", []toolset{
		claimCommand("created", "The task is active and exactly as intended", needSince, needTask, allowGroup),
		claimCommand("watcher", "This group's isolated task runs exactly this script", needSince, needTask, needScript),
		claimCommand("absent", "No task has this id", needSince),
		claimCommand("cancelled", "The receipt says that the task is gone, and it is", needReceipt),
		claimCommand("cancel-again", "The last cancellation surely failed, so one more is safe", needReceipt, needTask),
		claimCommand("due", "This run is the host's dispatch of this floating task", needTask),
	}},
}}

func bindSince(cmd *cobra.Command, since *time.Time, help string) {
	cmd.Flags().TimeVar(since, "since", time.Time{}, []string{time.RFC3339}, help)
}

type taskQuery struct {
	Since  time.Time `json:"since,omitzero" jsonschema:"hold unless the snapshot is at least as new as this RFC 3339 time"`
	Group  string    `json:"group,omitempty" jsonschema:"only this folder's tasks"`
	TaskID string    `json:"task_id,omitempty" jsonschema:"only this task"`
	Offset int       `json:"offset,omitzero" jsonschema:"the next_offset of the page before"`
}

func bindTaskQuery(cmd *cobra.Command, query *taskQuery) {
	bindSince(cmd, &query.Since, "hold unless the snapshot is at least this new")
	cmd.Flags().StringVar(&query.Group, "group", "", "only this folder's tasks")
	cmd.Flags().StringVar(&query.TaskID, "id", "", "only this task")
}

// MCP lists tasks in pages, because main may see more than fit in a model's context.
// Each is whole JSON, and within pageBytes unless it is a single task.
const pageTasks, pageEnvelopeBytes = 100, 100

type taskPage struct {
	Tasks      []taskproof.Task `json:"tasks"`
	Total      int              `json:"total"`                // on all pages
	NextOffset int              `json:"next_offset,omitzero"` // present if there are more
}

func (c Client) listTasks(_ context.Context, query taskQuery) (*taskPage, error) {
	if c.listing != nil {
		return c.listing.page(query, findTasks)
	}
	tasks, err := findTasks(query)
	if err != nil {
		return nil, err
	}
	return &taskPage{Tasks: tasks, Total: len(tasks)}, nil
}

func findTasks(query taskQuery) ([]taskproof.Task, error) {
	tasks, err := taskproof.NewReader().List(query.Since)
	return slices.DeleteFunc(tasks, func(t taskproof.Task) bool {
		return query.Group != "" && t.Folder != query.Group || query.TaskID != "" && t.ID != query.TaskID
	}), err
}

// taskListing keeps the tasks between one page and the next. The snapshot is then
// parsed once, and a change to it makes the pages neither skip nor repeat a task.
type taskListing struct {
	mu    sync.Mutex
	next  taskQuery
	tasks []taskproof.Task // nil after the last page
}

func (l *taskListing) page(query taskQuery, find func(taskQuery) ([]taskproof.Task, error)) (_ *taskPage, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	query.Since = query.Since.UTC() // so that equal times compare equal
	tasks := l.tasks
	l.tasks = nil
	if tasks == nil || query != l.next {
		if tasks, err = find(query); err != nil {
			return nil, err
		}
	}
	page, err := pageOf(tasks, query.Offset)
	if err == nil && page.NextOffset > 0 {
		query.Offset = page.NextOffset
		l.next, l.tasks = query, tasks
	}
	return page, err
}

func pageOf(tasks []taskproof.Task, offset int) (*taskPage, error) {
	if offset < 0 || offset > 0 && offset >= len(tasks) {
		return nil, invalidf("the offset %d is not among the %d tasks", offset, len(tasks))
	}
	end := offset
	for size := pageEnvelopeBytes; end < min(len(tasks), offset+pageTasks); end++ {
		encoded, err := json.Marshal(tasks[end])
		if err != nil {
			return nil, err
		}
		size += len(printable.JSON(encoded)) + len(",")
		if size > pageBytes && end > offset {
			break
		}
	}
	page := &taskPage{Tasks: tasks[offset:end], Total: len(tasks)}
	if end < len(tasks) {
		page.NextOffset = end
	}
	return page, nil
}

func printTasks(cmd *cobra.Command, page *taskPage) error {
	table := command.Table{
		Header: "ID\tGROUP\tSTATUS\tSCHEDULE\tZONE\tNEXT RUN\tPROMPT",
		Empty:  "There are no tasks here. Add one with ipc-bridge agent tasks schedule.",
	}
	return command.List(cmd, page.Tasks, table, func(t taskproof.Task) []string {
		return []string{
			t.ID, t.Folder, t.Status, t.ScheduleType + " " + t.ScheduleValue,
			cmp.Or(t.Timezone, "-"), cmp.Or(t.NextRun, "-"), printable.Cut(t.Prompt, 60),
		}
	})
}

type freshness struct {
	Since time.Time `json:"since,omitzero" jsonschema:"hold unless the snapshot is at least as new as this RFC 3339 time; a day ago by default"`
}

// maxCapabilitiesAge applies if the caller gives no time.
const maxCapabilitiesAge = 24 * time.Hour

func (Client) capabilities(_ context.Context, f freshness) (*taskproof.Declaration, error) {
	if f.Since.IsZero() {
		f.Since = time.Now().Add(-maxCapabilitiesAge)
	}
	return taskproof.NewReader().Discover(f.Since)
}

// claim is something to prove about a task, with the evidence that it needs.
type claim struct {
	Claim     string                `json:"claim" jsonschema:"created, watcher, absent, cancelled, cancel-again, or due for the run that was dispatched"`
	TaskID    string                `json:"task_id"`
	Since     time.Time             `json:"since,omitzero" jsonschema:"the operation's requested_at; for created, watcher and absent"`
	Intended  *taskproof.Definition `json:"intended,omitzero" jsonschema:"the exact task; for all but absent and cancelled"`
	Group     string                `json:"group,omitempty" jsonschema:"for created: the folder that main scheduled it for"`
	Receipt   string                `json:"receipt,omitempty" jsonschema:"the cancellation's receipt as JSON; for cancelled and cancel-again"`
	RequestID string                `json:"request_id,omitempty" jsonschema:"the attempt that the receipt must answer"`
}

// proof is a claim that the snapshot bears out.
type proof struct {
	Claim  string         `json:"claim"`
	TaskID string         `json:"task_id"`
	Due    *taskproof.Due `json:"due,omitzero"`
}

func (c Client) verify(_ context.Context, asked claim) (*proof, error) {
	intent := taskproof.Intent{ID: asked.TaskID, Folder: asked.Group}
	if asked.Intended != nil {
		intent.Definition = *asked.Intended
	}
	intent.ContextMode = cmp.Or(intent.ContextMode, "isolated") // the host's default
	if host := c.abilities(); host != nil && host.Timezone != "" {
		intent.ScheduleValue, intent.Timezone = schedule.Complete(
			intent.ScheduleType, intent.ScheduleValue, intent.Timezone, host.Timezone)
	}
	reader := taskproof.NewReader()
	result := &proof{Claim: asked.Claim, TaskID: asked.TaskID}
	var err error
	switch asked.Claim {
	case "created":
		err = reader.Created(intent, asked.Since)
	case "watcher":
		err = reader.Watcher(intent, asked.Since)
	case "absent":
		err = reader.Absent(asked.TaskID, asked.Since)
	case "cancelled", "cancel-again":
		receipt, parseErr := taskproof.ParseReceipt([]byte(asked.Receipt), asked.RequestID, asked.TaskID)
		if parseErr != nil {
			return nil, parseErr
		}
		if asked.Claim == "cancelled" {
			err = reader.Cancelled(receipt)
		} else {
			err = reader.MayCancelAgain(receipt, intent)
		}
	case "due":
		result.Due, err = reader.Due(intent)
	default:
		err = invalidf("%.40q is not a claim that can be verified", asked.Claim)
	}
	if err != nil {
		return nil, err
	}
	return result, nil
}

// claimCommand verifies one kind of claim. Each of binds adds the flags for one
// piece of evidence, and adds them to the example.
func claimCommand(name, short string, binds ...func(*cobra.Command, *claim)) toolset {
	return tool[claim, proof]{
		effect: readOnly, use: name + " ID", short: short, example: "tasks verify " + name + " morning",
		call: Client.verify, print: printProof,
		bind: func(cmd *cobra.Command, c *claim) {
			c.Claim = name
			bindID(cmd, &c.TaskID)
			for _, bind := range binds {
				bind(cmd, c)
			}
		},
	}
}

func needSince(cmd *cobra.Command, c *claim) {
	bindSince(cmd, &c.Since, "when the operation was requested")
	requireFlags(cmd, "since")
	cmd.Example += ` --since "$REQUESTED_AT"`
}

func needTask(cmd *cobra.Command, c *claim) {
	c.Intended = &taskproof.Definition{}
	bindDefinition(cmd, c.Intended)
	cmd.Example += exampleTask
}

func needScript(cmd *cobra.Command, _ *claim) {
	requireFlags(cmd, "script")
	cmd.Example += " --script ./precheck"
}

func allowGroup(cmd *cobra.Command, c *claim) {
	cmd.Flags().StringVar(&c.Group, "group", "", "the folder that main scheduled it for (default: its own)")
}

func needReceipt(cmd *cobra.Command, c *claim) {
	cmd.Flags().StringVar(&c.Receipt, "receipt", "", "the receipt's `JSON`, as tasks cancel --json prints it")
	cmd.Flags().StringVar(&c.RequestID, "request-id", "", "the attempt that the receipt must answer")
	requireFlags(cmd, "receipt", "request-id")
	cmd.Example += ` --receipt "$RECEIPT" --request-id "$REQUEST_ID"`
}

func printProof(cmd *cobra.Command, p *proof) error {
	switch {
	case p.Due == nil:
		return printResult(cmd, p, "%s: verified %s", p.TaskID, p.Claim)
	case p.Due.Date == "":
		return printResult(cmd, p, "%s: verified due at %s", p.TaskID, p.Due.ScheduledFor)
	}
	const format = "%s: verified due at %s, on %s in %s"
	return printResult(cmd, p, format, p.TaskID, p.Due.ScheduledFor, p.Due.Date, p.Due.Timezone)
}
