package torture_test

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/dev/testbed"
	"github.com/host-authority/host-authority/internal/dev/torture/disk"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// takeReply removes and returns the reply to id, as a client does. It returns
// fs.ErrNotExist if ctx ends, or gone holds, before there is one.
func takeReply(ctx context.Context, groupDir, id string, gone func() bool) ([]byte, error) {
	file := filepath.Join(groupDir, ipc.DefaultSession.InputDir(), ipc.ReplyName(id))
	for ; ; time.Sleep(2 * time.Millisecond) {
		last := ctx.Err() != nil || gone()
		reply, err := os.ReadFile(file)
		if err == nil {
			return reply, os.Remove(file)
		}
		if last || !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
}

// client is an agent with one control under way through the bridge.
type client struct {
	*rig
	id     string
	bridge *disk.Program
	// answered is whether any reply was published, and refused whether one said
	// that nothing was done.
	answered, refused, done bool
}

func (c *client) write(id string, body ipc.Body) {
	c.t.Helper()
	file := expect.Must(ipc.Request{ID: id, Session: ipc.DefaultSession, Body: body}.Encode())
	expect.OK(c.t, c.disk.Put(filepath.Join(c.IPCDir, folder, ipc.TasksDir, id+ipc.RequestSuffix), file))
}

func (c *client) startBridge(fault *disk.Fault) {
	c.t.Helper()
	c.bridge = expect.Must(c.disk.Start(c.Command("ipc-bridge", "serve"), fault))
}

func (c *client) roundTrip(id string, body ipc.Body) {
	c.t.Helper()
	c.write(id, body)
	if _, err := takeReply(c.ctx(), filepath.Join(c.IPCDir, folder), id, c.bridge.Exited); err != nil {
		c.t.Fatalf("the bridge does not serve: %v", err)
	}
}

// listen notes the reply, if one comes before ctx or the bridge ends.
func (c *client) listen(ctx context.Context) {
	c.t.Helper()
	file, err := takeReply(ctx, filepath.Join(c.IPCDir, folder), c.id, c.bridge.Exited)
	if errors.Is(err, fs.ErrNotExist) {
		return
	}
	expect.OK(c.t, err)
	failure := expect.Must(ipc.ParseReply(file)).Error
	c.answered, c.done = true, c.done || failure == nil
	c.refused = c.refused || failure != nil && failure.Code != refusal.Uncertain
}

// kill kills both programs, and notes a reply that was published at the last moment.
func (c *client) kill() {
	c.t.Helper()
	c.disk.Kill()
	c.listen(c.ctx())
}

// cutPower may leave a published reply empty. Its client ran on the same
// machine, so replies are not synced.
func (c *client) cutPower(loss disk.Loss) {
	c.t.Helper()
	expect.OK(c.t, c.disk.CutPower(loss))
	reply := filepath.Join(c.IPCDir, folder, ipc.DefaultSession.InputDir(), ipc.ReplyName(c.id))
	if info, err := os.Stat(reply); err == nil && info.Size() == 0 {
		c.answered = true
		expect.OK(c.t, os.Remove(reply))
	}
}

// finish starts both programs with nothing in the control's way, and waits for
// a later control of the same group, which cannot overtake it.
func (c *client) finish() {
	c.t.Helper()
	c.serve()
	expect.OK(c.t, c.setPaused(false))
	c.startBridge(nil)
	later := "f" + ipc.NewID()[1:]
	c.roundTrip(later, testbed.Share(later))
	c.effects.take(later)
	if !c.answered {
		c.listen(c.ctx())
	}
	c.kill()
	if !c.answered {
		c.t.Fatal("the request was lost")
	}
}

// bridgeTrial has the fault strike a running bridge while it carries a control
// or, if inherited is set, a starting bridge that finds one claimed.
func (r *rig) bridgeTrial(p plan, inherited bool) disk.Trace {
	// Files of the same instant go in order of name.
	c := &client{rig: r, id: "0" + ipc.NewID()[1:]}
	r.serve()
	if inherited {
		c.write(c.id, testbed.Share(c.id))
		c.claimAndDie()
		c.startBridge(&p.fault)
	} else {
		c.startBridge(nil)
		c.roundTrip(ipc.NewID(), ipc.Policy{})
		c.bridge.Set(p.fault)
		c.write(c.id, testbed.Share(c.id))
	}
	if p.fault.Lasting || p.ending == killThenCut {
		c.listen(r.untilStruck(c.bridge))
	} else {
		c.listen(r.ctx())
		if !c.answered && !c.bridge.Exited() {
			r.t.Fatal("the bridge does not get over a passing fault")
		}
	}
	trace := c.bridge.Trace()
	c.kill()
	if p.ending == killThenCut {
		c.finish()
	}
	c.cutPower(p.ending.loss())
	c.finish()

	effects := r.effects.take(c.id)
	switch {
	case len(effects) > 1:
		r.t.Fatalf("the request had %d effects", len(effects))
	case len(effects) == 1 && c.refused:
		r.t.Fatal("a refusal turned into an effect")
	case len(effects) == 0 && c.done:
		r.t.Fatal("the request was acknowledged and had no effect")
	case p.fault.Step == 0 && !c.refused && !c.done:
		r.t.Fatal("the request is uncertain even without a fault")
	}
	return trace
}

// claimAndDie runs a bridge until the authority has heard from it, and kills it
// before there is an answer. The claim is then durable, and will be refused.
func (c *client) claimAndDie() {
	c.t.Helper()
	asked, release := make(chan struct{}), make(chan struct{})
	c.sim.InterceptLookup(func(simulator.Request) *simulator.Fault {
		c.sim.InterceptLookup(nil)
		close(asked)
		<-release
		return nil
	})
	defer close(release)
	c.startBridge(nil)
	select {
	case <-asked:
	case <-c.ctx().Done():
		c.t.Fatal("the bridge does not submit the request")
	}
	c.bridge.Kill()
	expect.OK(c.t, c.setPaused(true))
	expect.OK(c.t, c.disk.SyncAll())
}

func TestBridge(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name              string
		paused, inherited bool
		delicate          []string
	}{
		{name: "bridge with a control"},
		{name: "bridge with a refusal", paused: true, delicate: []string{"sync " + dataDir + "/ipc/.bridge/*"}},
		{name: "bridge start with a claim", inherited: true, delicate: []string{"statx " + dataDir + "/ipc/" + folder}},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			r.watchControls()
			r.serve()
			expect.OK(r.t, r.addGroup())
			expect.OK(r.t, r.setPaused(c.paused))
			r.sweep(c.name, func(p plan) disk.Trace { return r.bridgeTrial(p, c.inherited) }, c.delicate...)
		})
	}
}
