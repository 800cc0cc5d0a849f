package charge

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/host-authority/host-authority/internal/upstream/google"
	"github.com/host-authority/host-authority/internal/wire/refusal"
	"github.com/host-authority/host-authority/internal/workflow"
	"github.com/host-authority/host-authority/internal/workflow/drive"
)

const (
	// maxEventReads is how many of one car's events are read at once.
	maxEventReads = 8
	// lookAhead covers the rest of today and all of tomorrow, even if a clock is set back.
	lookAhead = 50 * time.Hour
	// maxAway is how long after its last drive a limit waits for the car to be seen at home.
	// Without it, a home that Tessie has under another name, or none, would keep the limit up for good.
	maxAway = 24 * time.Hour
)

// remaining is the drives of an active record that were not cancelled, as the calendar has them now.
type remaining struct {
	refs    []eventRef
	lastEnd time.Time
}

func (r *remaining) add(event google.Event, legKey string) {
	r.refs = append(r.refs, eventRef{event.ID, legKey})
	if event.End.After(r.lastEnd) {
		r.lastEnd = event.End
	}
}

// restoreIfDue puts the baseline back once every drive is cancelled, or once the
// rest are over and the car is at home, or has had a day to get there.
func (v *visit) restoreIfDue(ctx context.Context) error {
	left, err := v.remainingDrives(ctx)
	if err != nil {
		return err
	}
	isDue := len(left.refs) == 0 || v.isLongOver(left) && !v.car.InGear
	if !isDue && !left.lastEnd.After(v.now) { // check: restore-after-the-drives
		if isDue, err = v.IsHome(ctx, v.car); err != nil {
			return err
		}
	}
	if isDue { // check: restore-only-when-due
		return v.change(ctx, *v.record, restore, v.recheckRestore)
	}
	if slices.Equal(left.refs, v.record.Refs) {
		return nil
	}
	// Google forgets a cancelled event in time, and it would then hold the car for good.
	return v.save(v.record.withRefs(left.refs))
}

func (v *visit) isLongOver(left remaining) bool { return v.now.Sub(left.lastEnd) >= maxAway }

// recheckRestore refuses if the restoration is no longer due.
func (v *visit) recheckRestore(ctx context.Context, car workflow.Car) error {
	switch left, err := v.remainingDrives(ctx); {
	case err != nil || len(left.refs) == 0:
		return err
	case left.lastEnd.After(v.now): // check: calendar-rechecked-before-restore
		return errors.New("a drive was moved or brought back")
	case car.InGear || !car.IsAt(v.car.Position) && !v.isLongOver(left):
		return errors.New("the car has moved")
	}
	return nil
}

// remainingDrives reads each event by its id, since only that can prove it cancelled.
func (v *visit) remainingDrives(ctx context.Context) (left remaining, err error) {
	refs := v.record.Refs
	events := make([]google.Event, len(refs))
	var reading errgroup.Group
	reading.SetLimit(maxEventReads)
	for i, ref := range refs {
		reading.Go(func() (err error) {
			events[i], err = v.readEvent(ctx, ref)
			// An event that is missing or unusable holds the car. Enrolling again is
			// the owner's way to end that hold, so the event then counts as cancelled.
			isLost := errors.Is(err, google.ErrNoEvent) || refusal.CodeOf(err) == refusal.NoEvidence
			if v.isTakingOver && isLost && ctx.Err() == nil { // check: lost-drive-needs-a-new-enrollment
				events[i].Cancelled, err = true, nil
			}
			return err
		})
	}
	if err := reading.Wait(); err != nil {
		return left, err
	}
	cancelled := map[string]bool{}
	for i, event := range events {
		if event.Cancelled {
			cancelled[refs[i].LegKey] = true
		} else {
			left.add(event, refs[i].LegKey)
		}
	}
	if len(cancelled) == 0 {
		return left, nil
	}
	// The drive engine may have written a leg anew, under another id.
	upcoming, err := v.Calendar.List(ctx, v.now, v.now.Add(lookAhead))
	for _, event := range upcoming {
		d, isDrive, _ := drive.Of(event, v.homeAddress()) // another leg's fault is not this car's
		if isDrive && cancelled[d.Key()] {                // check: rewritten-leg-stays
			left.add(event, d.Key())
			delete(cancelled, d.Key())
		}
	}
	return left, err
}

func (v *visit) homeAddress() string { return string(v.Core.Settings.HomeAddress) }

// readEvent gives an ordinary event as cancelled, too, if the owner has declined it or it has lost its place.
func (v *visit) readEvent(ctx context.Context, ref eventRef) (google.Event, error) {
	event, err := v.Calendar.Get(ctx, ref.ID)
	if err != nil || event.Cancelled {
		return event, err
	}
	_, isDrive, err := drive.Of(event, v.homeAddress())
	switch wasOrdinary := strings.HasPrefix(ref.LegKey, drive.RoundTrip+":"); {
	case err != nil:
		return event, err
	case wasOrdinary && !isDrive && v.homeAddress() != "":
		event.Cancelled = true
	case !event.IsTimed():
		return event, refusal.NoEvidence.Errorf("a drive no longer has a time")
	}
	return event, nil
}
