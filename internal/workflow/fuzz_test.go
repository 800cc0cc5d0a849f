package workflow

import (
	"math"
	"strings"
	"testing"
	"time"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/power/vehicle"
)

// What is known of a car is in range, and nothing is known of one that has long been awake and silent.
func FuzzCachedState(f *testing.F) {
	const state = `{"state":"online","charge_state":{"timestamp":1900000000000,"battery_level":64,"charge_limit_soc":80,
"charging_state":"Disconnected","charger_power":null,"not_enough_power_to_heat":false},
"drive_state":{"timestamp":1900000000000,"shift_state":"D","latitude":47.6,"longitude":-122.3}}`
	f.Add([]byte(state))
	f.Add([]byte(strings.NewReplacer("online", "asleep", "64", `"64"`).Replace(state)))
	now := time.Unix(1_900_000_000, 0)
	f.Fuzz(func(t *testing.T, state []byte) {
		car := Observe(vehicle.Car{State: state}, now)
		b, p := car.Battery.Value, car.Position.Value
		if car.Battery.Known && (b.Percent < 0 || b.Percent > 100 || b.LimitPercent < 50 || b.LimitPercent > 100) ||
			car.Position.Known && (math.Abs(p.Latitude) > 90 || math.Abs(p.Longitude) > 180) {
			t.Fatalf("accepted %+v", car)
		}
		later := Observe(vehicle.Car{State: state}, now.Add(time.Hour))
		if !car.Asleep && (car.Battery.Known && later.Battery.Known || car.Position.Known && later.Position.Known) {
			t.Fatalf("an hour later it is still %+v", later)
		}
	})
}

// A history is read whole, as a plain list would be, or not at all.
func FuzzHistoryRows(f *testing.F) {
	for _, seed := range []string{`[{"a":1.5},{"a":"1"},null]`, `[]`, `[{},{},{},{}]`, `[{"a":1e999},7]`, `[{}`, `{}`} {
		f.Add([]byte(seed))
	}
	type row struct {
		A Maybe[float64] `json:"a"`
	}
	f.Fuzz(func(t *testing.T, list []byte) {
		bounded := rows[row]{max: 3}
		err := decode(list, &bounded)
		var plain []row
		fits := decode(list, &plain) == nil && plain != nil && len(plain) <= bounded.max
		expect.Equal(t, err == nil, fits)
		if fits {
			expect.Equal(t, bounded.rows, plain)
		}
	})
}
