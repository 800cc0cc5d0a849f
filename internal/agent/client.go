// Package agent is the container's end of the file protocol: the one
// implementation behind the commands and the MCP tools. It works through task
// files and snapshots alone, and sends no request twice.
//
// A call that has something to show despite an error returns both. Explain
// says what any error means for the caller.
package agent

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"sync"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/wire/ipc"
)

const (
	// claimWait is how long the bridge has to take a request. The authority
	// would refuse a control or a run that is any older.
	claimWait = 45 * time.Second
	// pollEvery serves the mounts that deliver no file events.
	pollEvery = 100 * time.Millisecond
	// Progress is first reported when a wait is no longer brief.
	firstProgress, progressEvery = time.Second, 5 * time.Second

	// DefaultSettle is how far Tessie's cached state typically lags an awake car.
	DefaultSettle = 15 * time.Second
)

// Config is how a Client reaches the host and how long it waits.
type Config struct {
	// Dir is a group's IPC directory as the host has it, for a caller that runs
	// outside a container. It does not move the snapshots.
	Dir string
	// Timeout replaces each kind of request's own wait for its reply.
	Timeout time.Duration
	// Settle is how long a control keeps reading state that does not show it yet.
	Settle time.Duration
}

// Client asks the host for things. It is safe for concurrent use, and keeps two
// directories open from its first request until the process ends.
type Client struct {
	config   Config
	mailbox  func() (*mailbox, error)
	progress func(waitingFor string)
}

// New opens nothing yet, so it works in any container.
func New(config Config) Client {
	return Client{
		config:   config,
		mailbox:  sync.OnceValues(func() (*mailbox, error) { return openMailbox(config.Dir) }),
		progress: func(string) {},
	}
}

// WithProgress is c, calling report now and then during a long wait.
func (c Client) WithProgress(report func(waitingFor string)) Client {
	c.progress = report
	return c
}

// call is one request and how to wait for it.
type call struct {
	id   string
	body ipc.Body
	// effect says that the request changes something.
	effect     bool
	wait       time.Duration
	waitingFor string
}

// ask sends the request once and returns its reply, unless that is a refusal.
func (c Client) ask(ctx context.Context, call call) (ipc.RawReply, error) {
	m, err := c.mailbox()
	if err != nil {
		return ipc.RawReply{}, err
	}
	if ctx.Err() != nil {
		return ipc.RawReply{}, Failed.errorf(codeWithdrawn, "interrupted before the request was sent; nothing was done")
	}
	call.id, call.wait = cmp.Or(call.id, ipc.NewID()), cmp.Or(c.config.Timeout, call.wait)
	event := m.nextEvent()
	if err := m.send(call); err != nil {
		return ipc.RawReply{}, err
	}
	file, err := c.await(ctx, m, call, event)
	if err != nil {
		return ipc.RawReply{}, err
	}
	reply, err := ipc.ParseReply(file)
	if err != nil {
		return reply, call.badReply(err)
	}
	if reply.Error != nil {
		return reply, outcomeOf(reply.Error.Code, call.effect).errorf(string(reply.Error.Code), "%s", reply.Error.Message)
	}
	return reply, nil
}

// askFor is ask for a reply whose data is a T.
func askFor[T any](ctx context.Context, c Client, call call) (*T, error) {
	reply, err := c.ask(ctx, call)
	if err != nil {
		return nil, err
	}
	var data *T
	if err := json.Unmarshal(reply.Data, &data); err != nil || data == nil {
		return nil, call.badReply(cmp.Or(err, errors.New("its data is null")))
	}
	return data, nil
}

func (call call) badReply(err error) error {
	return unknown(call.effect).errorf(codeBadReply, "the reply cannot be read: %v", err)
}

func (call call) fileName() string { return "agent-" + call.id + ipc.RequestSuffix }

// await returns the reply's bytes and removes its file.
func (c Client) await(ctx context.Context, m *mailbox, call call, event <-chan struct{}) ([]byte, error) {
	poll := time.NewTicker(pollEvery)
	defer poll.Stop()
	name, sent, report := ipc.ReplyName(call.id), time.Now(), firstProgress
	for {
		select {
		case <-event:
			event = m.nextEvent() // before looking, so that none is missed
		case <-poll.C:
		case <-ctx.Done():
		}
		file, _, err := m.replies.Read(name, heldfs.Rule{MaxBytes: ipc.MaxReplyBytes})
		if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, heldfs.ErrChanged) {
			_ = m.replies.Remove(name) // one that stays is only litter
			if err != nil {
				return nil, call.badReply(err)
			}
			return file, nil
		}

		waited := time.Since(sent)
		givingUp := ctx.Err() != nil || waited >= call.wait
		// The bridge claims a file by moving it, so only one of us can have it.
		if (givingUp || waited >= claimWait) && m.tasks.Remove(call.fileName()) == nil {
			return nil, Failed.errorf(codeWithdrawn, "the host had not taken the request after %s, so it was withdrawn and nothing was done; the bridge may be stopped or busy, or this power turned off", waited.Round(pollEvery))
		}
		if givingUp {
			return nil, call.noReply(waited)
		}
		if waited >= report {
			c.progress(call.waitingFor)
			report = waited + progressEvery
		}
	}
}

func (call call) noReply(waited time.Duration) error {
	advice := "try again later"
	if call.effect {
		advice = "it may still take effect, so do not send it again; check the current state and tell the owner"
	}
	return unknown(call.effect).errorf(codeNoReply, "the host took the request %s and had not answered after %s; %s", call.id, waited.Round(pollEvery), advice)
}
