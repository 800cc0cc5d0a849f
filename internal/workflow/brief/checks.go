package brief

import (
	"context"
	"math"
	"time"

	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/refusal"
	"github.com/host-authority/host-authority/internal/workflow"
	"github.com/host-authority/host-authority/internal/workflow/drive"
)

const (
	// maxTireAge is long, because the sensors report only while the wheels turn.
	maxTireAge = 24 * time.Hour
	// maxShortfallKWh is the most that a summary's readers accept.
	maxShortfallKWh = 1e7
)

var unknownf = refusal.NoEvidence.Errorf

// checkTires goes by the car's own verdict on each tire, and by no pressure.
func (c *checker) checkTires(ctx context.Context, car workflow.Car) (*ipc.AlertDetail, error) {
	var tires struct {
		Seconds    workflow.Maybe[float64] `json:"timestamp"`
		FrontLeft  workflow.Maybe[string]  `json:"front_left_status"`
		FrontRight workflow.Maybe[string]  `json:"front_right_status"`
		RearLeft   workflow.Maybe[string]  `json:"rear_left_status"`
		RearRight  workflow.Maybe[string]  `json:"rear_right_status"`
	}
	if err := c.Read(ctx, car, "tire_pressure", &tires); err != nil {
		return nil, err
	}
	if !car.IsCurrent(time.Unix(int64(tires.Seconds.Value), 0), c.Now(), maxTireAge) {
		return nil, unknownf("the tire readings are old or undated")
	}
	var low []string
	allKnown := true
	for _, tire := range []struct{ position, status string }{
		{"front_left", tires.FrontLeft.Value}, {"front_right", tires.FrontRight.Value},
		{"rear_left", tires.RearLeft.Value}, {"rear_right", tires.RearRight.Value},
	} {
		if tire.status == "low" {
			low = append(low, tire.position)
		} else if tire.status != "normal" {
			allKnown = false
		}
	}
	switch {
	case low != nil:
		return &ipc.AlertDetail{Positions: low}, nil
	case !allKnown:
		return nil, unknownf("a tire has no status")
	}
	return nil, nil
}

// checkHeating reads the one warning whose presence the state documents. Tessie's
// list of firmware alerts does not say which of them are still open.
func checkHeating(car workflow.Car) (*ipc.AlertDetail, error) {
	switch {
	case !car.CannotHeat.Known:
		return nil, unknownf("no current state has the flag not_enough_power_to_heat")
	case car.CannotHeat.Value:
		return &ipc.AlertDetail{Flags: []string{"not_enough_power_to_heat"}}, nil
	}
	return nil, nil
}

func checkCharge(f drive.Forecast) (*ipc.AlertDetail, error) {
	if f.Err != nil || len(f.Drives) == 0 {
		return nil, f.Err
	}
	shortfall, known := f.ShortfallKWh()
	switch {
	case !known:
		return nil, unknownf("the charge at departure cannot be forecast: " +
			"the state is old, the car is in gear, or it is plugged in and draws no known power")
	case shortfall > maxShortfallKWh:
		return nil, unknownf("the drives' energy is out of range")
	case shortfall == 0:
		return nil, nil
	}
	return &ipc.AlertDetail{
		ShortfallKWh: shortfall, ExpectedDeparturePercent: new(math.Round(f.ExpectedPercent.Value*10) / 10),
		RequiredPercent: f.Need.Percent(), DriveCount: len(f.Drives),
	}, nil
}
