package agent

import (
	"cmp"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/operation"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

const (
	redVIN, blueVIN = "5YJ3E1EA0RF000001", "7SAYGDEE0RF000002"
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
		"our clock is fast":     {"lock", []string{receipt(200, `{"result":true}`, time.Now().Add(-time.Minute)), fresh}, 0, ""},
		"the field is missing":  {"lock", []string{accepted, `{"schema_version":1,"status":200,"data":{}}`}, 0, notShown},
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
			h := newRig(t).serve(func(ipc.Request) (reply string) {
				if len(replies) == 0 {
					return fresh // to a request that should not have come
				}
				reply, replies = replies[0], replies[1:]
				return reply
			})
			result, err := Client{Dir: h.path, Settle: c.settle}.control(t.Context(), operation.Find(c.op), red)
			expectOutcome(t, err, c.want)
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
	r := newRig(t)
	synctest.Test(t, func(t *testing.T) {
		go func() {
			time.Sleep(44 * time.Second)
			id := r.take()[0].ID
			// It waits behind an earlier control, the vehicle list is slow, and so is the POST.
			time.Sleep((130 + 35 + 120) * time.Second)
			r.reply(id, `{"schema_version":1,"status":200,"data":{"result":false}}`)
		}()
		expectOutcome(t, expect.ErrorOf(r.client().control(t.Context(), operation.Find("lock"), red)), "failed declined")
		time.Sleep(time.Hour) // lets the host finish if the client gave up
	})
}

func TestWhatAToolAsksTheHost(t *testing.T) {
	const unknown = operation.UnknownVIN
	with := func(name, value string) operationArgs {
		return operationArgs{Alias: "Red", VIN: redVIN, Params: map[string]*paramValue{name: new(paramValue(value))}}
	}
	for _, c := range []struct {
		op   string
		args operationArgs
		want string
	}{
		{"status", operationArgs{}, "/" + unknown + "/status map[alias:]"},
		{"status", operationArgs{Alias: " blue  y"}, "/" + unknown + "/status map[alias: blue  y]"},
		{"status", operationArgs{VIN: blueVIN}, "/" + blueVIN + "/status map[]"},
		{"status", red, "/" + redVIN + "/status map[alias:Red]"},
		{"lock", operationArgs{VIN: redVIN}, "/" + redVIN + "/command/lock map[alias:]"},
		{"lock", red, "/" + redVIN + "/command/lock map[]"},
		{"vehicles", operationArgs{}, "/vehicles map[]"},
		{"set_temperatures", with("fahrenheit", "72"), "/" + redVIN + "/command/set_temperatures map[temperature:22.2]"},
		{"set_temperatures", with("fahrenheit", "59"), "/" + redVIN + "/command/set_temperatures map[temperature:15.0]"},
		{"set_temperatures", with("fahrenheit", "21"), "fahrenheit must be a number from 59 to 82"},
		{"set_temperatures", red, "give either temperature, in degrees Celsius, or fahrenheit"},
		{"status", operationArgs{VIN: "../vehicles"}, `"../vehicles" is not a VIN`},
		{"drives", with("from", "-1"), "from must be a whole number"},
	} {
		call, err := prepare(operation.Find(c.op), c.args)
		got := fmt.Sprint(err)
		if err == nil {
			got = fmt.Sprint(vehicleBody(call).Path, " ", vehicleBody(call).Query)
		}
		if !strings.HasPrefix(got, c.want) {
			t.Errorf("%s: got %s, want %s", c.op, got, c.want)
		}
	}
}

func TestTheSharedToolIsCompactAndEachNameMeansOneThing(t *testing.T) {
	if description := sharedControlTool.description; len(description) > 2048 || !strings.Contains(description, "amps 1-80") {
		t.Errorf("%d bytes: %s", len(description), description)
	}
	shared := sharedControlSchema().Properties
	for _, op := range sharedControls {
		for name, own := range operationSchema(op).Properties {
			if shared[name].Type != own.Type || !strings.HasPrefix(shared[name].Description, own.Description) {
				t.Errorf("%s's %s is %q, and the tool's is %q", op.Name, name, own.Description, shared[name].Description)
			}
		}
	}
}

func TestAFailedReadHasNoData(t *testing.T) {
	h := newRig(t).serve(always(`{"schema_version":1,"status":500,"data":null}`))
	expectOutcome(t, expect.ErrorOf(h.client().read(t.Context(), operation.State, operationArgs{VIN: redVIN})), "failed tessie_status")
}
