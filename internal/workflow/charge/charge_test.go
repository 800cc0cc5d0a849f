package charge

import (
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/host-authority/host-authority/internal/core/gate"
	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/dev/coretest"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/dev/workflowtest"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/refusal"
	"github.com/host-authority/host-authority/internal/wire/schedule"
)

func TestEveryOperationNeedsMainAndItsEnrollment(t *testing.T) {
	r := newRig(t)
	r.trip("a", mill)
	coretest.AddGroup(t, r.Core, "trusted", group.Trusted)
	refuses := func(folder string, code refusal.Code) {
		t.Helper()
		request := gate.Request{Folder: folder}
		_, pollErr := r.Poll(t.Context(), request)
		_, statusErr := r.Status(t.Context(), request)
		_, estimateErr := r.Estimate(t.Context(), request, Trip{"Red", 1, r.Now()})
		for _, err := range []error{pollErr, statusErr, estimateErr} {
			expect.Refused(t, err, code)
		}
		if folder == workflowtest.Main {
			_, err := r.Plan(t.Context())
			expect.Refused(t, err, code)
			expect.Says(t, err.Error(), "; run authority charging enroll")
		}
	}
	r.Install(`chats":["`, `chats":["trusted@chat.test","`)
	refuses("trusted", refusal.Denied)
	r.Install(workflowtest.Enrollment, "null")
	refuses(workflowtest.Main, refusal.NotEnrolled)
	expect.Equal(t, r.findings(), "")
	r.Install(`version":2`, `version":1`, `"home_timezone":"Asia/Tokyo",`, "")
	refuses(workflowtest.Main, refusal.ChargeEnrollmentVersion)
	r.Install()
	r.SetHome("Asia/Seoul")
	refuses(workflowtest.Main, refusal.NotEnrolled)
	expect.Equal(t, r.findings(), "")
	expect.Equal(t, r.Tessie.Count()+r.Google.Calendar.Count()+len(r.files()), 0)
}

func TestStatusCountsAndAsksNobody(t *testing.T) {
	r := newRaised(t)
	expectStatus := func(want ipc.ChargeStatus) {
		t.Helper()
		asked := r.Tessie.Count() + r.Google.Calendar.Count()
		status, err := r.Status(t.Context(), asMain)
		expect.OK(t, err)
		want.SchemaVersion, want.States = 1, 1
		expect.Equal(t, *status, want)
		expect.Equal(t, r.Tessie.Count()+r.Google.Calendar.Count(), asked)
	}
	expectStatus(ipc.ChargeStatus{Active: 1})
	expect.Says(t, r.findings(), "ok Red: raised from 80% to 90%")
	r.cancel("a")
	r.pollWithoutReadback(acceptedOnly)
	expectStatus(ipc.ChargeStatus{Held: 1})
	expect.OK(t, r.setByAgent(70))
	expectStatus(ipc.ChargeStatus{OwnerOverrides: 1})
}

func TestAnEstimate(t *testing.T) {
	r := newRig(t)
	estimate := func(trip Trip) string {
		t.Helper()
		result, err := r.Estimate(t.Context(), asMain, trip)
		if err != nil {
			return string(refusal.CodeOf(err))
		}
		if at, ok := schedule.ParseInstant(result.MeasuredAt); !ok || r.Now().Sub(at).Round(time.Hour) < 48*time.Hour {
			t.Errorf("measured at %s", result.MeasuredAt)
		}
		expect.Equal(t, math.Round(result.MeasuredKWhPerKm*1e6), 200_000)
		result.MeasuredAt, result.MeasuredKWhPerKm = "", 0.2
		encoded, err := json.Marshal(result)
		expect.OK(t, err)
		return string(encoded)
	}
	expect.Equal(t, estimate(Trip{red, 200, r.Today(33)}), `{"schema_version":1,"forecast_only":true,"vehicle":"`+red+
		`","usable_capacity_kwh":75,"measured_kwh_per_km":0.2,"measured_at":"","expected_departure_percent":80,`+
		`"estimate":{"required_kwh":67.5,"required_percent":90,"shortfall_kwh":7.5,"stops":1}}`)
	expect.Says(t, estimate(Trip{"Red", 0, r.Today(19)}), `percent":64,`, `"shortfall_kwh":0,"stops":0`)
	expect.Says(t, estimate(Trip{"Blue", 600, r.Today(33)}), `percent":null,`, `"shortfall_kwh":null,"stops":2`)
	expect.Equal(t, estimate(Trip{"red", 1, r.Now()}), "unknown_vehicle")
	expect.Equal(t, estimate(Trip{"Old", 1, r.Now()}), "unknown_vehicle")
	for _, trip := range []Trip{
		{"Red", -1, r.Now()}, {"Red", 100_001, r.Now()}, {"Red", math.NaN(), r.Now()},
		{"Red", 1, r.Today(15 * 24)}, {"Red", 1, time.Time{}},
	} {
		expect.Equal(t, estimate(trip), "invalid_request")
	}
	r.edit(func(_ *car, l *life) { l.MeasuredAgo = 31 * 24 * time.Hour })
	expect.Equal(t, estimate(Trip{"Red", 1, r.Now()}), "no_evidence")
	r.expectCounts(0, 0)
	expect.Equal(t, len(r.files()), 0)
}

func TestAPlanHasNoEffect(t *testing.T) {
	r := newRig(t)
	r.Install(`hour":20`, `hour":22`)
	r.trip("a", mill)
	plan := func() string {
		t.Helper()
		files, posts, notices := r.files(), r.Tessie.Posts(), len(r.notices())
		plan, err := r.Plan(t.Context())
		expect.OK(t, err)
		expect.Equal(t, r.files(), files)
		r.expectCounts(posts, notices)
		o := plan.Outcomes[0]
		return fmt.Sprint(plan.Heading, o.ForOwner(), len(o.Drives), " drives. ", strings.Join(o.Details, " "))
	}
	expect.Says(t, plan(), "from 22:00", "would be raised from 80% to 90%", "2 drives",
		"67.5 of its 75.0 kWh", "is at home")
	r.Install(`hour":20`, `hour":22`, simulator.HomeLabel, "Cabin")
	expect.Says(t, plan(), `at the saved location "`+simulator.HomeLabel+`"`, "--home")
	r.Install(`hour":20`, `hour":22`)
	r.Until(22)
	r.expect("raised 90")
	r.cancel("a")
	expect.Says(t, plan(), "would be back at 80%", "no drive tomorrow")
	r.setInApp(60)
	expect.Says(t, plan(), "someone else changed")
}
