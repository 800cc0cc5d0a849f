package charge

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/host-authority/host-authority/internal/core/gate"
	"github.com/host-authority/host-authority/internal/power/vehicle/policy"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/workflow"
	"github.com/host-authority/host-authority/internal/workflow/drive"
)

const (
	// maxCount is the most that a poll's readers accept in a count.
	maxCount = 100
	// reservationDays is how long a reservation is kept after its day, in case a clock is set back.
	reservationDays = 7
)

// poll is one pass over the cars.
type poll struct {
	*workflow.Run
	store      *store
	enrollment *policy.Enrollment
	// now is when the poll began, in the home zone.
	now       time.Time
	isEvening bool
	// isPreview makes it store and send nothing, and go on as if it had.
	isPreview bool

	all *contents
	// schedule and forecasts are tomorrow's. There is a forecast for each admitted car.
	schedule  func() (drive.Schedule, error)
	forecasts func() ([]drive.Forecast, error)
}

func (c *Charger) newPoll(run *workflow.Run, enrollment *policy.Enrollment) *poll {
	now := run.Now().In(run.Home)
	isEvening := !now.Before(workflow.HourOf(now, 0, enrollment.EveningHour))
	return &poll{Run: run, store: c.store, enrollment: enrollment, now: now, isEvening: isEvening}
}

func (p *poll) tomorrow() drive.Period { return drive.Day(p.now, 1) }

func dayOf(t time.Time) string { return t.Format(time.DateOnly) }

func (p *poll) binding(kind string) binding {
	return binding{fileVersion, kind, p.enrollment.OwnerChat, p.enrollment.HomeZone}
}

// Poll answers the operation poll.
func (c *Charger) Poll(ctx context.Context, request gate.Request) (*ipc.ChargePoll, error) {
	return do(ctx, c, request, "poll", c.poll)
}

