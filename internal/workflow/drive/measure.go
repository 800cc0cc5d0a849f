package drive

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/host-authority/host-authority/internal/wire/refusal"
	"github.com/host-authority/host-authority/internal/workflow"
	"github.com/host-authority/host-authority/internal/workflow/energy"
)

// maxRecords bounds each of the two histories that a measurement reads.
const maxRecords = 10_000

// measure makes its three reads at once. Either source of consumption is enough.
func measure(ctx context.Context, run *workflow.Run, car workflow.Car) (energy.Measured, error) {
	var history energy.History
	var errs [3]error
	var reading sync.WaitGroup
	now := run.Now()
	reading.Go(func() { history.Capacities, errs[0] = readCapacities(ctx, run, car, now) })
	reading.Go(func() { history.Drives, errs[1] = readDrives(ctx, run, car, now) })
	reading.Go(func() { history.SinceCharge, errs[2] = readSinceCharge(ctx, run, car) })
	reading.Wait()
	for _, err := range errs {
		if err != nil && !workflow.IsUnknown(err) {
			return energy.Measured{}, err
		}
	}
	measured, err := energy.Measure(history, run.Now())
	if cause := cmp.Or(errs[:]...); err != nil && cause != nil {
		return measured, cause
	}
	return measured, refusal.NoEvidence.Wrap(err)
}

type number = workflow.Maybe[float64]

func fromSeconds(seconds number) time.Time { return time.Unix(int64(seconds.Value), 0) }

// readCapacities gives a period, because only then does Tessie date its measurements.
func readCapacities(
	ctx context.Context, run *workflow.Run, car workflow.Car, now time.Time,
) ([]energy.Capacity, error) {
	rows, err := workflow.ReadHistory[struct {
		At  number `json:"timestamp"`
		KWh number `json:"capacity"`
	}](ctx, run, car, workflow.History{
		Name: "battery_health", From: now.Add(-energy.MaxCapacityAge), To: now, MaxRows: maxRecords,
	})
	capacities := make([]energy.Capacity, len(rows))
	for i, row := range rows {
		capacities[i] = energy.Capacity{At: fromSeconds(row.At), KWh: row.KWh.Value}
	}
	return capacities, err
}

func readDrives(ctx context.Context, run *workflow.Run, car workflow.Car, now time.Time) ([]energy.Usage, error) {
	rows, err := workflow.ReadHistory[struct {
		Start number `json:"started_at"`
		Miles number `json:"odometer_distance"`
		KWh   number `json:"energy_used"`
	}](ctx, run, car, workflow.History{
		Name: "drives", From: now.Add(-energy.MaxConsumptionAge), To: now, MaxRows: maxRecords,
	})
	drives := make([]energy.Usage, len(rows))
	for i, row := range rows {
		drives[i] = usageOf(row.Start, row.Miles, row.KWh)
	}
	return drives, err
}

// readSinceCharge leaves out what the car used while it was parked.
func readSinceCharge(ctx context.Context, run *workflow.Run, car workflow.Car) (energy.Usage, error) {
	var since struct {
		Start number `json:"last_charge_at"`
		Miles number `json:"distance_driven"`
		KWh   number `json:"energy_used_by_driving"`
	}
	if err := run.Read(ctx, car, "consumption_since_charge", &since); err != nil {
		return energy.Usage{}, err
	}
	return usageOf(since.Start, since.Miles, since.KWh), nil
}

func usageOf(start, miles, kWh number) energy.Usage {
	return energy.Usage{Start: fromSeconds(start), Km: miles.Value * energy.KmPerMile, KWh: kWh.Value}
}
