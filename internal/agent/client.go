// Package agent is the container's end of the file protocol. It offers each of
// the host's powers as commands and as MCP tools, works through task files and
// snapshots alone, and sends no request twice.
package agent

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

const (
	// claimTimeout is how long the bridge has to take a request. The authority
	// would refuse a control or a run that is any older.
	claimTimeout = 45 * time.Second
	// hostTimeout is for a request that needs neither a car nor the owner.
	hostTimeout = 40 * time.Second
	// withdrawTimeout is how long the host has to say that a withdrawal came in time.
	withdrawTimeout = 5 * time.Second

	minPoll, maxPoll                = 100 * time.Microsecond, 100 * time.Millisecond
	firstProgress, progressInterval = time.Second, 5 * time.Second
)

// Client sends requests to the host. The zero value works in any container, and
// is safe for concurrent use.
type Client struct {
	// Dir is a group's IPC directory on the host, for a caller outside a
	// container. Snapshots are never read from it.
	Dir string
	// Timeout, unless it is zero, replaces each request's own timeout.
	Timeout time.Duration
	// Settle is how long a control keeps reading state that does not show it yet.
	Settle time.Duration

	onProgress func(waitingFor string)
	listing    *taskListing // nil unless tasks are listed in pages
}

func (c Client) progress(waitingFor string) {
	if c.onProgress != nil {
		c.onProgress(waitingFor)
	}
}

// request is one task file, and how to wait for its reply.
type request struct {
	id         string // made by ask if empty
	body       ipc.Body
	hasEffect  bool
	isTask     bool
	timeout    time.Duration
	waitingFor string
	waitFile   *waitFile // set by ask
}

func (r request) fileName() string { return "agent-" + r.id + ipc.RequestSuffix }

func (r request) badReply(err error) error {
	return unknown(r.hasEffect).errorf(codeBadReply, "the reply cannot be read: %v", err)
}

// ask sends the request once and returns its reply. A refusal is an error.
func (c Client) ask(ctx context.Context, r request) (*ipc.RawReply, error) {
	m, err := openMailbox(c.Dir)
	if err != nil {
		return nil, err
	}
	defer m.tasks.Close()
	defer m.replies.Close()
	if ctx.Err() != nil {
		return nil, failed.errorf(refusal.Withdrawn, "interrupted before the request was sent; nothing was done")
	}
	if r.isTask {
		if err := c.checkTasksOn(); err != nil {
			return nil, err
		}
	}
	if r.id == "" {
		r.id = ipc.NewID()
	}
	_ = m.replies.Remove(ipc.ReplyName(r.id)) // an earlier use of the id may have left its reply unread
	if ipc.CanWithdraw(r.body) {
		if r.waitFile, err = newWaitFile(m.replies, r.id); err != nil {
			return nil, failed.errorf(codeNoChannel, "%v; nothing was sent", err)
		}
		defer r.waitFile.withdraw()
	}
	if err := m.send(r); err != nil {
		return nil, err
	}
	file, err := c.await(ctx, m, r)
	if err != nil {
		return nil, err
	}
	reply, err := ipc.ParseReply(file)
	if err != nil {
		return nil, r.badReply(err)
	}
	if refused := reply.Error; refused != nil {
		message := refused.Message
		if refused.Code == refusal.ApprovalPending && r.waitFile.status() == ipc.WaitsForAbsentOwner {
			message += " As it is, " + noChannelAdvice + "."
		}
		return nil, outcomeOf(refused.Code, r.hasEffect).errorf(refused.Code, "%s", message)
	}
	return &reply, nil
}

// askFor is ask for a reply whose data is a T.
func askFor[T any](ctx context.Context, c Client, r request) (*T, error) {
	reply, err := c.ask(ctx, r)
	if err != nil {
		return nil, err
	}
	var data *T
	if err := json.Unmarshal(reply.Data, &data); err != nil {
		return nil, r.badReply(err)
	}
	if data == nil {
		return nil, r.badReply(errors.New("its data is null"))
	}
	return data, nil
}

// await returns the reply's bytes. If ctx or the time ends first, it withdraws the request.
func (c Client) await(ctx context.Context, m *mailbox, r request) ([]byte, error) {
	sent := time.Now()
	nextProgress, reported := firstProgress, r.waitingFor
	for {
		if file, answered, err := m.poll(ctx, r, sent); answered {
			return file, err
		}
		waited := time.Since(sent)
		givingUp := ctx.Err() != nil || waited >= cmp.Or(c.Timeout, r.timeout)
		// The bridge claims a task file by moving it, so one that can be removed was never claimed.
		// check: only-unclaimed-request-withdrawn
		if (givingUp || waited >= claimTimeout) && m.tasks.Remove(r.fileName()) == nil {
			return nil, failed.errorf(refusal.Withdrawn, "the host had not taken the request after %s, so it was "+
				"withdrawn and nothing was done; the bridge may be stopped or busy, or this power turned off",
				waited.Round(maxPoll))
		}
		if givingUp {
			return m.withdraw(r, waited.Round(maxPoll))
		}
		if waitingFor := r.describeWait(); waited >= nextProgress || waitingFor != reported {
			c.progress(waitingFor)
			nextProgress, reported = waited+progressInterval, waitingFor
		}
	}
}

