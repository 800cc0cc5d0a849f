package torture_test

import (
	"testing"

	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/torture/disk"
	"github.com/host-authority/host-authority/internal/wire/refusal"
	"github.com/host-authority/host-authority/internal/wire/rpc"
)

// change is a request that alters what the authority stores.
type change struct {
	name string
	// setUp runs once, with the authority serving.
	setUp   func(*rig)
	request func(*rig) error
	inForce func(*rig) bool
	// record is like the event that must be durable whenever the change is in force.
	record audit.Event
	// repeated is how the request is refused once it is in force, if it is.
	repeated refusal.Code
	// keepsFailure is whether a request that met a fault is answered the same ever after.
	keepsFailure bool
	// undo, for a request with an id, reverses the change by another request.
	// The first one, delivered again, must then do nothing.
	undo func(*rig) error
	// delicate is passed to sweep.
	delicate []string
}

// answers is what a caller has been told about one request.
type answers struct{ done, maybeDone bool }

func (a *answers) note(err error) {
	code := rpc.RefusalCode(err)
	a.done = a.done || err == nil
	a.maybeDone = a.maybeDone || code == "" || code == refusal.Uncertain || code == refusal.Internal
}

func sweepChanges(t *testing.T, configure func(*rig), changes []change) {
	t.Parallel()
	for _, c := range changes {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			configure(r)
			r.serve()
			if c.setUp != nil {
				c.setUp(r)
			}
			r.sweep(c.name, func(p plan) disk.Trace { return c.trial(r, p) }, c.delicate...)
		})
	}
}

func (c change) trial(r *rig, p plan) disk.Trace {
	var told answers
	restart := func() {
		r.t.Helper()
		r.serve()
		switch inForce := c.inForce(r); {
		case told.done && !inForce:
			r.t.Fatal("an acknowledged change was lost")
		case inForce && !told.maybeDone:
			r.t.Fatal("a refused change is in force")
		case inForce && !logged(r.durable(), c.record):
			r.t.Fatal("a change is in force and the log does not have it")
		}
		err := c.request(r)
		if err != nil && c.keepsFailure && p.fault.Errno != 0 && !told.done {
			if told.note(err); c.inForce(r) && !told.maybeDone {
				r.t.Fatal("a refused change is in force")
			}
			return
		}
		if err != nil && (c.repeated == "" || rpc.RefusalCode(err) != c.repeated) {
			r.t.Fatalf("on a healthy disk the request fails: %v", err)
		}
		if told.note(nil); !c.inForce(r) {
			r.t.Fatal("an acknowledged change is not in force")
		}
	}

	r.serve()
	r.authority.Set(p.fault)
	told.note(c.request(r))
	trace := r.authority.Trace()
	if p.ending == killThenCut {
		told.note(c.request(r))
		r.disk.Kill()
		restart()
	}
	expect.OK(r.t, r.disk.CutPower(p.ending.loss()))
	restart()

	if c.undo != nil && told.done {
		expect.OK(r.t, c.undo(r))
		expect.OK(r.t, c.request(r))
		if c.inForce(r) {
			r.t.Fatal("the request took effect a second time")
		}
	}
	return trace
}
