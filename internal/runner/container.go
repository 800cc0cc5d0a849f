package runner

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"unicode"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/wire/ipc"
)

const (
	// contextVariable tells the agent command the task's context mode.
	contextVariable = "AUTHORITY_TASK_CONTEXT"
	// stepVariable tells the program that enters a container which Step it is for.
	stepVariable = "AUTHORITY_TASK_STEP"
	// maxHostBytes bounds what is kept of that program's own messages.
	maxHostBytes = 900
	// maxVerdictBytes bounds the last line of a precheck.
	maxVerdictBytes = 1 << 20
)

// entryScript is the first thing to run in the container. Only a mount plan sets
// the chat's variable, so this stops a task from running on the host, or in the
// container of a chat that has since been given the folder. The tier is checked
// too, because a precheck can keep its agent waiting until the group is promoted.
// Its NUL byte marks where the container's own output begins.
const entryScript = `printf '\0' >&2
[ "$` + ipc.ChatVariable + `" = "$1" ] || {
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
// A precheck's standard output is read apart, so it gets a NUL byte of its own.
var precheckCommand = []string{"bash", "-c", `printf '\0'; eval "$(cat)"`, "precheck"}

// Step is one of a run's two commands, each of which has a container of its own.
type Step string

// The steps.
const (
	Precheck Step = "precheck"
	Agent    Step = "agent"
)

// Enter returns the words that run a command, put after them, in the folder's container.
type Enter func(folder string, tier group.Tier, step Step) []string

// Container runs a task's precheck, and then the agent, in its group's container.
type Container struct {
	Enter Enter
	// Agent reads the prompt on its standard input.
	Agent []string
}

// Job is a Job.
func (c Container) Job(ctx context.Context, run Run) (detail string, err error) {
	detail, err = c.runSteps(ctx, run)
	switch {
	case errors.Is(err, errNotEntered): // check: host-errors-stay-with-owner
		fmt.Fprintln(run.output, errNotEntered) // its cause can name the host's files
	case err != nil:
		fmt.Fprintln(run.output, err)
	}
	return detail, err
}

func (c Container) runSteps(ctx context.Context, run Run) (detail string, err error) {
	t := run.Task
	tier, err := group.ParseTier(run.GroupTier)
	if err != nil {
		return "", fmt.Errorf("the group's %w", err)
	}
	author, _ := group.ParseTier(t.AuthorTier) // what is not a tier parses as the lowest
	if author < tier {                         // check: text-borrows-no-trust
		return "", fmt.Errorf("its author's tier, %s, is below its group's, %s; schedule it anew", author, tier)
	}
	prompt := t.Prompt + "\n"
	if t.Script != "" {
		// The rest is room for the line's end, and to see that a line is too long.
		printed := &tail{limit: 2 * maxVerdictBytes}
		stdout := &entrySplitter{host: os.Stderr, container: io.MultiWriter(printed, run.output)}
		precheck := process{argv: precheckCommand, stdin: t.Script, stdout: stdout}
		if err := c.runInside(ctx, run, tier, Precheck, precheck); err != nil {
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
	if err := c.runInside(ctx, run, tier, Agent, process{argv: c.Agent, stdin: prompt}); err != nil {
		return "", fmt.Errorf("the agent: %w", err)
	}
	return "", nil
}

var errNotEntered = errors.New("the container did not start")

// runInside runs p in the group's container. Unless p has a stdout, both streams go to the history.
func (c Container) runInside(ctx context.Context, run Run, tier group.Tier, step Step, p process) error {
	// check: runs-only-in-its-own-container
	p.argv = slices.Concat(c.Enter(run.Task.Group, tier, step), []string{
		"sh", "-c", entryScript,
		"sh", run.Task.ChatJid, tier.String(),
		ipc.OccurrenceVariable + "=" + run.Env[ipc.OccurrenceVariable],
		ipc.DispatchVariable + "=" + run.Env[ipc.DispatchVariable],
		contextVariable + "=" + run.Task.ContextMode,
	}, p.argv)
	fromHost := &tail{limit: maxHostBytes}
	stderr := &entrySplitter{host: fromHost, container: run.output}
	p.env, p.stderr, p.grace = map[string]string{stepVariable: string(step)}, stderr, run.grace
	if p.stdout == nil {
		p.stdout = stderr
	}
	err := p.run(ctx)
	if err != nil && !stderr.entered {
		return fmt.Errorf("%w (%w): %s", errNotEntered, err, strings.TrimSpace(fromHost.String()))
	}
	fmt.Fprint(os.Stderr, fromHost.String())
	return err
}

// entrySplitter separates what the host printed on the way into a container from
// what was printed inside, which follows the first NUL byte. Nothing marks the end:
// a mark would have to come from inside, where the task could suppress it.
type entrySplitter struct {
	host, container io.Writer
	entered         bool
}

func (s *entrySplitter) Write(data []byte) (int, error) {
	inside := data
	if !s.entered { // check: host-output-kept-from-history
		var before []byte
		before, inside, s.entered = bytes.Cut(data, []byte{0})
		_, _ = s.host.Write(before) // a lost message must not fail the run
	}
	_, err := s.container.Write(inside)
	return len(data), err
}

var errNoVerdict = errors.New(`the precheck's last line is not JSON such as {"wakeAgent":true}, of at most 1 MiB`)

// parseVerdict reads the last line that a precheck printed. NanoClaw's forks spell its key in two ways.
func parseVerdict(printed string) (wake bool, data *jsontext.Value, err error) {
	printed = strings.TrimRightFunc(printed, unicode.IsSpace)
	line := printed[strings.LastIndexByte(printed, '\n')+1:]
	var verdict struct {
		Camel *bool           `json:"wakeAgent"`
		Snake *bool           `json:"wake_agent"`
		Data  *jsontext.Value `json:"data"`
	}
	err = json.Unmarshal([]byte(strings.TrimSpace(line)), &verdict, jsontext.AllowInvalidUTF8(true))
	given := cmp.Or(verdict.Camel, verdict.Snake)
	switch {
	case err != nil || given == nil || len(line) > maxVerdictBytes:
		return false, nil, errNoVerdict
	case verdict.Snake != nil && *verdict.Snake != *given:
		return false, nil, errors.New("the precheck's wakeAgent and wake_agent disagree")
	}
	return *given, verdict.Data, nil
}
