package harness

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/host-authority/host-authority/internal/confine/sandbox"
	"github.com/host-authority/host-authority/internal/core"
	"github.com/host-authority/host-authority/internal/core/approval"
	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/core/gate"
	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/core/settings"
	"github.com/host-authority/host-authority/internal/core/state"
	"github.com/host-authority/host-authority/internal/dev/coretest"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/sample"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// rig is a runner on a real data directory, with the sample harness and the trusted group family.
type rig struct {
	*Broker
	t          testing.TB
	config     *settings.Settings
	notes      *sample.Harness
	shut, stop func()
	calls      sync.WaitGroup
}

func newRig(t testing.TB, configure ...func(*settings.Settings)) *rig {
	t.Helper()
	r := &rig{t: t, config: coretest.Settings(t)}
	r.notes = expect.Must(sample.Install(filepath.Join(filepath.Dir(r.config.DataDir), "tools")))
	r.config.HarnessRegistry = r.notes.Registry
	for _, change := range configure {
		change(r.config)
	}
	r.open()
	coretest.AddGroup(t, r.core, "family", group.Trusted)
	return r
}

func (r *rig) open() {
	var c *core.Core
	c, r.shut = coretest.Open(r.t, r.config)
	r.Broker = New(c)
	serving, stop := context.WithCancel(context.Background())
	r.stop = stop
	expect.OK(r.t, r.Start(serving))
	r.t.Cleanup(func() {
		r.stop()
		r.calls.Wait()
	})
}

func (r *rig) restart() {
	r.stop()
	r.calls.Wait()
	r.shut()
	r.open()
}

func call(id, subcommand string, args ...string) Request {
	return Request{Request: gate.Request{Folder: "family", ID: id, WrittenAt: time.Now()}, Name: sample.Name, Subcommand: subcommand, Args: args}
}

// delivery is a call that is under way.
type delivery struct {
	t      testing.TB
	leave  context.CancelFunc
	done   chan struct{}
	result sandbox.Result
	err    error
}

func (r *rig) send(request Request) *delivery {
	ctx, leave := context.WithCancel(r.t.Context())
	d := &delivery{t: r.t, leave: leave, done: make(chan struct{})}
	r.calls.Go(func() {
		defer close(d.done)
		d.result, d.err = r.Run(ctx, request)
	})
	return d
}

// ends waits for the call to end with the code, which is empty for a result.
func (d *delivery) ends(want refusal.Code) sandbox.Result {
	d.t.Helper()
	select {
	case <-d.done:
	case <-time.After(expect.Patience):
		d.t.Fatal("the call did not end")
	}
	expect.Refused(d.t, d.err, want)
	return d.result
}

// ask sends the request and waits until the owner is asked about it.
func (r *rig) ask(request Request) (d *delivery, question *approval.Question) {
	r.t.Helper()
	d = r.send(request)
	expect.Eventually(r.t, "the owner is asked", func() bool {
		select {
		case <-d.done:
			r.t.Fatalf("nobody was asked: %+v, %v", d.result, d.err)
		default:
		}
		for _, question = range r.core.Desk.Pending() {
			if question.RequestID == request.ID && question.Group.Folder == request.Folder {
				return true
			}
		}
		return false
	})
	return d, question
}

func (r *rig) answer(question *approval.Question, answer approval.State) {
	r.t.Helper()
	_, err := r.core.Desk.Answer(question.ID, answer, "test")
	expect.OK(r.t, err)
}

func (r *rig) approved(request Request, answer approval.State) *delivery {
	r.t.Helper()
	d, question := r.ask(request)
	r.answer(question, answer)
	return d
}

// allowAlways leaves a standing rule, and an empty book.
func (r *rig) allowAlways(folder, subcommand string) {
	r.t.Helper()
	request := call("always-"+subcommand, subcommand, ".")
	request.Folder = folder
	r.approved(request, approval.Always).ends("")
	expect.OK(r.t, os.RemoveAll(r.inWorkspace(folder, sample.Book)))
}

func (r *rig) inWorkspace(folder, name string) string {
	return filepath.Join(r.core.Stores.Workspaces.Path(), folder, name)
}

func (r *rig) book(folder string) string {
	text, err := os.ReadFile(r.inWorkspace(folder, sample.Book))
	if !errors.Is(err, fs.ErrNotExist) {
		expect.OK(r.t, err)
	}
	return string(text)
}

func (r *rig) wantBook(want string) {
	r.t.Helper()
	expect.Equal(r.t, r.book("family"), want)
}

func (r *rig) awaitLines(folder string, lines int) {
	r.t.Helper()
	expect.Eventually(r.t, "the runs have started", func() bool { return strings.Count(r.book(folder), "\n") >= lines })
}

func (r *rig) letGo(folder string) {
	expect.OK(r.t, os.WriteFile(r.inWorkspace(folder, "go"), nil, 0o600))
}

// install replaces the harness's code.
func (r *rig) install(script string) {
	expect.OK(r.t, os.WriteFile(r.notes.Script, []byte(script), 0o600))
}

func (r *rig) events(id string) (events []audit.Record) {
	for _, record := range coretest.Events(r.t, r.config, audit.Filter{Kind: audit.KindHarness}) {
		if record.Request == id {
			events = append(events, record)
		}
	}
	return events
}

func (r *rig) awaitEvents(id string, count int) {
	r.t.Helper()
	expect.Eventually(r.t, "the events are logged", func() bool { return len(r.events(id)) >= count })
}

func (r *rig) holdingTheDatabase(meanwhile func()) {
	expect.OK(r.t, r.core.DB.Read(func(*state.Tx) error {
		meanwhile()
		return nil
	}))
}

func (r *rig) exec(statement string, args ...any) {
	expect.OK(r.t, r.core.DB.Write(func(tx *state.Tx) error {
		_, err := tx.Exec(statement, args...)
		return err
	}))
}

// queue is send, and returns once the request has a place in a queue.
func (r *rig) queue(request Request) *delivery {
	queued := make(chan struct{})
	announce := sync.OnceFunc(func() { close(queued) })
	request.OnWait = func(gate.Wait) { announce() }
	d := r.send(request)
	<-queued
	return d
}

// holdEveryTurn keeps any run from starting until release.
func (r *rig) holdEveryTurn() (release func()) {
	var places []*gate.Place
	for range sandbox.MaxRunning {
		places = append(places, r.turns.Join(struct{}{}, time.Now()))
	}
	return func() {
		for _, place := range places {
			place.Leave()
		}
	}
}
