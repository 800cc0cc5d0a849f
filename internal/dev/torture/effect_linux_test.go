package torture_test

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"net/http"
	"path"
	"strings"
	"sync"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/core/state"
	"github.com/host-authority/host-authority/internal/dev/coretest"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/sample"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/dev/torture/disk"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/refusal"
	"github.com/host-authority/host-authority/internal/wire/rpc"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

// witness keeps, for each effect, what was durable at its instant.
type witness struct {
	mu   sync.Mutex
	seen map[string][]disk.Image
}

func (r *rig) witness(id string) {
	image, _ := r.disk.Survivors(disk.LoseAll) // only LoseContents reads files
	r.effects.mu.Lock()
	defer r.effects.mu.Unlock()
	if r.effects.seen == nil {
		r.effects.seen = map[string][]disk.Image{}
	}
	r.effects.seen[id] = append(r.effects.seen[id], image)
}

// take returns the effects of id and forgets them.
func (w *witness) take(id string) []disk.Image {
	w.mu.Lock()
	defer w.mu.Unlock()
	defer delete(w.seen, id)
	return w.seen[id]
}

// effect is a request that does something outside the authority.
type effect struct {
	request func(r *rig, id string) (proto.Message, error)
	// intended reports whether image holds the request's intent and log record.
	intended func(r *rig, image disk.Image, id string) bool
}

func (e effect) trial(r *rig, p plan) disk.Trace {
	id := ipc.NewID()
	var told answers
	var first proto.Message
	ask := func(healthy bool) {
		r.t.Helper()
		reply, err := e.request(r, id)
		code := rpc.RefusalCode(err)
		switch {
		case err == nil && first == nil:
			first = reply
		case err == nil && !proto.Equal(first, reply):
			r.t.Fatalf("the answer was %v, and is now %v", first, reply)
		case err == nil, !healthy:
		case told.done && p.fault.Errno == 0:
			r.t.Fatalf("an acknowledged result was lost: %v", err)
		case code == "", code != refusal.Uncertain && p.fault.Errno == 0:
			r.t.Fatalf("on a healthy disk the request fails: %v", err)
		}
		told.note(err)
	}
	count := 0
	review := func() {
		r.t.Helper()
		for _, image := range r.effects.take(id) {
			if count++; !e.intended(r, image, id) {
				r.t.Fatal("the effect came before its intent and log record were durable")
			}
		}
		switch {
		case count > 1:
			r.t.Fatalf("the request had %d effects", count)
		case told.done && count == 0:
			r.t.Fatal("the request was acknowledged and had no effect")
		case count == 1 && !told.maybeDone:
			r.t.Fatal("the request was refused and had an effect")
		}
	}

	r.serve()
	r.authority.Set(p.fault)
	ask(p.fault.Step == 0)
	trace := r.authority.Trace()
	if review(); p.ending == killThenCut {
		ask(false)
		review()
		r.disk.Kill()
		r.serve()
		ask(true)
	}
	expect.OK(r.t, r.disk.CutPower(p.ending.loss()))
	r.serve()
	ask(true)
	if review(); p.fault.Step == 0 && count == 0 {
		r.t.Fatal("the request has no effect even without a fault")
	}
	totals.add("all sweeps", "effects checked for a durable intent and record", count)
	return trace
}

// watchControls turns Tessie on, and has each POST witnessed while it waits at
// the simulator.
func (r *rig) watchControls() {
	r.sim = enableTessie(r.t, r.Host, folder)
	r.sim.Intercept(func(request simulator.Request) *simulator.Fault {
		if request.Method == http.MethodPost {
			r.witness(request.Query.Get("value"))
		}
		return nil
	})
}

func controlIntended(_ *rig, image disk.Image, id string) bool {
	name := fmt.Sprintf("command-%x.json", sha256.Sum256(fmt.Appendf(nil, "[%q,%q]", coretest.JID(folder), id)))
	intent := image[path.Join(dataDir, state.TessieDir, name)]
	return intent != nil && bytes.Contains(intent.Data, []byte(`"outcome":"uncertain"}`)) &&
		logged(image, audit.Event{Kind: audit.KindTessie, Action: "share", Request: id})
}

func TestControl(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.watchControls()
	r.serve()
	expect.OK(r.t, r.addGroup())
	control := effect{intended: controlIntended, request: func(r *rig, id string) (proto.Message, error) {
		return r.Agent.Request(r.ctx(), shareRequest(id, id))
	}}
	r.sweep("control", func(p plan) disk.Trace { return control.trial(r, p) }, "sync "+path.Join(dataDir, state.TessieDir))
}

func TestHarnessRun(t *testing.T) {
	t.Parallel()
	for name, underRule := range map[string]bool{"harness run under a rule": true, "harness run approved once": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			r.WithHarness()
			// The harness opens a book that is named for the request.
			r.disk.OnChildCreate = func(file string) {
				if id, isBook := strings.CutSuffix(path.Base(file), ".book"); isBook {
					r.witness(id)
				}
			}
			r.serve()
			if expect.OK(r.t, r.addGroup()); underRule {
				grantRule(t, r.Host, folder)
			}
			run := effect{
				request: func(r *rig, id string) (proto.Message, error) {
					return runApproved(r.ctx(), r.Host, &pb.RunHarnessRequest{
						Group: folder, RequestId: id, Name: sample.Name, GlobalFlags: []string{"--book=" + id + ".book"}, Subcommand: "add",
					}, pb.Answer_ANSWER_ONCE)
				},
				intended: func(r *rig, image disk.Image, id string) bool {
					return r.stored(image, "SELECT 1 FROM harness_requests WHERE request_id = ?", id) &&
						logged(image, audit.Event{Kind: audit.KindHarness, Action: "run", Request: id})
				},
			}
			r.sweep(name, func(p plan) disk.Trace { return run.trial(r, p) })
		})
	}
}

func TestRuleRevocation(t *testing.T) {
	rules := func(r *rig) []*pb.Rule {
		return expect.Must(r.Admin.ListRules(r.ctx(), &pb.ListRulesRequest{})).GetRules()
	}
	var id string
	sweepChanges(t, func(r *rig) { r.WithHarness() }, []change{{
		name: "rule revoke",
		setUp: func(r *rig) {
			expect.OK(r.t, r.addGroup())
			grantRule(r.t, r.Host, folder)
			id = rules(r)[0].GetId()
		},
		request: func(r *rig) error {
			_, err := r.Admin.RevokeRule(r.ctx(), &pb.RevokeRuleRequest{Id: id})
			return err
		},
		inForce:  func(r *rig) bool { return len(rules(r)) == 0 },
		record:   audit.Event{Kind: audit.KindRule, Action: "revoke"},
		repeated: refusal.InvalidRequest,
	}})
}
