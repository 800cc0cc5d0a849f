package charge

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/host-authority/host-authority/internal/core/approval"
	"github.com/host-authority/host-authority/internal/core/notice"
	"github.com/host-authority/host-authority/internal/core/settings"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/dev/workflowtest"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/refusal"
	"github.com/host-authority/host-authority/internal/workflow/brief"
)

func TestRaiseTellAndRestoreAfterTheDrive(t *testing.T) {
	r := newRig(t)
	r.trip("a", mill)
	const text = "Red: the charge limit is raised from 80% to 90%. Tomorrow's 200 km need 90%."
	expect.Equal(t, *r.expect("raised 90"), ipc.ChargePoll{
		SchemaVersion: 1, Changed: 1, Notice: "submitted",
		Items: []ipc.ChargeItem{{Kind: "raised", Vehicle: "Red", Limit: 90, RequiredPercent: 90, Text: text}},
	})
	expect.Equal(t, r.notices(), []string{"Charging for tomorrow\n" + text})
	again := r.expect("active 90")
	expect.Equal(t, fmt.Sprint(again.Changed, again.Notice), "0already_attempted")

	r.Until(14)
	r.expect("active 90") // at home, and the drive back is not over
	r.Garage.DriveTo(red, 100)
	r.Until(16)
	r.expect("active 90") // over, and not at home
	r.Garage.DriveTo(red, 0)
	r.edit(func(_ *car, l *life) { l.Gear = "D" })
	r.expect("active 90")
	r.edit(func(_ *car, l *life) { l.Gear = "" })
	expect.Equal(t, r.expect("restored 80").Changed, 1)
	r.Until(20)
	r.expect("unchanged 80")
	r.expectCounts(2, 1)
	for _, request := range r.Tessie.Requests() {
		if request.Query.Has("use_cache") || request.Method == "POST" && request.Query.Get("max_attempts") != "1" {
			t.Errorf("sent %+v", request)
		}
	}
}

func TestWhatTheEveningCallsFor(t *testing.T) {
	state := func(to string) func(*rig) {
		return func(r *rig) { r.edit(func(c *car, _ *life) { c.ChargingState = to }) }
	}
	editing := func(edit func(*car, *life)) func(*rig) { return func(r *rig) { r.edit(edit) } }
	failing := func(simulator.Request) *simulator.Fault { return simulator.GatewayAnswer(403, "blocked_by_policy") }
	for name, c := range map[string]struct {
		arrange    func(*rig)
		want, told string
	}{
		"a short drive":   {func(r *rig) { r.trip("a", near) }, "unchanged 80", ""},
		"not yet evening": {func(r *rig) { r.Install(`hour":20`, `hour":21`) }, "unchanged 80", ""},
		"the day after":   {func(r *rig) { r.tripAt("a", mill, r.Today(57)) }, "unchanged 80", ""},
		"full enough":     {editing(func(c *car, _ *life) { c.Battery = 90 }), "unchanged 80", ""},
		"driving": {editing(func(c *car, l *life) {
			c.ChargingState, l.Gear = "Disconnected", "D"
		}), "unchanged 80", ""},
		"unplugged":    {state("Disconnected"), "unplugged 80", "unplugged, and 19.5 kWh short"},
		"stopped":      {state("Stopped"), "raised 90", "raised from 80% to 90%"},
		"no power":     {state("NoPower"), "raised 90", "raised from 80% to 90%"},
		"an odd state": {state("Calibrating"), "no_evidence 80", ""},
		"past full":    {func(r *rig) { r.trip("a", coast) }, "raised 100", "stops on the way: at least 2."},
		"full as it is": {func(r *rig) {
			r.trip("a", coast)
			r.Install(`percent":80`, `percent":100`)
			r.setInApp(100)
		}, "short 100", "at least 2."},
		"a slow charger": {func(r *rig) {
			r.Install(`percent":80`, `percent":null`)
			r.edit(func(c *car, l *life) { c.ChargeLimit, l.ChargerKW = 95, 1 })
		}, "short 95", ""},
		"a stale state": {func(r *rig) {
			old := r.Now().Add(-time.Hour)
			r.edit(func(c *car, l *life) { c.Updated, l.Offline = old, true })
		}, "no_evidence 80", ""},
		"a limit of 40":      {func(r *rig) { r.setInApp(40) }, "no_evidence 40", ""},
		"not the daily":      {func(r *rig) { r.setInApp(70) }, "not_daily_limit 70", ""},
		"no capacity":        {editing(func(_ *car, l *life) { l.CapacityKWh = 0 }), "no_evidence 80", ""},
		"no route":           {func(r *rig) { r.trip("a", "Atlantis") }, "no_evidence 80", ""},
		"no calendar":        {func(r *rig) { r.Google.Calendar.Intercept(failing) }, "no_evidence 80", ""},
		"short pages":        {func(r *rig) { r.Google.SetPageSizes(0, 1, 0) }, "raised 90", "200 km"},
		"an unknown car":     {func(r *rig) { r.Install(`"Red"`, `"Rose"`) }, "not_admitted 80", ""},
		"an archived car":    {editing(func(c *car, _ *life) { c.Active = false }), "not_admitted 80", ""},
		"paused":             {func(r *rig) { expect.OK(r.t, r.Core.Pause.Set(true)) }, "forbidden 80", ""},
		"a rule that denies": {func(r *rig) { r.addRule(approval.Deny) }, "forbidden 80", ""},
		"a rule that asks":   {func(r *rig) { r.addRule(approval.Ask) }, "raised 90", "raised"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.trip("a", mill)
			c.arrange(r)
			r.expect(c.want)
			told := strings.Join(r.notices(), "")
			expect.Equal(t, told == "", c.told == "")
			expect.Says(t, told, c.told)
			expect.Equal(t, r.Tessie.Posts(), strings.Count(c.want, "raised"))
		})
	}
}