// describeWait completes "waiting for". The host does not say when the owner has answered.
func (r request) describeWait() string {
	const owner = "the owner's approval, and then for "
	switch r.waitFile.status() {
	case ipc.WaitsForOwner:
		return owner + r.waitingFor
	case ipc.WaitsForAbsentOwner:
		return owner + r.waitingFor + "; " + noChannelAdvice
	}
	return r.waitingFor
}

// withdraw gives up a request that the bridge has taken. Only the reply can say
// whether that was in time.
func (m *mailbox) withdraw(r request, waited time.Duration) ([]byte, error) {
	if r.waitFile == nil {
		return nil, r.noReply(waited)
	}
	r.waitFile.withdraw()
	for since := time.Now(); time.Since(since) < withdrawTimeout; {
		if file, answered, err := m.poll(context.Background(), r, since); answered {
			return file, err
		}
	}
	return nil, unconfirmed.errorf(codeNoReply, "the request %s was withdrawn after %s, but the host has not said "+
		"that this was in time; it may have begun, so do not send it again; check the current state and tell the owner",
		r.id, waited)
}

// poll sleeps, and then takes the reply if it is there. A mount in a virtual
// machine may deliver no file events.
func (m *mailbox) poll(ctx context.Context, r request, since time.Time) (file []byte, answered bool, err error) {
	// Sleeping for a tenth of the time so far keeps a quick reply quick and a long wait cheap.
	select {
	case <-time.After(min(max(time.Since(since)/10, minPoll), maxPoll)):
	case <-ctx.Done():
	}
	name := ipc.ReplyName(r.id)
	file, _, err = m.replies.Read(name, heldfs.Rule{MaxBytes: ipc.MaxReplyBytes})
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, heldfs.ErrChanged) {
		return nil, false, nil
	}
	_ = m.replies.Remove(name) // the bridge clears away a reply that stays
	if err != nil {
		return nil, true, r.badReply(err)
	}
	return file, true, nil
}

func (r request) noReply(waited time.Duration) error {
	advice := "try again later"
	if r.hasEffect {
		advice = "it may still take effect, so do not send it again; check the current state and tell the owner"
	}
	return unknown(r.hasEffect).errorf(codeNoReply,
		"the host took the request %s and had not answered after %s; %s", r.id, waited, advice)
}

// mailbox is the two directories through which a session talks to the host.
type mailbox struct {
	session        ipc.Session
	tasks, replies *heldfs.Dir
}

func openMailbox(hostDir string) (*mailbox, error) {
	sessionName := os.Getenv(ipc.SessionVariable)
	session, err := ipc.ParseSession(sessionName)
	if err != nil {
		return nil, failed.errorf(codeNoChannel, "%s: %v", ipc.SessionVariable, err)
	}
	path, input := ipc.ContainerDir, ipc.ContainerInput
	if hostDir != "" {
		path, input = hostDir, session.InputDir()
	}
	m := &mailbox{session: session}
	root, err := heldfs.Open(path)
	if err == nil {
		defer root.Close()
		m.replies, err = root.OpenDir(input)
	}
	if err != nil {
		return nil, failed.errorf(codeNoChannel,
			"%v; run this in a container that is mounted as authority mounts prints", err)
	}
	m.tasks, err = root.OpenDir(ipc.TasksDir)
	if err != nil {
		m.replies.Close()
		if errors.Is(err, fs.ErrNotExist) {
			return nil, denied.errorf(refusal.Denied,
				"this container has no tasks directory, as befits an untrusted group; only the owner can change that")
		}
		return nil, failed.errorf(codeNoChannel, "%v", err)
	}
	// Some hosts name the session only to their own tools, but the mount shows which it is.
	if sessionName == "" && isMountedFrom(m.replies, root, ipc.MaintenanceSession.InputDir()) {
		m.session = ipc.MaintenanceSession
	}
	return m, nil
}

func isMountedFrom(dir, parent *heldfs.Dir, name string) bool {
	mounted, err := dir.Stat()
	source, sourceErr := parent.Lstat(name)
	return err == nil && sourceErr == nil && mounted.ID == source.ID
}

func (m *mailbox) send(r request) error {
	request := ipc.Request{ID: r.id, Session: m.session, Body: r.body}
	if r.waitFile != nil {
		request.WaitFile = &r.waitFile.WaitFile
	}
	file, err := request.Encode()
	if err != nil {
		return invalidf("the request must be text in UTF-8: %w", err)
	}
	if len(file) > ipc.MaxRequestBytes {
		return refusal.TooLarge.Errorf("the request is %d bytes and the limit is %d", len(file), ipc.MaxRequestBytes)
	}
	temporary := r.fileName() + ".tmp"
	err = m.tasks.Write(temporary, heldfs.WriteOptions{}, file)
	if err == nil {
		err = m.tasks.Rename(temporary, m.tasks, r.fileName())
	}
	if err != nil {
		_ = m.tasks.Remove(temporary)
		return failed.errorf(codeNoChannel, "%v; nothing was sent", err)
	}
	return nil
}
