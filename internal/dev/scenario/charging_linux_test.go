package scenario_test

import (
	"io"
	"log/slog"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/dev/testbed"
	"github.com/host-authority/host-authority/internal/dev/workflowtest"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/refusal"
	"github.com/host-authority/host-authority/internal/workflow"
)

const millVenue = "9 Mill Rd, \x1b[2JElgin"

// eveningRig is a host at 20:00, whose calendar has a meeting tomorrow for which Red needs 90%.
type eveningRig struct {
	*testbed.Host
	tessie *simulator.Simulator
	google *simulator.Google
}

func newEveningRig(t *testing.T) eveningRig {
	t.Parallel()
	h := testbed.New(t)
	h.WithDirectTessie()
	google, _, home := h.WithWorkflows(20)
	h.HomeAddress, h.LogLevel = simulator.HomeAddress, slog.LevelDebug
	google.AddPlace(millVenue, 100)
	noon := workflow.HourOf(time.Now().In(home), 1, 12)
	google.Put(simulator.Event{ID: "m", Location: millVenue, Start: noon, End: noon.Add(time.Hour)})
	return eveningRig{h, h.Simulator(), google}
}

func (r eveningRig) agent(args ...string) string {
	return r.Run(append([]string{"exec", workflowtest.Main, "--", "ipc-bridge", "agent"}, args...)...)
}

func (r eveningRig) limit() int { return r.tessie.Car(simulator.OwnedVIN).ChargeLimit }

func TestFromEnrollingToARestoredLimitAndAnOverride(t *testing.T) {
	r := newEveningRig(t)
	r.InstallPolicy(`{"schema_version":2,"vehicle_selection":"non_archived","vehicles":[],"default_vehicle":null,
"low_battery_percent":null,"owner_chats":["owner@chat.test"],"control_chats":[],"read_chats":[]}`)
	expect.Says(t, r.Try("charging", "status").Stderr, "authority charging enroll")
	expect.Says(t, r.Try("charging", "enroll", "--yes", "--reserve", "60").Stderr,
		"--reserve", "from 0 to 50")
	expect.Says(t, r.Try("charging", "enroll", "--yes", "--vehicle", "Old").Stderr, "no admitted car")
	expect.Says(t, r.Try("charging", "enroll").Stderr, "nothing was changed")
	expect.Says(t, r.Run("policy", "check"), "version 2")
	expect.Says(t, r.Run("charging", "enroll", "--yes",
		"--home", simulator.HomeLabel, "--cold", "25", "--highway", "20%"),
		"limit is 80% now", "can be overwritten", "Enrolled", "AUTHORITY_POLL")
	plan := r.Run("charging", "plan") // the service is stopped
	expect.Says(t, plan, "Red: the charge limit would be raised from 80% to 90%",
		"10:20-14:40   200 km", "It is at home.")
	expect.Equal(t, strings.Contains(plan, "\x1b"), false)
	expect.Equal(t, r.tessie.Posts(), 0)

	authority, bridge := r.Serve(), r.Bridge()
	bot := r.PairPhone()
	r.AddGroup("family", "trusted")
	expect.Equal(t, r.Ask("family", ipc.Workflow{Type: ipc.TypeCharge, Operation: "poll"}).Error.Code, refusal.Denied)
	const raised = "Red: the charge limit is raised from 80% to 90%. Tomorrow's 200 km need 90%."
	expect.Equal(t, r.agent("charging", "poll"), raised+"\nThe owner has been told.\n")
	messages := bot.Messages()
	expect.Says(t, messages[len(messages)-1].Text, raised)
	expect.Says(t, r.agent("charging", "status", "--json"), `"active": 1`, "Raised: 1.")
	expect.Says(t, r.agent("charging", "estimate", "--vehicle", "Red", "--distance-km", "200"),
		"67.5", "19.5 kWh short")

	r.google.Cancel("m")
	expect.Equal(t, r.agent("charging", "poll"), "Red: the charge limit is back at 80%.\n")
	r.agent("control", "set_charge_limit", "--alias", "Red", "--percent", "70")
	for _, view := range []string{r.Run("charging", "status"), r.Try("doctor").Stdout, r.Run("charging", "plan")} {
		expect.Says(t, view, "Red: held, because someone else changed the limit", "authority charging enroll")
	}
	expect.Says(t, r.agent("charging", "poll"), "held", "authority charging status")
	log := r.Run("log")
	expect.Says(t, log, "someone else changed the limit")
	shown := log + authority.Output() + bridge.Output()
	for _, hidden := range append(r.google.Secrets(), "Mill", "Quillfeather", "47.6") {
		expect.Equal(t, strings.Contains(shown, hidden), false)
	}
}

