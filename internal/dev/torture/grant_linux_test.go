package torture_test

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/dev/testbed"
	"github.com/host-authority/host-authority/internal/dev/torture/disk"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/refusal"
	"github.com/host-authority/host-authority/internal/wire/rpc"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

// shareRequest is testbed.Share(value) under a request id. Requests with one value are equal.
func shareRequest(id, value string) *pb.RequestRequest {
	v := testbed.Share(value)
	return &pb.RequestRequest{
		Group: folder, RequestId: id, Method: v.Method, Path: v.Path, Query: v.Query, Confirmation: v.Confirmation,
	}
}

// impatient makes a control too old to wait for the owner's answer.
func impatient(request *pb.RequestRequest) *pb.RequestRequest {
	request.WrittenAt = timestamppb.New(time.Now().Add(-30 * time.Second))
	return request
}

func (r *rig) control(request *pb.RequestRequest) error {
	_, err := r.Agent.Request(r.ctx(), request)
	return err
}

func (r *rig) addRule(verdict, group string, perHour int32, controls ...string) error {
	request := &pb.AddRulesRequest{Verdict: verdict, Group: group, PerHour: perHour, Controls: controls}
	_, err := r.Admin.AddRules(r.ctx(), request)
	return err
}

// ruled returns the controls that have a rule with that verdict.
func (r *rig) ruled(verdict string) (controls []string) {
	for _, rule := range expect.Must(r.Admin.ListRules(r.ctx(), &pb.ListRulesRequest{})).GetRules() {
		if rule.GetVerdict() == verdict {
			controls = append(controls, rule.GetControl())
		}
	}
	return controls
}

// grant is one way to allow a control that would otherwise ask.
type grant struct {
	name  string
	setUp func(*rig)
	// give sends the control under id, with that id as its value, and has it allowed.
	// It returns what the owner was told. It sets fault when the authority is ready.
	give func(r *rig, id string, fault disk.Fault) answers
	// durable reports whether image holds the permission for the request id.
	durable func(r *rig, image disk.Image, id string) bool
	// stands is set if the grant is a rule with no bound.
	stands bool
}

func answerLogged(_ *rig, image disk.Image, id string) bool {
	return logged(image, audit.Event{Kind: audit.KindTessie, Action: "answer", Verdict: audit.Done, Request: id})
}

// trial gives the grant once. The agent then asks again and again, and nobody answers.
func (g grant) trial(r *rig, p plan) disk.Trace {
	id := ipc.NewID()
	r.serve()
	told := g.give(r, id, p.fault)
	trace, effects := r.authority.Trace(), 0
	askAgain := func() error {
		_ = r.control(impatient(shareRequest(id, id)))
		err := r.control(impatient(shareRequest(ipc.NewID(), id)))
		for _, image := range r.effects.take(id) {
			if effects++; !g.durable(r, image, id) {
				r.t.Fatal("a control was sent before its permission was durable")
			}
		}
		return err
	}
	if p.ending == killThenCut {
		_ = askAgain()
	}
	r.restartAfter(p, func() {
		err := askAgain()
		switch stands := g.stands && len(r.ruled("allow")) > 0; {
		case g.stands && told.done && !stands:
			r.t.Fatal("an acknowledged grant was lost")
		case stands && !logged(r.durable(), audit.Event{Kind: audit.KindRule, Action: "grant"}):
			r.t.Fatal("a rule is in force and the log does not have it")
		case stands && err != nil, err != nil && rpc.RefusalCode(err) != refusal.ApprovalPending:
			r.t.Fatalf("on a healthy disk the request fails: %v", err)
		}
	})
	if effects > 1 && !g.stands || effects > 0 && !told.maybeDone || effects == 0 && p.fault.Step == 0 {
		r.t.Fatalf("%d controls were sent, and the owner was told %+v", effects, told)
	}
	totals.add("all sweeps", "effects checked for a durable permission", effects)
	return trace
}

// sayWhileItWaits answers at the admin socket.
func sayWhileItWaits(answer pb.Answer) func(*rig, string, disk.Fault) answers {
	return func(r *rig, id string, fault disk.Fault) (told answers) {
		r.authority.Set(fault)
		waiting, ended := context.WithCancel(r.ctx())
		go func() {
			defer ended()
			_, _ = r.Agent.Request(waiting, shareRequest(id, id))
		}()
		if approvals, err := r.Admin.WatchApprovals(waiting, &pb.WatchApprovalsRequest{}); err == nil {
			if next, err := approvals.Recv(); err == nil {
				told.note(r.answer(next.GetApproval().GetId(), answer))
			}
		}
		<-waiting.Done()
		return told
	}
}

