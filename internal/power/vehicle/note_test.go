package vehicle_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/simulator"
)

func TestTheOwnerLearnsWhyTessieRefused(t *testing.T) {
	declined := func(reason string) *simulator.Fault {
		return &simulator.Fault{Body: `{"result":false,"reason":` + reason + `}`}
	}
	for name, c := range map[string]struct {
		action string
		answer *simulator.Fault
		want   string
	}{
		"a reason":    {"start_charging", declined(`"no cable"`), "Tessie's reason: no cable"},
		"not text":    {"start_charging", declined(`{"no":"cable"}`), ""},
		"long":        {"lock", declined(`"` + strings.Repeat("x", 5000) + `"`), "Tessie's reason: " + strings.Repeat("x", 197) + "…"},
		"an escape":   {"lock", declined(`"a\u001b[Jb"`), `Tessie's reason: a\x1b[Jb`},
		"a position":  {"lock", declined(`"not at 47.6193827,-122.3481596"`), "Tessie's reason: not at #"},
		"an echo":     {"share", declined(`"Quillfeather is unknown"`), "Tessie's reason is not kept, since it may repeat the request's text"},
		"another key": {"lock", &simulator.Fault{Status: 403, Body: `{"reason":"secret"}`}, ""},
		"no key":      {"lock", &simulator.Fault{Status: 500}, "one cause of status 500 is a car that lacks Tessie's Virtual Key"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, explicit)
			r.sim.InterceptPath(c.action, simulator.Always(c.answer))
			request := control("owner", c.action)
			if c.action == "share" {
				request.Query = map[string]string{"value": "Quillfeather"}
			}
			reply := r.succeeds(request)
			expect.Equal(t, strings.Contains(fmt.Sprint(string(reply.Data), r.journalFiles()), "reason"), false)
			events := r.events()
			expect.Equal(t, strings.TrimSuffix(events[len(events)-1].Reason, "; "+c.want), "result "+string(reply.Data))
			for range 2 { // the second time, the event log has restored the row
				commands, _, err := r.Journal("", false, 1)
				expect.OK(t, err)
				expect.Equal(t, commands[0].Note, c.want)
				r.forgetRows()
				r.restart()
			}
		})
	}
}
