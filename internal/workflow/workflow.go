// Package workflow holds what the workflows share: who may run one, the
// providers, the owner's home, and how far a car's cached state is believed.
package workflow

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/host-authority/host-authority/internal/core"
	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/core/gate"
	"github.com/host-authority/host-authority/internal/power/vehicle"
	"github.com/host-authority/host-authority/internal/power/vehicle/policy"
	"github.com/host-authority/host-authority/internal/upstream/google"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

const (
	// maxRuns is how many runs of one workflow may be under way.
	maxRuns = 8
	// runTimeout ends a run before its client gives up, after 200 s.
	runTimeout = 190 * time.Second
	// maxRouteCalls is how many routes one run asks for at once.
	maxRouteCalls = 16
)

// EnrollAdvice ends each error that a new enrollment mends. Agents get the code's fixed message instead.
const EnrollAdvice = "run authority charging enroll"

// Host is what every run stands on.
type Host struct {
	Core     *core.Core
	Calendar *google.Calendar
	// Now is the clock by which days and the age of evidence are judged.
	Now func() time.Time

	vehicles *vehicle.Broker
	routes   *google.Routes
	gate     *gate.Gate
	limit    gate.Limit
}

// NewHost reads and sends nothing.
func NewHost(c *core.Core, vehicles *vehicle.Broker) *Host {
	return &Host{
		Core: c, Calendar: google.NewCalendar(c.Settings, c.Secrets), Now: time.Now,
		vehicles: vehicles, routes: google.NewRoutes(c.Settings, c.Secrets), gate: gate.New(c, audit.KindTessie, nil),
	}
}

// Close drops the connections to Google.
func (h *Host) Close() {
	h.Calendar.Close()
	h.routes.Close()
}

// Run is one operation of a workflow, for the main group. It is safe for concurrent use.
type Run struct {
	*Host
	Vehicles *vehicle.Workflow
	// Policy and Home are as they were at the start. Home is nil if there is no home zone.
	Policy *policy.Policy
	Home   *time.Location

	routeCalls *semaphore.Weighted

	mu     sync.Mutex
	routed map[[2]string]func() (google.Route, error)
	notes  []string
}

// Do runs work as the operation of the workflow that request names, and records
// it. The caller must be the main group, with the owner role. No result leaves if
// the caller, the policy or the home zone changed meanwhile.
func Do[Result any](
	ctx context.Context, h *Host, request gate.Request, operation string,
	work func(context.Context, *Run) (Result, error),
) (none Result, err error) {
	vehicles, err := h.vehicles.Workflow(request.Workflow, request.Folder)
	if err != nil {
		return none, err
	}
	run := &Run{
		Host: h, Vehicles: vehicles,
		routeCalls: semaphore.NewWeighted(maxRouteCalls), routed: map[[2]string]func() (google.Route, error){},
	}
	call := h.gate.Begin(request, operation)
	return gate.Read(call, func() (Result, error) {
		leave, err := h.limit.Enter(gate.Bound{Scope: "runs of " + request.Workflow, Max: maxRuns})
		if err != nil {
			return none, err
		}
		defer leave()
		if run.Policy, run.Home, err = run.current(); err != nil {
			return none, err
		}
		tooSlow := refusal.NoEvidence.Errorf("the providers took more than %s", runTimeout)
		ctx, cancel := context.WithTimeoutCause(ctx, runTimeout, tooSlow)
		defer cancel()
		result, err := work(ctx, run)
		slices.Sort(run.notes)
		call.Event.Digest, call.Event.Reason = run.Policy.Digest, strings.Join(run.notes, "; ")
		if changed := run.Recheck(); changed != nil { // check: workflow-rechecked-after-io
			return none, changed
		}
		if ctx.Err() != nil {
			return none, context.Cause(ctx)
		}
		return result, err
	})
}

func (r *Run) current() (*policy.Policy, *time.Location, error) {
	current, err := r.Vehicles.Policy()
	if err != nil {
		return nil, nil, err
	}
	home, err := HomeZone(r.Core.DB)
	return current, home, err
}

// Recheck refuses if the caller may no longer run a workflow, or if the policy or
// the home zone is not what it was at the start. Call it just before any effect.
func (r *Run) Recheck() error {
	current, home, err := r.current()
	switch {
	case err != nil:
		return err
	case current.Digest != r.Policy.Digest:
		return refusal.SourceChanged.Errorf("the policy changed while the workflow ran")
	case (home == nil) != (r.Home == nil) || home.String() != r.Home.String():
		return refusal.SourceChanged.Errorf("the home zone changed while the workflow ran")
	}
	return nil
}

// Enrollment returns the owner's figures for planning, if they are for this caller and this home zone.
func (r *Run) Enrollment() (*policy.Enrollment, error) {
	enrollment := r.Policy.Enrollment
	if err := checkEnrollment(enrollment, r.Home); err != nil {
		return nil, fmt.Errorf("%w; %s", err, EnrollAdvice)
	}
	if enrollment.OwnerChat != r.Vehicles.Caller().JID { // check: enrollment-is-the-callers
		return nil, refusal.NotEnrolled.Errorf(
			"the enrollment's owner_chat is not the main group's chat; %s", EnrollAdvice)
	}
	return enrollment, nil
}

func checkEnrollment(enrollment *policy.Enrollment, home *time.Location) error {
	switch {
	case enrollment == nil:
		return refusal.NotEnrolled.Errorf("there is no charging enrollment")
	case enrollment.Version != 2:
		return refusal.ChargeEnrollmentVersion.Errorf("the enrollment is version %d, not 2", enrollment.Version)
	case home == nil:
		return refusal.NotEnrolled.Errorf("no home zone is set")
	case enrollment.HomeZone != home.String(): // check: enrollment-has-the-home-zone
		return refusal.NotEnrolled.Errorf("the enrollment is for %s, and home is in %s", enrollment.HomeZone, home)
	}
	return nil
}

// Route is the way by car between two places. A run asks Google once for each pair.
func (r *Run) Route(ctx context.Context, from, to string) (google.Route, error) {
	r.mu.Lock()
	ask := r.routed[[2]string{from, to}]
	if ask == nil {
		ask = sync.OnceValues(func() (google.Route, error) {
			if err := r.routeCalls.Acquire(ctx, 1); err != nil {
				return google.Route{}, err
			}
			defer r.routeCalls.Release(1)
			return r.routes.Drive(ctx, from, to)
		})
		r.routed[[2]string{from, to}] = ask
	}
	r.mu.Unlock()
	return ask()
}

// Note adds a line to the run's record, such as why something is unknown. It
// must hold no title, address or coordinate.
func (r *Run) Note(line string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !slices.Contains(r.notes, line) {
		r.notes = append(r.notes, line)
	}
}

// IsUnknown reports whether err only means that some evidence cannot be had. Any
// other error, such as a revocation or a fault of the stores, ends the whole run.
func IsUnknown(err error) bool {
	refused, ok := errors.AsType[*refusal.Error](err)
	return ok && slices.Contains([]refusal.Code{
		refusal.NoEvidence, refusal.NotEnrolled, refusal.ChargeEnrollmentVersion,
		refusal.Provider, refusal.Gateway, refusal.ReplyTooLarge,
	}, refused.Code)
}