func TestAfterAMoveTheOwnerIsToldOnceAndEnrollsAgain(t *testing.T) {
	r := newEveningRig(t)
	r.Serve()
	r.Bridge()
	r.agent("charging", "poll")
	r.Run("timezone", "--home", "Europe/Oslo")
	for _, view := range []string{r.Try("doctor").Stdout, r.Try("charging", "status").Stdout} {
		expect.Equal(t, strings.Count(view, "home is in Europe/Oslo"), 1)
	}
	r.Run("charging", "enroll", "--yes")
	expect.Equal(t, r.limit(), 90)
	r.google.Cancel("m")
	expect.Equal(t, r.agent("charging", "poll"), "Red: the charge limit is back at 80%.\n")
}

func TestEnrollAsksUntilItHasAnswers(t *testing.T) {
	r := newEveningRig(t)
	cmd := r.Command("authority", "charging", "enroll", "--vehicle", "Blue", "--home", "Home,Cabin",
		"--cold", "0", "--highway", "0", "--reserve", "5", "--charge-rate", "11")
	keyboard, err := cmd.StdinPipe()
	expect.OK(t, err)
	enroll := r.Start(cmd)
	for _, turn := range [][2]string{
		{"in percent? [80]", "many"}, {"not a valid answer", "20"}, {"from 50 to 100.\nWhat is its limit", "75.5"},
		{"whole number", "75%"}, {"planned? [20]", ""}, {"Enroll? [y/N]", "y"},
	} {
		expect.Eventually(t, "it asks "+turn[0], func() bool { return strings.Contains(enroll.Output(), turn[0]) })
		_, err := io.WriteString(keyboard, turn[1]+"\n")
		expect.OK(t, err)
	}
	expect.Equal(t, enroll.Exit(), 0)
	expect.Says(t, enroll.Output(), "is 80% now. If you set that yourself", "back to 75%", "This replaces your enrollment")
	installed := r.Run("policy", "show", "--json")
	expect.Says(t, installed, `"daily_limit_percent": 75`, `"evening_hour": 20`, `"Cabin"`, `"charge_rate_kw": 11`)
	expect.Equal(t, strings.Contains(installed, "0123456789abcdef"), false)
}

func TestEnrollTakesAnswersThatArriveTogether(t *testing.T) {
	r := newEveningRig(t)
	cmd := r.Command("authority", "charging", "enroll", "--vehicle", "Blue", "--home", "Home",
		"--cold", "0", "--highway", "0", "--reserve", "5", "--charge-rate", "11")
	cmd.Stdin = strings.NewReader("75\n21\ny\n")
	expect.Says(t, testbed.Finish(t, cmd).Stdout, "Enrolled")
	expect.Says(t, r.Run("policy", "show", "--json"), `"daily_limit_percent": 75`, `"evening_hour": 21`)
}

func TestTheAuthorityPollsOnlyIfAskedAndAKillRepeatsNothing(t *testing.T) {
	r := newEveningRig(t)
	authority := r.Serve()
	expect.Says(t, r.Run("charging", "status"), "nothing has polled")
	authority.Stop()
	expect.Equal(t, r.tessie.Count(), 0)

	killed := make(chan struct{})
	r.tessie.Intercept(func(request simulator.Request) *simulator.Fault {
		if request.Method == http.MethodPost {
			<-killed
		}
		return nil
	})
	r.Poll = "charging"
	authority = r.Serve()
	expect.Eventually(t, "the POST has left", func() bool { return r.tessie.Posts() == 1 })
	authority.Kill()
	close(killed)
	expect.Eventually(t, "the car has acted", func() bool { return r.limit() == 90 })
	r.Serve()
	expect.Eventually(t, "it has polled", func() bool {
		return strings.Contains(r.Run("charging", "status"), "last poll")
	})
	expect.Says(t, r.Run("charging", "status"), "FAIL", "may or may not have reached the car", "from 80% to 90%")
	expect.Equal(t, r.tessie.Posts(), 1)
}
