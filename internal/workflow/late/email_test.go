package late_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/core/secret"
	"github.com/host-authority/host-authority/internal/core/settings"
	"github.com/host-authority/host-authority/internal/core/state"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/refusal"
	"github.com/host-authority/host-authority/internal/workflow/late"
)

func TestTheEmailIsTheTemplateAndTheLogKeepsItWithoutItsWords(t *testing.T) {
	r := newRig(t)
	r.approve(guest)
	r.lateBy(18)
	r.poll()
	email := r.gmail.Sent()[0]
	expect.Equal(t, []string{email.Account, email.To, email.Subject, email.Body}, []string{
		simulator.OwnerEmail, guest, `Running late for "Budget review"`,
		`I am running about 18 minutes late for "Budget review", and expect to arrive at about 19:38 JST. ` +
			"Sorry for the wait.",
	})
	expect.Says(t, r.notices[0], "goes to "+guest, email.Body)
	var effects []string
	for _, event := range r.Events() {
		if event.Workflow == "late" && event.Effect {
			effects = append(effects, fmt.Sprint(event.Action, " ", event.Verdict, " ", event.By))
		}
		for _, hidden := range []string{"Budget", "Mill", "example.org", "Red", "47."} {
			if text := fmt.Sprintf("%+v", event.Event); strings.Contains(text, hidden) {
				t.Errorf("%q is in %s", hidden, text)
			}
		}
	}
	expect.Equal(t, effects, []string{
		"answer done owner", "notice allowed ", "notice done ",
		"email allowed owner", "email uncertain owner", "email done owner",
	})
}

func TestATitleAddsNoHeaderPlaceOrCar(t *testing.T) {
	for title, topic := range map[string]string{
		"Plan\r\nBcc: stranger@example.com\r\n\r\nHi": `"Plan Bcc: stranger@example.com Hi"`,
		"=?utf-8?q?x?= \u202eGrüße\x1b":               `"= ?utf-8?q?x?= Grüße"`,
		strings.Repeat("😀", 500):                      `"` + strings.Repeat("😀", 159) + `…"`,
		"Redesign":                                    `"Redesign"`,
		"":                                            "our meeting",
		"Lunch in ELGIN":                              "our meeting",
		"Keys, 12 Old Oak Street":                     "our meeting",
		"Picnic 47.6205, -122.3493":                   "our meeting",
		"Sell Red":                                    "our meeting",
	} {
		t.Run("", func(t *testing.T) {
			r := newRig(t)
			r.meeting.Title = title
			r.save()
			r.approve(guest)
			r.lateBy(18)
			expect.Equal(t, r.poll().RecipientSent, 1)
			email := r.gmail.Sent()[0]
			expect.Equal(t, email.Subject, "Running late for "+topic)
			expect.Says(t, email.Body, "late for "+topic+", and")
			expect.Equal(t, slices.Sorted(maps.Keys(email.Header)), []string{
				"Auto-Submitted", "Content-Transfer-Encoding", "Content-Type", "From", "Mime-Version", "Subject", "To",
			})
		})
	}
}

// The second read of the profile is the last that a provider is asked before the POST.
func TestTheOwnerStopsAnEmailUpToTheLastCheck(t *testing.T) {
	for name, stop := range map[string]func(*rig, string){
		"pause":    func(r *rig, _ string) { _ = r.Core.Pause.Set(true) },
		"cancel":   func(r *rig, id string) { _, _ = r.Revoke(id) },
		"demotion": func(r *rig, _ string) { r.setTier(group.Trusted) },
		"removal":  func(r *rig, _ string) { r.removeMain() },
		"role":     func(r *rig, _ string) { r.Install(`"owner_chats":["owner@chat.test"]`, `"owner_chats":["x@y"]`) },
		"account":  func(r *rig, _ string) { r.gmail.SetAccount("other@example.org") },
		"time":     func(r *rig, _ string) { r.Garage.Advance(6 * time.Minute) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			id := r.approve(guest).ProposalID
			r.lateBy(18)
			during(r.gmail.Provider, "/profile", 2, func() { stop(r, id) })
			_, _ = r.Poll(t.Context(), fromMain)
			r.expectSent(1, 0)
			expect.Equal(t, []int{r.gmail.Count(), len(r.records().Messages)}, []int{3, 1})
		})
	}
}