func (c *Charger) poll(
	ctx context.Context, run *workflow.Run, enrollment *policy.Enrollment,
) (*ipc.ChargePoll, error) {
	select {
	case c.turn <- struct{}{}:
		defer func() { <-c.turn }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	p := c.newPoll(run, enrollment)
	result := &ipc.ChargePoll{SchemaVersion: ipc.SchemaVersion}
	outcomes, err := p.visitCars(ctx)
	if err == nil {
		result.Notice, err = p.notify(ctx, outcomes)
	}
	c.last.Store(&lastPoll{p.now, enrollment.ID, outcomes, err})
	for _, o := range outcomes {
		result.Items = append(result.Items, o.ChargeItem)
		if o.changed {
			result.Changed = min(result.Changed+1, maxCount)
		}
		if o.Kind == ipc.ChargeHeld {
			result.Held = min(result.Held+1, maxCount)
		}
		if o.Kind != ipc.ChargeUnchanged && o.Kind != ipc.ChargeActive {
			run.Note(o.ForOwner())
		}
	}
	return result, err
}

// visitCars does what is due for each car that the enrollment names or that has a
// record. The cars go at once, so none waits behind one that sleeps.
func (p *poll) visitCars(ctx context.Context) (outcomes []Outcome, err error) {
	if p.all, err = p.store.readAll(p.enrollment); err != nil {
		return nil, err
	}
	var readingAhead sync.WaitGroup
	defer readingAhead.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	p.schedule = sync.OnceValues(func() (drive.Schedule, error) { return drive.Read(ctx, p.Run, p.tomorrow()) })
	if p.isEvening {
		readingAhead.Go(func() { _, _ = p.schedule() }) // forecasts takes up the result
	}
	cars, err := p.Cars(ctx)
	if err != nil {
		return nil, err
	}
	if !p.isPreview { // check: plan-removes-nothing
		if err := p.store.remove(p.spentFiles(cars)); err != nil {
			return nil, err
		}
	}
	p.forecasts = sync.OnceValues(func() ([]drive.Forecast, error) {
		schedule, err := p.schedule()
		if err != nil {
			return nil, err
		}
		return drive.Plan(ctx, p.Run, schedule, cars)
	})

	chosen, missing := p.choose(cars)
	outcomes, errs := make([]Outcome, len(chosen)), make([]error, len(chosen))
	var visiting sync.WaitGroup
	for n, i := range chosen {
		v := &visit{poll: p, index: i, car: cars[i]}
		visiting.Go(func() { outcomes[n], errs[n] = v.run(ctx) })
	}
	visiting.Wait()
	for _, name := range missing {
		outcomes = append(outcomes, heldOutcome(name, &hold{reason: notAdmitted}))
	}
	if err := cmp.Or(errs...); err != nil {
		return nil, err
	}
	if len(outcomes) == 0 && p.isEvening { // then any drive at all belongs to no car
		_, err = p.forecasts()
	}
	return outcomes, err
}

// enrolledNames has the alias or VIN of each car that the enrollment gives drives to.
func (p *poll) enrolledNames() []string {
	names := slices.Collect(maps.Values(p.enrollment.EventVehicles))
	if p.enrollment.DefaultVehicle != "" {
		names = append(names, p.enrollment.DefaultVehicle)
	}
	return names
}

// choose returns the indexes of the cars to visit, and the names of those that are wanted and not admitted.
func (p *poll) choose(cars []workflow.Car) (chosen []int, missing []string) {
	wanted := p.enrolledNames()
	for vin, r := range p.all.records {
		if _, isAdmitted := drive.Find(cars, vin); isAdmitted || r.Phase == active || r.Phase == held {
			wanted = append(wanted, vin)
		}
	}
	for _, car := range cars {
		if _, isRaised := p.earlierRaise(car); isRaised {
			wanted = append(wanted, car.VIN)
		}
	}
	for _, name := range wanted {
		if i, isAdmitted := drive.Find(cars, name); isAdmitted {
			chosen = append(chosen, i)
		} else {
			missing = append(missing, name)
		}
	}
	slices.Sort(chosen)
	slices.Sort(missing)
	return slices.Compact(chosen), slices.Compact(missing)
}

// earlierRaise returns the record of an earlier enrollment that raised the car's limit to what it is now.
func (p *poll) earlierRaise(car workflow.Car) (r record, found bool) {
	limit := car.Battery.Value.LimitPercent
	for _, r := range p.all.earlier {
		if r.VIN != car.VIN || r.Phase == overridden { // check: owners-limit-is-not-taken-over
			continue
		}
		if r.Pending != nil && r.Pending.From == limit {
			r = r.rolledBack()
		}
		if r.Managed != nil && *r.Managed == limit && len(r.Refs) > 0 {
			return r, true
		}
	}
	return r, false
}

// spentFiles are those that can decide nothing more: the reservations of days long past, and the
// records of earlier enrollments that were taken over, or whose cars show no limit to take over.
func (p *poll) spentFiles(cars []workflow.Car) (spent []file) {
	for _, r := range p.all.reservations {
		if r.Day < dayOf(p.now.AddDate(0, 0, -reservationDays)) { // check: recent-reservation-is-kept
			spent = append(spent, r)
		}
	}
	for _, r := range p.all.earlier {
		_, isSpent := p.all.records[r.VIN]
		if i, isAdmitted := drive.Find(cars, r.VIN); isAdmitted && cars[i].Battery.Known && !isSpent {
			_, isRaised := p.earlierRaise(cars[i])
			isSpent = !isRaised
		}
		if isSpent { // check: earlier-raise-is-kept
			spent = append(spent, r)
		}
	}
	return spent
}

// Plan is what a poll would do, if it were evening now.
type Plan struct {
	// Heading names the day, and says when limits are raised for it.
	Heading  string
	HomeZone string
	Outcomes []Outcome
}

// Plan goes through a poll for the owner, with no effect.
func (c *Charger) Plan(ctx context.Context) (*Plan, error) {
	request, err := c.host.ForMain()
	if err != nil {
		return nil, err
	}
	preview := func(ctx context.Context, run *workflow.Run, enrollment *policy.Enrollment) (*Plan, error) {
		p := c.newPoll(run, enrollment)
		p.isEvening, p.isPreview = true, true
		outcomes, err := p.visitCars(ctx)
		heading := fmt.Sprintf("Tomorrow is %s in %s. Polls prepare for it from %02d:00 until midnight.",
			p.tomorrow().From.Format("Monday 2 January"), run.Home, enrollment.EveningHour)
		return &Plan{heading, enrollment.HomeZone, outcomes}, err
	}
	return do(ctx, c, request, "plan", preview)
}
