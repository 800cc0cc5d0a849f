package agent

import (
	"cmp"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/operation"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

const (
	redVIN, blueVIN = "5YJ3E1EA0RF000001", "7SAYGDEE0RF000002"
	twoCars         = `{"schema_version":1,"status":200,"data":{"control_chats":["c"],"default_vehicle":"Red",
		"vehicles":[{"vin":"` + redVIN + `","alias":"Red"},{"vin":"` + blueVIN + `","alias":"Blue Y","shared":true}]}}`
)

var red = Choice{Alias: "Red", VIN: redVIN}

func TestOnlyStateFromAfterTheDispatchConfirms(t *testing.T) {
	// A whole second, so that it is exact as a float.
	dispatch := time.Now().Add(time.Hour).Truncate(time.Second)
	receipt := func(status int, data string, at time.Time) string {
		return fmt.Sprintf(`{"schema_version":1,"status":%d,"data":%s,"dispatched_at_epoch":%d}`, status, data, at.Unix())
	}
	state := func(locked bool, age time.Duration) string {
		return fmt.Sprintf(`{"schema_version":1,"status":200,"data":{"vehicle_state":{"locked":%t,"timestamp":%d}}}`, locked, dispatch.Add(-age).UnixMilli())
	}
	accepted, fresh, stale := receipt(200, `{"result":true}`, dispatch), state(true, 0), state(true, time.Millisecond)
	const unconfirmed = "unconfirmed not_shown"
	for name, c := range map[string]struct {
		op      string
		replies []string
		settle  time.Duration
		want    string
	}{
		"fresh":                 {"lock", []string{accepted, fresh}, time.Minute, ""},
		"a millisecond older":   {"lock", []string{accepted, stale}, 0, unconfirmed},
		"fresh and otherwise":   {"lock", []string{accepted, state(false, 0)}, 0, unconfirmed},
		"the cache catches up":  {"lock", []string{accepted, stale, fresh}, time.Minute, ""},
		"state is refused":      {"lock", []string{accepted, refusing(refusal.Denied)}, time.Minute, unconfirmed},
		"no dispatch time":      {"lock", []string{`{"schema_version":1,"status":200,"data":{"result":true}}`}, 0, unconfirmed},
		"dispatch before ask":   {"lock", []string{receipt(200, `{"result":true}`, time.Now().Add(-time.Minute))}, 0, unconfirmed},
		"a read fails at first": {"lock", []string{accepted, refusing(refusal.Provider), fresh}, time.Minute, ""},
		"nothing can show it":   {"flash", []string{accepted}, 0, ""},
		"nor was it accepted":   {"flash", []string{receipt(503, "null", dispatch)}, 0, unconfirmed},
		"declined":              {"lock", []string{receipt(200, `{"result":false}`, dispatch)}, 0, "failed declined"},
		"refused by Tessie":     {"lock", []string{receipt(401, "null", dispatch)}, 0, "failed tessie_status"},
		"acted despite a 503":   {"lock", []string{receipt(503, "null", dispatch), fresh}, 0, ""},
		"a 408 is no proof":     {"lock", []string{receipt(408, "null", dispatch), stale}, 0, unconfirmed},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			replies := c.replies
			h := newHostEnd(t).serve(func(ipc.Request) (reply string) {
				if len(replies) == 0 {
					return fresh // to a request that should not have come
				}
				reply, replies = replies[0], replies[1:]
				return reply
			})
			result, err := New(Config{Dir: h.path, Settle: c.settle}).Control(t.Context(), operation.Find(c.op), red, nil)
			expect(t, err, c.want)
			success := map[string]string{"lock": "confirmed", "flash": "accepted"}[c.op]
			if outcome, _, _ := strings.Cut(cmp.Or(c.want, success), " "); result.Outcome != outcome {
				t.Errorf("the result says %s", result.Outcome)
			}
			if want := redVIN + "/command/" + c.op + strings.Repeat(" "+redVIN+"/state", len(c.replies)-1); h.asked() != want {
				t.Errorf("asked %q, want %q", h.asked(), want)
			}
		})
	}
}

func TestChoosingAVehicle(t *testing.T) {
	noDefault := strings.Replace(twoCars, `:"Red",`, `:null,`, 1)
	oneCar := strings.Replace(noDefault, `{"vin":"`+redVIN+`","alias":"Red"},`, "", 1)
	for name, c := range map[string]struct {
		policy, op  string
		choice      Choice
		args        map[string]string
		asked, want string
	}{
		"the default":         {twoCars, "status", Choice{}, nil, "Policy " + redVIN + "/status", ""},
		"the only one":        {oneCar, "status", Choice{}, nil, "Policy " + blueVIN + "/status", ""},
		"no default":          {noDefault, "status", Choice{}, nil, "Policy", "failed unknown_vehicle"},
		"an alias as typed":   {twoCars, "status", Choice{Alias: " blue  y"}, nil, "Policy " + blueVIN + "/status", ""},
		"not the only alias":  {oneCar, "status", Choice{Alias: "Red"}, nil, "Policy", "failed unknown_vehicle"},
		"a VIN needs nothing": {twoCars, "status", Choice{VIN: blueVIN}, nil, blueVIN + "/status", ""},
		"two cars at once":    {twoCars, "status", Choice{Alias: "Red", VIN: blueVIN}, nil, "Policy", "failed unknown_vehicle"},
		"no vehicle":          {twoCars, "vehicles", Choice{}, nil, "vehicles", ""},
		"not a VIN":           {twoCars, "status", Choice{VIN: "../vehicles"}, nil, "", "failed invalid_request"},
		"a bad argument":      {twoCars, "drives", Choice{}, map[string]string{"from": "-1"}, "", "failed invalid_request"},
	} {
		h := newHostEnd(t).serve(always(c.policy))
		expect(t, second(h.client().Read(t.Context(), operation.Find(c.op), c.choice, c.args)), c.want)
		if h.asked() != c.asked {
			t.Errorf("%s: asked %q, want %q", name, h.asked(), c.asked)
		}
	}
}

func TestAFailedReadHasNoData(t *testing.T) {
	h := newHostEnd(t).serve(always(`{"schema_version":1,"status":500,"data":null}`))
	expect(t, second(h.client().Read(t.Context(), operation.State, Choice{VIN: redVIN}, nil)), "failed tessie_status")
}
