package agent

import (
	"testing"

	"github.com/host-authority/host-authority/internal/wire/ipc"
)

func TestASummaryInPlainWords(t *testing.T) {
	short := func(kWh float64, required int) ipc.VehicleSummary {
		detail := ipc.AlertDetail{ShortfallKWh: kWh, ExpectedDeparturePercent: new(0.0), RequiredPercent: required}
		return ipc.VehicleSummary{Alias: "A", Alerts: []ipc.Alert{{Kind: ipc.InsufficientCharge, Detail: detail}}}
	}
	for want, vehicle := range map[string]ipc.VehicleSummary{
		"A: 1.1 kWh short for today's drives, leaving with about 0% where 2% is needed.":            short(1.1, 2),
		"A: 80.1 kWh short for today's drives, leaving with about 0% where 100% or more is needed.": short(80.001, 100),
		// A newer host's checks are named, and no alias can act on the terminal.
		`A\x1b[2J: new. Could not check newer.`: {
			Alias: "A\x1b[2J", Alerts: []ipc.Alert{{Kind: "new"}}, UnknownChecks: []ipc.Check{"newer"},
		},
	} {
		if got := describeVehicle(vehicle); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