func (r *rig) addRule(verdict approval.Verdict) {
	_, err := r.Core.Rules.Add("", approval.Rule{Verdict: verdict, Control: setLimit})
	expect.OK(r.t, err)
}

func TestOnlyAProvenCancellationRestores(t *testing.T) {
	gone := func(simulator.Request) *simulator.Fault {
		return &simulator.Fault{Status: 410, Body: `{"error":{"code":410,"errors":[{"domain":"global","reason":"x"}]}}`}
	}
	for name, c := range map[string]struct {
		arrange func(*rig)
		want    string
	}{
		"cancelled":     {func(r *rig) { r.cancel("a") }, "restored 80"},
		"while away":    {func(r *rig) { r.cancel("a"); r.Garage.DriveTo(red, 30) }, "restored 80"},
		"one leg":       {func(r *rig) { r.Google.Cancel("a-out") }, "active 90"},
		"moved":         {func(r *rig) { r.tripAt("a", mill, r.Today(200)); r.Until(16) }, "active 90"},
		"moved earlier": {func(r *rig) { r.tripAt("a", mill, r.Today(1)); r.Until(8) }, "restored 80"},
		"not found":     {func(r *rig) { r.Google.Purge("a-out"); r.Google.Purge("a-back") }, "no_evidence 90"},
		"another 410":   {func(r *rig) { r.Google.Calendar.Intercept(gone) }, "no_evidence 90"},
		"another label": {func(r *rig) { r.Install(simulator.HomeLabel, "Cabin"); r.Until(16) }, "active 90"},
		"a day away":    {func(r *rig) { r.Garage.DriveTo(red, 30); r.Until(16); r.Until(15) }, "restored 80"},
		"under a day":   {func(r *rig) { r.Garage.DriveTo(red, 30); r.Until(16); r.Until(14) }, "active 90"},
		"a day under another label": {func(r *rig) {
			r.Install(simulator.HomeLabel, "Cabin")
			r.Until(16)
			r.Until(15)
		}, "restored 80"},
		"a day later, driving": {func(r *rig) {
			r.Until(16)
			r.Until(15)
			r.edit(func(_ *car, l *life) { l.Gear = "D" })
		}, "active 90"},
		"a label from elsewhere": {func(r *rig) {
			r.Until(16)
			const location = `{"latitude":1,"longitude":2,"saved_location":"` + simulator.HomeLabel + `"}`
			r.Tessie.InterceptPath("/location", simulator.Always(&simulator.Fault{Body: location}))
		}, "no_evidence 90"},
		"written anew": {func(r *rig) {
			r.cancel("a")
			r.Google.Put(simulator.DriveBlock("new", "meeting_outbound", "a", home, mill, r.Today(9), r.Today(11)))
		}, "active 90"},
		"forgotten later": {func(r *rig) {
			r.Google.Cancel("a-out")
			r.expect("active 90")
			r.Google.Purge("a-out")
			r.Until(16)
		}, "restored 80"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRaised(t)
			r.Until(0)
			c.arrange(r)
			r.expect(c.want)
			r.expectCounts(1+strings.Count(c.want, "restored"), 1)
		})
	}
}