// The last check reads the clock, which is how this test comes between the slot and the POST.
func TestAPauseJustAfterTheSlotIsTakenStopsTheEmail(t *testing.T) {
	r := newRig(t)
	r.approve(guest)
	r.lateBy(18)
	r.Now = func() time.Time {
		var reserved bool
		expect.OK(t, r.Core.DB.Read(func(tx *state.Tx) (err error) {
			_, reserved, err = state.Value[int](tx, "SELECT slot FROM late_messages WHERE slot = 2")
			return err
		}))
		if reserved {
			expect.OK(t, r.Core.Pause.Set(true))
		}
		return r.Garage.Now()
	}
	r.poll()
	r.expectSent(1, 0)
	expect.Equal(t, r.records().Messages[1].State, late.NotSent)
}

func TestTheEvidenceIsReadAgainBeforeAnEmail(t *testing.T) {
	for reason, arrange := range map[string]func(*rig){
		"no longer over ten": func(r *rig) { during(r.gmail.Provider, "/profile", 1, func() { r.lateBy(10) }) },
		"no car": func(r *rig) {
			during(r.gmail.Provider, "/profile", 1, func() { r.report("shift_state", "P") })
		},
		"no longer under way": func(r *rig) {
			during(r.gmail.Provider, "/profile", 1, func() { r.Google.Cancel(r.block.ID) })
		},
		"the event changed": func(r *rig) { during(r.Tessie.Provider, "/vehicles", 2, r.save) },
		"Gmail's account":   func(r *rig) { r.gmail.SetAccount("other@example.org") },
	} {
		t.Run(reason, func(t *testing.T) {
			r := newRig(t)
			r.approve(guest)
			r.lateBy(18)
			arrange(r)
			r.poll()
			r.expectSent(1, 0)
			r.expectHeld(reason)
		})
	}
}

func TestAPauseHoldsTheEmailAndNoFollowUpTakesItsSlot(t *testing.T) {
	r := newRig(t)
	r.approve(guest)
	expect.OK(t, r.Core.Pause.Set(true))
	for _, minutes := range []int{18, 40} {
		r.lateBy(minutes)
		r.poll()
	}
	r.expectSent(1, 0)
	r.expectHeld("paused")
	expect.OK(t, r.Core.Pause.Set(false))
	r.poll()
	r.expectSent(1, 1)
	expect.Says(t, r.gmail.Sent()[0].Body, "40 minutes")
}

func TestAFailedEmailUsesItsSlotAndIsNeverRepeated(t *testing.T) {
	for name, c := range map[string]struct {
		fault *simulator.Fault
		state late.MessageState
	}{
		"lost answer":  {&simulator.Fault{Act: true, Drop: true}, late.Uncertain},
		"lost request": {&simulator.Fault{Drop: true}, late.Uncertain},
		"503":          {&simulator.Fault{Status: 503}, late.Uncertain},
		"no id":        {&simulator.Fault{Act: true, Body: `{"id":"../profile"}`}, late.Uncertain},
		"unknown id":   {&simulator.Fault{Body: `{"id":"abc"}`}, late.Uncertain},
		"403":          {&simulator.Fault{Status: 403}, late.NotSent},
		"a rule":       {simulator.GatewayAnswer(403, "blocked_by_policy"), late.NotSent},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.approve(guest)
			r.lateBy(18)
			failing(r.gmail.Provider, "/send", c.fault)
			expect.Equal(t, r.poll().RecipientSent, 0)
			r.gmail.Intercept(nil)
			r.restart()
			r.lateBy(40)
			expect.Equal(t, r.poll().Attempts, 0)
			expect.Equal(t, r.gmail.Posts(), 1)
			expect.Equal(t, r.records().Messages[1].State, c.state)
			expect.Says(t, r.Diagnose()[1].Detail, string(c.state), "not repeated")
		})
	}
}

