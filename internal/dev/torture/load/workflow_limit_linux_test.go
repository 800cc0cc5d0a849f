package load_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	secrets "github.com/host-authority/host-authority/internal/core/secret"
	"github.com/host-authority/host-authority/internal/core/settings"
	"github.com/host-authority/host-authority/internal/core/state"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/dev/testbed"
	"github.com/host-authority/host-authority/internal/upstream"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/workflow"
)

func TestWorkflowsPastLimits(t *testing.T) {
	t.Parallel()
	r := newWorkflowRig(t, settings.RouteDirect)
	tried := &trials{rig: r.rig}
	prepare := r.beLate()
	huge := strings.Repeat("7", fieldRoom)
	for input, body := range map[string]ipc.Body{
		"a distance":    estimate(100_001),
		"a departure":   with(estimate(1), func(e *ipc.Workflow) { e.Departure = new(time.Now().AddDate(0, 0, 15)) }),
		"an event's id": with(prepare, func(p *ipc.Workflow) { p.EventID = huge }),
		"a recipient":   with(prepare, func(p *ipc.Workflow) { p.Recipient = huge + recipientMail }),
		"a proposal":    ipc.Workflow{Type: ipc.TypeLate, Operation: "cancel", ProposalID: huge},
	} {
		tried.ends(input, tried.byFile("owner", body), "invalid_request")
	}

	tried.ends("a history", tried.byFile("owner", ipc.TaskHistory{TaskID: huge}), "task_not_found")

	// What is just within the limit on a body costs the most.
	room := sized(2*mebibyte, upstream.MaxBodyBytes-1024)
	const page, cancelled = `{"kind":"calendar#events",`, `{"id":"%d","status":"cancelled"}`
	empties := repeated("{}", room/3)
	crowded := fmt.Sprintf(`{"id":%q,"status":"cancelled","attendees":[%s]}`, prepare.EventID, empties)
	for _, c := range []struct {
		input, place, path, answer string
		body                       ipc.Body
		want                       string
	}{
		{"pages", atCalendar, "", page + `"nextPageToken":"a"}`, latePoll, "provider"},
		{"events", atCalendar, "", page + `"items":[` + repeated(cancelled, room/40) + "]}", latePoll, "provider"},
		{"attendees", atCalendar, "", page + `"items":[` + crowded + "]}", latePoll, "provider"},
		{"an event's attendees", atCalendar, "", crowded, prepare, "provider"},
		{"an event", atCalendar, "", strings.Repeat(" ", upstream.MaxBodyBytes+1), prepare, "reply_too_large"},
		{"routes", atRoutes, "", `{"routes":[` + empties + "]}", chargePoll, ok},
		{"a mailbox", atGmail, "", `{"emailAddress":"` + huge + `@example.org"}`, prepare, "provider"},
		{"capacities", atTessie, "battery_health", `{"results":[` + empties + "]}", estimate(1), "provider"},
	} {
		r.locked(func() {
			r.failing = func(place string, request simulator.Request) *simulator.Fault {
				if place != c.place || !strings.Contains(request.Path, c.path) {
					return nil
				}
				return &simulator.Fault{Body: c.answer}
			}
		})
		tried.ends(c.input, tried.byFile("owner", c.body), c.want)
	}
	r.locked(func() { r.failing = nil })

	// Whoever sends an invitation writes its text.
	r.google.Put(event(prepare.EventID, huge, huge, time.Now().Add(time.Hour)))
	proposal := tried.byFile("owner", prepare)
	tried.ends("a title and a location", proposal, ok)
	atMost(t, "bytes in a proposal", len(proposal.whole()), 4<<10)
	tomorrow := workflow.HourOf(time.Now().In(r.home), 1, 9)
	r.google.Put(simulator.DriveBlock("long", "errand", "long", huge, errandVenue, tomorrow, tomorrow.Add(time.Hour)))
	tried.inputs++
	expect.Says(t, r.Try("charging", "plan").Stdout, "over 1024 bytes")

	r.locked(func() {
		r.failing = func(place string, _ simulator.Request) *simulator.Fault {
			tooLong := `{"ok":true,"result":[]` + strings.Repeat(" ", 8*mebibyte) + "}"
			return map[string]*simulator.Fault{atTelegram: {Body: tooLong}}[place]
		}
	})
	r.pair()
	tried.inputs++
	expect.Eventually(t, "the bot gives up", func() bool {
		return strings.Contains(r.authority.Output(), "no whole answer")
	})
	r.locked(func() { r.failing = nil })

	expect.Equal(t, []int{r.sim.Posts(), r.gmail.Posts()}, []int{0, 0})
	tried.spoilFiles()
	r.InstallPolicy(testbed.Policy) // which has the role that finish reads with
	tried.finish("the workflows' agents, providers and files")
}

// spoilFiles makes each of the files that the workflows read vast in turn.
func (r *trials) spoilFiles() {
	makeVast := func(path string) {
		expect.OK(r.t, os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, nil, 0o600), os.Truncate(path, vast))
	}
	makeVast(filepath.Join(r.DataDir, state.TessieDir, "charge-state-0.json"))
	r.ends("a charging record", r.byFile("owner", chargePoll), "storage")
	makeVast(filepath.Join(r.DataDir, state.AuthorityDir, "secret-calendar"))
	r.ends("a stored secret", r.byFile("owner", latePoll), "gateway")

	r.inputs += 2
	set := r.Command("authority", "secret", "set", "maps")
	set.Stdin = strings.NewReader(strings.Repeat("7", secrets.MaxBytes+1))
	expect.Says(r.t, testbed.Finish(r.t, set).Stderr, "limit")
	file := filepath.Join(r.DataDir, "host-authority", "env")
	makeVast(file)
	expect.Says(r.t, r.Try("status").Stderr, "too large")
	expect.OK(r.t, os.Remove(file))
}