// With scheduled charging, a car that is plugged in stays stopped until the night.
func TestScheduledChargingReachesTheRaisedLimit(t *testing.T) {
	r := newRig(t)
	r.trip("a", mill)
	r.edit(func(c *car, _ *life) { c.ChargingState = "Stopped" })
	r.expect("raised 90")
	r.Until(1)
	r.plugIn()
	r.Until(7)
	r.expect("active 90")
	summary, err := brief.Summarize(t.Context(), r.Host, asMain)
	expect.OK(t, err)
	red := summary.Vehicles[0]
	expect.Equal(t, []int{len(red.Alerts), len(red.UnknownChecks)}, []int{0, 0})
}

func TestAnOrdinaryEventRaisesAndDecliningItRestores(t *testing.T) {
	r := newRig(t)
	r.Core.Settings.HomeAddress = settings.Secret(home)
	meeting := simulator.Event{ID: "m", Location: mill, Start: r.Today(35), End: r.Today(36), Organizer: "x@x.test"}
	for _, step := range [][2]string{
		{"needsAction", "unchanged 80"}, {"accepted", "raised 90"}, {"declined", "restored 80"},
	} {
		meeting.Guests = []simulator.Guest{{Email: simulator.OwnerEmail, Response: step[0]}}
		r.Google.Put(meeting)
		r.expect(step[1])
	}
}

func TestLaterDrivesKeepTheFirstBaseline(t *testing.T) {
	r := newRaised(t)
	r.trip("a", lake)
	expect.Says(t, r.expect("raised 98").Items[0].Text, "is raised from 90% to 98%")

	r.Until(12)
	r.Garage.DriveTo(red, 30)
	r.Until(20)
	r.plugIn()
	r.trip("b", mill)
	expect.Says(t, r.expect("active 98").Items[0].Text, "stays raised from 80% to 98% until", "need 90%")
	r.Garage.DriveTo(red, 0)
	r.Until(8)
	r.expect("active 98") // the first trip is over, and the second is still to come

	r.Until(20)
	r.plugIn()
	r.trip("c", mill)
	r.expect("raised 90") // by way of 80
	r.cancel("c")
	r.expect("restored 80")
	r.expectCounts(5, 2)
}

func TestAChangeInTheAppIsSticky(t *testing.T) {
	for name, start := range map[string]func(*testing.T) *rig{"idle": newRig, "raised": newRaised} {
		t.Run(name, func(t *testing.T) {
			r := start(t)
			r.poll()
			posts, before := r.Tessie.Posts(), r.limit()
			r.setInApp(85)
			expect.Equal(t, r.expect("manual_limit_changed 85").Held, 1)
			r.setInApp(before)
			r.cancel("a")
			r.trip("b", lake)
			r.restart()
			r.expect(fmt.Sprint("manual_limit_changed ", before))
			expect.Equal(t, r.Tessie.Posts(), posts)
			expect.Says(t, r.findings(), "warn Red: held, because someone else", "authority charging enroll")

			r.setInApp(80)
			r.Install("0123", "4567")
			r.expect("raised 98")
		})
	}
}

func TestAnAgentsOwnLimitIsStickyBeforeItsPost(t *testing.T) {
	r := newRaised(t)
	atPost := make(chan string, 2)
	r.Tessie.Intercept(func(request simulator.Request) *simulator.Fault {
		if request.Method == "POST" {
			atPost <- r.state()
		}
		return nil
	})
	expect.OK(t, r.setByAgent(70), r.setByAgent(90))
	expect.Says(t, <-atPost, `"phase":"owner_override"`, `"managed_limit":90`, "a-out")
	r.cancel("a")
	r.expect("manual_limit_changed 90")
}

func TestAnAgentsLimitLeavesOtherCarsAlone(t *testing.T) {
	r := newRaised(t)
	expect.OK(t, r.store.override(simulator.SharedVIN))
	r.expect("active 90")
}

func TestAnAgentsLimitIsNotSentIfItCannotBeMarked(t *testing.T) {
	r := newRaised(t)
	r.crashAt(0)
	expect.Says(t, r.setByAgent(70), "nothing was sent")
	r.expectCounts(1, 1)
}

