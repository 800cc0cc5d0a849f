package runner

import (
	"context"
	"errors"
	"io"
	"os"
	"time"

	"github.com/go-json-experiment/json"
)

// relayTimeout is how long a run's report waits for the last of its output.
const relayTimeout = time.Second

// input is what a command reads on its standard input.
type input struct {
	ID            string `json:"id"`
	Group         string `json:"group"`
	ChatJID       string `json:"chat_jid"`
	Prompt        string `json:"prompt"`
	Script        string `json:"script"`
	ContextMode   string `json:"context_mode"`
	AuthorTier    string `json:"author_tier"`
	ScheduleType  string `json:"schedule_type"`
	ScheduleValue string `json:"schedule_value"`
	ScheduledFor  string `json:"scheduled_for"`
	Timezone      string `json:"timezone"`
	Continuation  string `json:"continuation_cycle_id"`
	DispatchID    string `json:"dispatch_id"`
}

// OnHost is the job that starts the owner's own command, with the task as JSON on its standard input.
// With shareOutput, what it prints also goes to the task's history, which the group reads.
func OnHost(argv []string, shareOutput bool) Job {
	return func(ctx context.Context, run Run) (string, error) {
		t := run.Task
		line, err := json.Marshal(input{
			ID: t.Id, Group: t.Group, ChatJID: t.ChatJid, Prompt: t.Prompt, Script: t.Script,
			ContextMode: t.ContextMode, AuthorTier: t.AuthorTier, ScheduleType: t.ScheduleType,
			ScheduleValue: t.ScheduleValue, ScheduledFor: run.ScheduledFor, Timezone: run.Timezone,
			Continuation: t.ContinuationCycleId, DispatchID: run.DispatchId,
		})
		if err != nil {
			return "", err
		}
		p := process{
			argv: argv, env: run.Env,
			stdin: string(line) + "\n", stdout: os.Stdout, stderr: os.Stderr, grace: run.grace,
		}
		if !shareOutput { // check: host-command-output-not-shared
			return "", p.run(ctx)
		}
		stdout, flushStdout, stdoutErr := relay(io.MultiWriter(run.output, os.Stdout))
		defer flushStdout()
		stderr, flushStderr, stderrErr := relay(io.MultiWriter(run.output, os.Stderr))
		defer flushStderr()
		if err := errors.Join(stdoutErr, stderrErr); err != nil {
			return "", err
		}
		p.stdout, p.stderr = stdout, stderr
		return "", p.run(ctx)
	}
}

// relay returns a pipe whose contents are copied to out. Unlike one that os/exec
// makes, it stays open for a child that the command leaves in the background.
func relay(out io.Writer) (pipe *os.File, flush func(), err error) {
	reader, pipe, err := os.Pipe()
	if err != nil {
		return nil, func() {}, err
	}
	copied := make(chan struct{})
	go func() {
		defer close(copied)
		defer reader.Close()
		_, _ = io.Copy(out, reader) // the command then finds its output closed, as it would without the relay
	}()
	return pipe, func() {
		_ = pipe.Close()
		select {
		case <-copied:
		case <-time.After(relayTimeout):
		}
	}, nil
}
