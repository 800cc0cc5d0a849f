// Package charge raises a car's charge limit for tomorrow's drives, and puts it
// back after them. It never wakes a car to look at it, sends no change twice, and
// leaves alone a limit that anyone else has changed.
package charge

import (
	"context"
	"math"
	"sync/atomic"
	"time"

	"github.com/host-authority/host-authority/internal/core/gate"
	"github.com/host-authority/host-authority/internal/power/vehicle"
	"github.com/host-authority/host-authority/internal/power/vehicle/policy"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/refusal"
	"github.com/host-authority/host-authority/internal/wire/schedule"
	"github.com/host-authority/host-authority/internal/workflow"
	"github.com/host-authority/host-authority/internal/workflow/drive"
)

const (
	// PollPause is the time between the authority's own polls.
	PollPause = 10 * time.Minute

	workflowName = "charging"
	setLimit     = "set_charge_limit"

	// The bounds of an estimate.
	maxKm        = 100_000
	maxDeparture = 14 * 24 * time.Hour
)

// Charger is calendar charging. It is safe for concurrent use.
type Charger struct {
	host     *workflow.Host
	vehicles *vehicle.Broker
	store    *store
	// turn is full while a poll runs. That they take turns is what makes an
	// attempt with no trace in the journal one that was never sent.
	turn chan struct{}
	last atomic.Pointer[lastPoll]
}

// lastPoll is kept for the owner, since most reasons to hold are in no file.
type lastPoll struct {
	at           time.Time
	enrollmentID string
	outcomes     []Outcome
	err          error
}

// New reads and sends nothing. Call it before the broker takes requests.
func New(host *workflow.Host, vehicles *vehicle.Broker) *Charger {
	dir := host.Core.Stores.Tessie
	c := &Charger{host: host, vehicles: vehicles, turn: make(chan struct{}, 1)}
	c.store = &store{dir: dir, scan: vehicles.ScanBesideJournal, replace: dir.Replace}
	vehicles.BeforeGroupSends(setLimit, c.store.override) // check: manual-limit-is-sticky
	return c
}

// do runs an operation, which needs an enrollment.
func do[Result any](
	ctx context.Context, c *Charger, request gate.Request, operation string,
	work func(context.Context, *workflow.Run, *policy.Enrollment) (*Result, error),
) (*Result, error) {
	request.Workflow = workflowName
	return workflow.Do(ctx, c.host, request, operation, func(ctx context.Context, run *workflow.Run) (*Result, error) {
		enrollment, err := run.Enrollment()
		if err != nil {
			return nil, err
		}
		return work(ctx, run, enrollment)
	})
}

// Status answers the operation status. It asks no provider.
func (c *Charger) Status(ctx context.Context, request gate.Request) (*ipc.ChargeStatus, error) {
	count := func(_ context.Context, _ *workflow.Run, enrollment *policy.Enrollment) (*ipc.ChargeStatus, error) {
		all, err := c.store.readAll(enrollment)
		if err != nil {
			return nil, err
		}
		in := map[phase]int{}
		for _, r := range all.records {
			in[r.Phase]++
		}
		return &ipc.ChargeStatus{
			SchemaVersion: ipc.SchemaVersion,
			States:        len(all.records), Active: in[active], Held: in[held], OwnerOverrides: in[overridden],
		}, nil
	}
	return do(ctx, c, request, "status", count)
}

// Trip is what an estimate is for.
type Trip struct {
	// Vehicle is an alias or a VIN.
	Vehicle   string
	Km        float64
	Departure time.Time
}

// Estimate answers the operation estimate. It stores nothing.
func (c *Charger) Estimate(ctx context.Context, request gate.Request, trip Trip) (*ipc.ChargeEstimate, error) {
	return do(ctx, c, request, "estimate", trip.estimate)
}

func (t Trip) estimate(ctx context.Context, run *workflow.Run, _ *policy.Enrollment) (*ipc.ChargeEstimate, error) {
	if math.IsNaN(t.Km) || t.Km < 0 || t.Km > maxKm || t.Departure.Sub(run.Now()).Abs() > maxDeparture {
		return nil, refusal.InvalidRequest.Errorf("an estimate is for 0 to %d km, within 14 days", maxKm)
	}
	cars, err := run.Cars(ctx)
	if err != nil {
		return nil, err
	}
	i, found := drive.Find(cars, t.Vehicle)
	if !found {
		return nil, refusal.UnknownVehicle.Errorf("no admitted vehicle has exactly that alias or VIN")
	}
	f := drive.Estimate(ctx, run, cars[i], t.Km, t.Departure)
	if f.Err != nil {
		return nil, f.Err
	}
	estimate := &ipc.ChargeEstimate{
		SchemaVersion: ipc.SchemaVersion, ForecastOnly: true, Vehicle: t.Vehicle,
		UsableCapacityKWh: f.Measured.CapacityKWh, MeasuredKWhPerKm: f.Measured.KWhPerKm,
		MeasuredAt: schedule.Format(f.Measured.At),
		Estimate: ipc.ChargeNeed{
			RequiredKWh: f.Need.ShortfallKWh(0), RequiredPercent: f.Need.Percent(), Stops: f.Need.Stops(100),
		},
	}
	if shortfall, known := f.ShortfallKWh(); known {
		estimate.Estimate.ShortfallKWh = &shortfall
	}
	if expected := f.ExpectedPercent; expected.Known {
		estimate.ExpectedDeparturePercent, estimate.Estimate.Stops = &expected.Value, f.Need.Stops(expected.Value)
	}
	return estimate, nil
}