func TestOnlyItsOwnSentCopyConfirmsAnEmail(t *testing.T) {
	r := newRig(t)
	r.approve(guest)
	r.lateBy(18)
	const another = `{"id":"19a0000000000000","labelIds":["SENT"],"raw":"VG86IGFAYi5jDQoNCkhp"}`
	failing(r.gmail.Provider, "/messages/19a", &simulator.Fault{Body: another})
	expect.Equal(t, r.poll(), &ipc.LateCounts{SchemaVersion: 1, Attempts: 2, OwnerSent: 1, Uncertain: 1})
	r.gmail.Intercept(nil)
	r.poll()
	expect.Equal(t, r.records().Messages[1].State, late.Sent)
	r.expectSent(1, 1)
}

func TestTheMailAgentHasExactlyItsGrant(t *testing.T) {
	r := newRig(t)
	r.approve(guest)
	r.lateBy(18)
	for _, edit := range [][]string{
		{simulator.MailAgent, "another"},
		{`"channels":[]}`, `"channels":[]},{"id":"b","identifier":"` + simulator.MailAgent + `"}`},
		{`"byo"`, `"hosted"`},
		{`"channels":[]`, `"channels":[{}]`},
		{`,"channels":[]`, ``},
		{`"agentId":"mail"`, `"agentId":"b"`},
		{`"mode":"grants"`, `"mode":"all"`},
		{`"secrets":[]`, `"secrets":[{}]`},
		{`"connections":[`, `"connections":[{"provider":"gmail"},`},
		{`"gmail"`, `"google-calendar"`},
		{`"custom"`, `"full"`},
		{`"send_email",`, `"send_email","delete_message",`},
		{`"send_email",`, ``},
		{`"ask":[]`, `"ask":["trash"]`},
		{`"ask":[]`, `"ask":[],"otherWrites":"allow"`},
		{`"ask":[]`, `"ask":[],"otherReads":"ask"`},
	} {
		r.gmail.EditAgent(edit...)
		if counts := r.poll(); counts.Held != 1 || r.gmail.Count() != 1 {
			t.Fatalf("%q: %+v", edit, counts)
		}
	}
	_, err := r.Prepare(t.Context(), fromMain, r.meeting.ID, guest)
	expect.Refused(t, err, refusal.Gateway)
	r.gmail.EditAgent(`"ask":[]`, `"ask":[],"otherReads":"never","otherWrites":"never"`)
	r.poll()
	r.expectSent(1, 1)
}

func TestOnTheDirectRouteANewSecretStopsTheEmail(t *testing.T) {
	r := newRig(t)
	set := func(name secret.Name, value string) { expect.OK(t, r.Core.Secrets.Set(name, settings.Secret(value))) }
	set(secret.Tessie, r.Tessie.TessieToken())
	set(secret.Calendar, r.Google.AuthorizedUser())
	r.Core.Settings.Route = settings.RouteDirect
	r.restart()
	_, err := r.Prepare(t.Context(), fromMain, r.meeting.ID, guest)
	expect.Says(t, err, "authority secret set gmail")

	set(secret.Gmail, r.Google.AuthorizedUser())
	r.approve(guest)
	r.lateBy(18)
	during(r.gmail.Provider, "/profile", 2, func() {
		set(secret.Gmail, strings.Replace(r.Google.AuthorizedUser(), "1234-sim", "5678-sim", 1))
	})
	r.poll()
	r.expectSent(1, 0)
	r.poll()
	r.expectSent(1, 1)
	expect.Equal(t, r.Tessie.Lookups(), 0)
}
