// Package brief makes the morning summary: for each car, the conditions that its
// cached data proves, and the checks that could not be made. It has no effect,
// wakes no car, and shows no VIN, place or calendar entry.
package brief

import (
	"context"
	"fmt"
	"maps"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/host-authority/host-authority/internal/core/gate"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/refusal"
	"github.com/host-authority/host-authority/internal/wire/schedule"
	"github.com/host-authority/host-authority/internal/workflow"
	"github.com/host-authority/host-authority/internal/workflow/drive"
)

// maxCars is the most that a summary's readers accept.
const maxCars = 100

// Summarize answers the operation summary.
func Summarize(ctx context.Context, host *workflow.Host, request gate.Request) (*ipc.Summary, error) {
	request.Workflow = "brief"
	return workflow.Do(ctx, host, request, "summary", summarize)
}

// checker is one run of the summary.
type checker struct {
	*workflow.Run
	// now is in the home zone, if there is one.
	now       time.Time
	histories *semaphore.Weighted
}

// check returns the detail of an alert, or nil if it finds nothing wrong.
type check func() (*ipc.AlertDetail, error)

// summarize takes three round trips: the vehicle list with the calendar, then all
// that is asked about each car and each drive, and then the vehicle list again.
func summarize(ctx context.Context, run *workflow.Run) (*ipc.Summary, error) {
	c := &checker{Run: run, now: run.Now(), histories: semaphore.NewWeighted(maxHistories)}
	if run.Home != nil {
		c.now = c.now.In(run.Home)
	}
	var readingAhead sync.WaitGroup
	defer readingAhead.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	today := sync.OnceValues(func() (drive.Schedule, error) { return c.remainingDrives(ctx) })
	readingAhead.Go(func() { _, _ = today() }) // checkAll takes up the result

	cars, err := run.Cars(ctx)
	if err != nil {
		return nil, err
	}
	if len(cars) > maxCars {
		return nil, refusal.NoEvidence.Errorf("%d vehicles are admitted, and the limit is %d", len(cars), maxCars)
	}
	rows, err := c.checkAll(ctx, cars, today)
	if err != nil {
		return nil, err
	}
	if err := c.recheckFleet(ctx, cars); err != nil { // check: fleet-rechecked-after-summary
		return nil, err
	}
	summary := &ipc.Summary{
		SchemaVersion: ipc.SchemaVersion, ObservedAt: schedule.Format(c.now), CheckedVehicles: len(rows),
		Coverage: "partial", UncoveredSources: []string{"firmware_active_status"}, Vehicles: rows,
	}
	if run.Home != nil {
		summary.Day, summary.HomeTimezone = new(c.now.Format(time.DateOnly)), new(run.Home.String())
	}
	return summary, nil
}

func (c *checker) remainingDrives(ctx context.Context) (drive.Schedule, error) {
	if _, err := c.Enrollment(); err != nil {
		return drive.Schedule{}, err
	}
	return drive.Read(ctx, c.Run, drive.Period{From: c.now, To: drive.Day(c.now, 0).To})
}

func (c *checker) checkAll(
	ctx context.Context, cars []workflow.Car, today func() (drive.Schedule, error),
) ([]ipc.VehicleSummary, error) {
	checking, ctx := errgroup.WithContext(ctx)
	plan := sync.OnceValues(func() ([]drive.Forecast, error) {
		drives, err := today()
		if err != nil {
			return nil, err
		}
		return drive.Plan(ctx, c.Run, drives, cars)
	})
	rows := make([]ipc.VehicleSummary, len(cars))
	for i, alias := range labels(cars) {
		rows[i].Alias = alias
		checks := map[ipc.Check]check{
			ipc.OvernightUnplugged: func() (*ipc.AlertDetail, error) { return c.checkOvernight(ctx, cars[i]) },
			ipc.TireWarning:        func() (*ipc.AlertDetail, error) { return c.checkTires(ctx, cars[i]) },
			ipc.OpenVehicleAlert:   func() (*ipc.AlertDetail, error) { return checkHeating(cars[i]) },
			ipc.InsufficientCharge: func() (*ipc.AlertDetail, error) {
				forecasts, err := plan()
				if err != nil {
					return nil, err
				}
				return checkCharge(forecasts[i])
			},
		}
		checking.Go(func() error { return c.fill(&rows[i], checks) })
	}
	return rows, checking.Wait()
}

// fill makes one car's checks at once, and puts what they find in its row.
func (c *checker) fill(row *ipc.VehicleSummary, checks map[ipc.Check]check) error {
	kinds := []ipc.Check{ipc.OvernightUnplugged, ipc.InsufficientCharge, ipc.TireWarning, ipc.OpenVehicleAlert}
	details, errs := make([]*ipc.AlertDetail, len(kinds)), make([]error, len(kinds))
	var checking sync.WaitGroup
	for i, kind := range kinds {
		checking.Go(func() { details[i], errs[i] = checks[kind]() })
	}
	checking.Wait()
	for i, kind := range kinds {
		switch {
		case workflow.IsUnknown(errs[i]):
			row.UnknownChecks = append(row.UnknownChecks, kind)
			c.Note(fmt.Sprintf("%s is unknown: %v", kind, errs[i]))
		case errs[i] != nil: // check: fault-is-not-coverage
			return errs[i]
		case details[i] != nil:
			row.Alerts = append(row.Alerts, ipc.Alert{Kind: kind, Detail: *details[i]})
		}
	}
	return nil
}

// recheckFleet refuses if a car came, went or was renamed during the run.
func (c *checker) recheckFleet(ctx context.Context, before []workflow.Car) error {
	after, err := c.Cars(ctx)
	if err != nil {
		return err
	}
	aliases := func(cars []workflow.Car) map[string]string {
		byVIN := map[string]string{}
		for _, car := range cars {
			byVIN[car.VIN] = car.Alias
		}
		return byVIN
	}
	if !maps.Equal(aliases(before), aliases(after)) {
		return refusal.SourceChanged.Errorf("the admitted vehicles or their aliases changed while the summary was made")
	}
	return nil
}