// pressTooLate has the owner press Once after the agent has stopped waiting. If the
// authority dies before it confirms the press, Telegram delivers it to the next one.
func pressTooLate(bot *simulator.Telegram, r *rig, id string, fault disk.Fault) (told answers) {
	r.AwaitChannel()
	cards, toasts := int64(len(bot.Messages())), len(bot.Toasts())
	r.authority.Set(fault)
	_ = r.control(impatient(shareRequest(id, id)))
	struck := r.untilStruck(r.authority)
	card, err := bot.Await(struck, func(m simulator.Message) bool { return m.ID > cards && strings.Contains(m.Text, id) })
	if err != nil {
		return told
	}
	bot.Press(testbed.PhoneUser, card, "Once")
	expect.Eventually(r.t, "the press is answered", func() bool {
		return struck.Err() != nil || slices.Contains(bot.Toasts()[toasts:], "Allowed once.")
	})
	_ = r.control(impatient(shareRequest(ipc.NewID(), id)))
	// A second press, which is read before or after the restart, must add nothing.
	bot.Press(testbed.PhoneUser, card, "Once")
	return answers{maybeDone: true}
}

func TestGrants(t *testing.T) {
	t.Parallel()
	var bot *simulator.Telegram
	for _, g := range []grant{{
		name: "yes once", give: sayWhileItWaits(pb.Answer_ANSWER_ONCE), durable: answerLogged,
	}, {
		name: "yes always", give: sayWhileItWaits(pb.Answer_ANSWER_ALWAYS), stands: true,
		durable: func(r *rig, image disk.Image, id string) bool {
			return answerLogged(r, image, id) && r.stored(image, "SELECT 1 FROM rules WHERE verdict = 'allow'")
		},
	}, {
		name:    "late yes from the phone",
		setUp:   func(r *rig) { bot = r.PairPhone() },
		give:    func(r *rig, id string, fault disk.Fault) answers { return pressTooLate(bot, r, id, fault) },
		durable: answerLogged,
	}, {
		name:  "one use an hour",
		setUp: func(r *rig) { expect.OK(r.t, r.addRule("allow", folder, 1, "share")) },
		give: func(r *rig, id string, fault disk.Fault) answers {
			r.authority.Set(fault)
			_ = r.control(shareRequest(id, id))
			return answers{done: true, maybeDone: true}
		},
		durable: func(r *rig, image disk.Image, _ string) bool { return r.stored(image, "SELECT 1 FROM rule_uses") },
	}} {
		t.Run(g.name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			r.watchControls()
			r.serve()
			expect.OK(r.t, r.addGroup())
			expect.OK(r.t, r.addRule("ask", "", 0, "share"))
			if g.setUp != nil {
				g.setUp(r)
			}
			r.sweep(g.name, func(p plan) disk.Trace { return g.trial(r, p) })
		})
	}
}

func TestRulesAndPairing(t *testing.T) {
	adding := func(verdict, action string) change {
		return change{
			name:    "rules add " + verdict,
			setUp:   func(r *rig) { expect.OK(r.t, r.addGroup()) },
			request: func(r *rig) error { return r.addRule(verdict, folder, 0, "lock", "unlock") },
			inForce: func(r *rig) bool {
				controls := r.ruled(verdict)
				if len(controls)%2 != 0 {
					r.t.Errorf("only a part of the rules was added: %q", controls)
				}
				return len(controls) > 0
			},
			record: audit.Event{Kind: audit.KindRule, Action: action},
		}
	}
	pair := func(r *rig) error {
		_, err := r.Admin.PairTelegramUser(r.ctx(), &pb.PairTelegramUserRequest{UserId: testbed.PhoneUser})
		return err
	}
	paired := func(r *rig) bool {
		return expect.Must(r.Admin.GetTelegramPairing(r.ctx(), &pb.GetTelegramPairingRequest{})).GetPairing().GetInForce()
	}
	withBot := func(r *rig) { r.SetSecret("telegram", r.Simulator().Telegram().Token) }
	sweepChanges(t, withBot, []change{adding("allow", "grant"), adding("deny", "add"), {
		name:    "telegram pair",
		request: pair,
		inForce: paired,
		record:  audit.Event{Kind: audit.KindService, Action: "pair"},
	}, {
		name:  "telegram unpair",
		setUp: func(r *rig) { expect.OK(r.t, pair(r)) },
		request: func(r *rig) error {
			_, err := r.Admin.UnpairTelegram(r.ctx(), &pb.UnpairTelegramRequest{})
			return err
		},
		inForce: func(r *rig) bool { return !paired(r) },
		record:  audit.Event{Kind: audit.KindService, Action: "unpair"},
	}})
}