func TestNoBaselineIsTakenJustAfterAnAgentsChange(t *testing.T) {
	r := newRig(t)
	r.trip("a", mill)
	expect.OK(t, r.setByAgent(80))
	now := r.Now
	r.Now = time.Now
	r.edit(func(c *car, l *life) { c.Updated, l.Offline = time.Now(), true })
	r.expect("no_evidence 80")
	expect.Says(t, r.findings(), "an agent set the limit")
	r.Now = now
	r.edit(func(_ *car, l *life) { l.Offline = false })
	r.expect("raised 90")
}

func TestOneNoticeAnEvening(t *testing.T) {
	r := newRig(t)
	r.trip("a", mill)
	r.Garage.DriveTo(red, 0)
	r.phoneSays = notice.NotSent
	expect.Equal(t, r.expect("unplugged 80").Notice, "uncertain")
	r.restart()
	r.plugIn()
	expect.Equal(t, r.expect("raised 90").Notice, "already_attempted")
	r.expectCounts(1, 1)
}

func TestNoNoticeGoesOnceTheEnrollmentHasChanged(t *testing.T) {
	r := newRig(t)
	r.trip("a", mill)
	r.Tessie.InterceptPath(setLimit, func(simulator.Request) *simulator.Fault { r.enrollAgain(); return nil })
	_, err := r.Poll(t.Context(), asMain)
	expect.Refused(t, err, refusal.SourceChanged)
	r.expectCounts(1, 0)
}

func TestADriveThatBelongsToNoCarFailsThePoll(t *testing.T) {
	r := newRig(t)
	r.Install(`"Red"`, "null")
	r.poll()
	r.trip("a", mill)
	_, err := r.Poll(t.Context(), asMain)
	expect.Refused(t, err, refusal.NoEvidence)
	expect.Says(t, r.findings(), "and failed", "no default_vehicle")
}

func TestANoticeWaitsForAChannel(t *testing.T) {
	r := newRig(t)
	r.trip("a", mill)
	r.disconnect()
	expect.Equal(t, r.expect("raised 90").Notice, "no_channel")
	expect.Equal(t, len(r.files()), 1)
	r.connectPhone()
	expect.Equal(t, r.expect("active 90").Notice, "submitted")
	expect.Says(t, r.notices()[0], "raised from 80% to 90%")
}

func TestALargeFleetGetsOneWholeNotice(t *testing.T) {
	r := newRig(t)
	var mapped []string
	for i, vin := range r.Tessie.AddCars(40) {
		id := fmt.Sprint("t", i)
		r.trip(id, mill)
		mapped = append(mapped, fmt.Sprintf("%q:%q", id, vin))
		r.Garage.Edit(vin, func(c *car, _ *life) {
			c.Name, c.ChargingState = strings.Repeat("車", 20)+id, []string{"Charging", "Disconnected"}[i%2]
		})
	}
	r.Install(`"event_vehicles":{`, `"event_vehicles":{`+strings.Join(mapped, ","))
	result := r.poll()
	expect.Equal(t, []int{len(result.Items), result.Changed, result.Held}, []int{41, 20, 0})
	r.expectCounts(20, 1)
	shown, others, _ := strings.Cut(r.notices()[0], "More cars: ")
	expect.Says(t, others, fmt.Sprintf("%d raised, %d unplugged.",
		20-strings.Count(shown, "is raised"), 20-strings.Count(shown, "unplugged")))
}

func TestPollsAtOnceActOnce(t *testing.T) {
	r := newRig(t)
	r.trip("a", mill)
	var polling sync.WaitGroup
	for range 6 {
		polling.Go(func() { expect.Equal(t, r.poll().Held, 0) })
	}
	polling.Wait()
	r.expectCounts(1, 1)
}

func TestNoPlaceReachesAnAgentTheLogOrThePhone(t *testing.T) {
	r := newRaised(t)
	r.trip("b", "Mill of \x1b[2JAtlantis")
	result := r.expect("no_evidence 90")
	logged := fmt.Sprint(r.Events())
	expect.Says(t, logged, "no driving route", "workflow "+workflowName, workflowtest.Main)
	expect.Equal(t, strings.Contains(fmt.Sprint(result), "drive at"), false)
	shown := fmt.Sprint(result, logged, r.notices(), r.findings(), r.files())
	for _, hidden := range append(r.Tessie.Locations(), "Mill", "Atlantis", simulator.Marker) {
		expect.Equal(t, strings.Contains(shown, hidden), false)
	}
}
