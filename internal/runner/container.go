package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/wire/ipc"
)

const (
	// contextVariable tells the agent command the task's context mode.
	contextVariable = "AUTHORITY_TASK_CONTEXT"
	// maxVerdictBytes bounds the last line of a precheck.
	maxVerdictBytes = 1 << 20
)

// entryScript is the first thing to run in the container. Only a mount plan sets
// the chat's variable, so this stops a task from running on the host, or in the
// container of a chat that has since been given the folder. The tier is checked
// too, because a precheck can keep its agent waiting until the group is promoted.
const entryScript = `[ "$` + ipc.ChatVariable + `" = "$1" ] || {
	echo "this is not the container of the task's chat; enter it with the plan's environment" >&2
	exit 125
}
[ "$` + ipc.TierVariable + `" = "$2" ] || {
	echo "the group's tier has changed since this run was dispatched" >&2
	exit 125
}
shift 2
exec env "$@"`

// precheckCommand reads the whole script first, so that no command in it can consume the rest.
var precheckCommand = []string{"bash", "-c", `eval "$(cat)"`, "precheck"}

// Container runs a task's precheck, and then the agent, in its group's container.
type Container struct {
	// Enter returns the words that run a command, put after them, in the folder's container.
	Enter func(folder string, tier group.Tier) []string
	// Agent reads the prompt on its standard input.
	Agent []string
}

// Job is a Job.
func (c Container) Job(ctx context.Context, run Run) (detail string, err error) {
	t := run.Task
	tier, err := group.ParseTier(run.GroupTier)
	if err != nil {
		return "", fmt.Errorf("the group's %w", err)
	}
	author, _ := group.ParseTier(t.AuthorTier) // what is not a tier parses as the lowest
	if author < tier {                         // check: text-borrows-no-trust
		return "", fmt.Errorf("its author's tier, %s, is below its group's, %s; schedule it anew", author, tier)
	}
	// check: runs-only-in-its-own-container
	entry := slices.Concat(c.Enter(t.Group, tier), []string{
		"sh", "-c", entryScript,
		"sh", t.ChatJid, tier.String(),
		ipc.OccurrenceVariable + "=" + run.Env[ipc.OccurrenceVariable],
		ipc.DispatchVariable + "=" + run.Env[ipc.DispatchVariable],
		contextVariable + "=" + t.ContextMode,
	})
	inside := func(argv []string, stdin string, stdout io.Writer) error {
		return process{
			argv: slices.Concat(entry, argv), stdin: stdin, stdout: stdout, stderr: run.output, grace: run.grace,
		}.run(ctx)
	}
	prompt := t.Prompt + "\n"
	if t.Script != "" {
		printed := &tail{limit: maxVerdictBytes}
		if err := inside(precheckCommand, t.Script, io.MultiWriter(printed, run.output)); err != nil {
			return "", fmt.Errorf("the precheck: %w", err)
		}
		wake, data, err := parseVerdict(printed.String())
		if err != nil {
			return "", err
		}
		if !wake { // check: precheck-decides
			return "the precheck did not wake the agent", nil
		}
		if data != nil {
			prompt += "\nThe task's precheck reported this data:\n" + data.String() + "\n"
		}
	}
	if err := inside(c.Agent, prompt, run.output); err != nil {
		return "", fmt.Errorf("the agent: %w", err)
	}
	return "", nil
}

var errNoVerdict = errors.New(`the precheck's last line is not JSON such as {"wakeAgent":true}, of at most 1 MiB`)

// parseVerdict reads the last line that a precheck printed. NanoClaw's forks spell its key in two ways.
func parseVerdict(printed string) (wake bool, data *jsontext.Value, err error) {
	printed = strings.TrimSpace(printed)
	line := printed[strings.LastIndexByte(printed, '\n')+1:]
	var verdict struct {
		Camel *bool           `json:"wakeAgent"`
		Snake *bool           `json:"wake_agent"`
		Data  *jsontext.Value `json:"data"`
	}
	err = json.Unmarshal([]byte(line), &verdict, jsontext.AllowInvalidUTF8(true))
	given := cmp.Or(verdict.Camel, verdict.Snake)
	switch {
	case err != nil || given == nil:
		return false, nil, errNoVerdict
	case verdict.Snake != nil && *verdict.Snake != *given:
		return false, nil, errors.New("the precheck's wakeAgent and wake_agent disagree")
	}
	return *given, verdict.Data, nil
}
