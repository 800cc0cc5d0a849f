package agent

import (
	"cmp"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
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

var red = operationArgs{Alias: "Red", VIN: redVIN}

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
	const notShown = "unconfirmed not_shown"
	for name, c := range map[string]struct {
		op      string
		replies []string
		settle  time.Duration
		want    string
	}{
		"fresh":                 {"lock", []string{accepted, fresh}, time.Minute, ""},
		"a millisecond older":   {"lock", []string{accepted, stale}, 0, notShown},
		"fresh and otherwise":   {"lock", []string{accepted, state(false, 0)}, 0, notShown},
		"the cache catches up":  {"lock", []string{accepted, stale, fresh}, time.Minute, ""},
		"state is refused":      {"lock", []string{accepted, refusing(refusal.Denied)}, time.Minute, notShown},
		"no dispatch time":      {"lock", []string{`{"schema_version":1,"status":200,"data":{"result":true}}`}, 0, notShown},
		"dispatch before ask":   {"lock", []string{receipt(200, `{"result":true}`, time.Now().Add(-time.Minute))}, 0, notShown},
		"a read fails at first": {"lock", []string{accepted, refusing(refusal.Provider), fresh}, time.Minute, ""},
		"nothing can show it":   {"flash", []string{accepted}, 0, ""},
		"nor was it accepted":   {"flash", []string{receipt(503, "null", dispatch)}, 0, notShown},
		"declined":              {"lock", []string{receipt(200, `{"result":false}`, dispatch)}, 0, "failed declined"},
		"refused by Tessie":     {"lock", []string{receipt(401, "null", dispatch)}, 0, "failed tessie_status"},
		"acted despite a 503":   {"lock", []string{receipt(503, "null", dispatch), fresh}, 0, ""},
		"a 408 is no proof":     {"lock", []string{receipt(408, "null", dispatch), stale}, 0, notShown},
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
			result, err := Client{Dir: h.path, Settle: c.settle}.control(t.Context(), operation.Find(c.op), red)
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

func TestALockIsAwaitedAsLongAsTheHostMayTake(t *testing.T) {
	h := newHostEnd(t)
	synctest.Test(t, func(t *testing.T) {
		go func() {
			time.Sleep(44 * time.Second)
			id := h.take()[0].ID
			// It waits behind an earlier control, the vehicle list is slow, and so is the POST.
			time.Sleep((130 + 35 + 120) * time.Second)
			h.reply(id, `{"schema_version":1,"status":200,"data":{"result":false}}`)
		}()
		expect(t, second(h.client().control(t.Context(), operation.Find("lock"), red)), "failed declined")
		time.Sleep(time.Hour) // lets the host finish if the client gave up
	})
}

func TestChoosingAVehicle(t *testing.T) {
	noDefault := strings.Replace(twoCars, `:"Red",`, `:null,`, 1)
	oneCar := strings.Replace(noDefault, `{"vin":"`+redVIN+`","alias":"Red"},`, "", 1)
	for name, c := range map[string]struct {
		policy, op  string
		choice      operationArgs
		asked, want string
	}{
		"the default":         {twoCars, "status", operationArgs{}, "Policy " + redVIN + "/status", ""},
		"the only one":        {oneCar, "status", operationArgs{}, "Policy " + blueVIN + "/status", ""},
		"no default":          {noDefault, "status", operationArgs{}, "Policy", "failed unknown_vehicle"},
		"an alias as typed":   {twoCars, "status", operationArgs{Alias: " blue  y"}, "Policy " + blueVIN + "/status", ""},
		"not the only alias":  {oneCar, "status", operationArgs{Alias: "Red"}, "Policy", "failed unknown_vehicle"},
		"a VIN needs nothing": {twoCars, "status", operationArgs{VIN: blueVIN}, blueVIN + "/status", ""},
		"two cars at once":    {twoCars, "status", operationArgs{Alias: "Red", VIN: blueVIN}, "Policy", "failed unknown_vehicle"},
		"no vehicle":          {twoCars, "vehicles", operationArgs{}, "vehicles", ""},
		"not a VIN":           {twoCars, "status", operationArgs{VIN: "../vehicles"}, "", "failed invalid_request"},
		"a bad argument":      {twoCars, "drives", operationArgs{Params: map[string]*paramValue{"from": new(paramValue("-1"))}}, "", "failed invalid_request"},
	} {
		h := newHostEnd(t).serve(always(c.policy))
		expect(t, second(h.client().read(t.Context(), operation.Find(c.op), c.choice)), c.want)
		if h.asked() != c.asked {
			t.Errorf("%s: asked %q, want %q", name, h.asked(), c.asked)
		}
	}
}

func TestAFailedReadHasNoData(t *testing.T) {
	h := newHostEnd(t).serve(always(`{"schema_version":1,"status":500,"data":null}`))
	expect(t, second(h.client().read(t.Context(), operation.State, operationArgs{VIN: redVIN})), "failed tessie_status")
}
