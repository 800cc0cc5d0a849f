package workflow

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/host-authority/host-authority/internal/core/gate"
	"github.com/host-authority/host-authority/internal/core/secret"
	"github.com/host-authority/host-authority/internal/core/settings"
	"github.com/host-authority/host-authority/internal/upstream"
	"github.com/host-authority/host-authority/internal/upstream/google"
)

// probePlace, on a road at Google's offices, is where doctor's route starts and
// ends if the owner gave no home address.
const probePlace = "37.4232,-122.0840"

// isInUse reports whether the owner has set anything up that only the workflows use.
func (h *Host) isInUse() bool {
	current, _ := h.vehicles.CurrentPolicy() // the vehicles' own checks report a fault in it
	hasSecret := !h.Core.Secrets.SetAt(secret.Calendar).IsZero() || !h.Core.Secrets.SetAt(secret.Maps).IsZero()
	enrolled := current != nil && current.Enrollment != nil
	return h.Core.Settings.TessieEnabled && (enrolled || hasSecret || h.Core.Settings.HomeAddress != "")
}

// Diagnose makes doctor's checks that need the stores. It has none for an owner who uses no workflow.
func (h *Host) Diagnose() (found gate.Findings) {
	if !h.isInUse() {
		return nil
	}
	home, err := HomeZone(h.Core.DB)
	if err == nil && home == nil {
		err = errors.New("none is set, so no day can be planned")
	}
	found.Judge("home zone", home.String(), err, "Run authority timezone --home ZONE.")
	current, _ := h.vehicles.CurrentPolicy()
	if current == nil || home == nil {
		return found
	}
	const fix = "Run authority charging enroll."
	if err := checkEnrollment(current.Enrollment, home); current.Enrollment == nil {
		found.Add("enrollment", gate.Warn, "there is none, so no charge is planned or checked", fix)
	} else {
		found.Judge("enrollment", "for the chat "+current.Enrollment.OwnerChat, err, fix)
	}
	return found
}

// Probe reads the calendar and asks for one route. It uses no database.
func (h *Host) Probe(ctx context.Context) (found gate.Findings) {
	if !h.isInUse() {
		return nil
	}
	routeErr := make(chan error, 1)
	go func() {
		place := cmp.Or(string(h.Core.Settings.HomeAddress), probePlace)
		_, err := h.routes.Drive(ctx, place, place)
		routeErr <- err
	}()
	events, err := h.Calendar.List(ctx, h.Now(), h.Now().Add(24*time.Hour))
	found.Judge("calendar", fmt.Sprintf("events in the next 24 hours: %d", len(events)), err, h.fixFor(err,
		"Check that the Calendar API is enabled, and that the credential has the scope calendar.events.readonly.",
		"In OneCLI, connect the Google Calendar app, and let the agent named by ONECLI_AGENT list and get events."))
	err = <-routeErr
	fix := "Check that the Routes API is enabled for the key, and that its project has billing."
	if errors.Is(err, google.ErrNoRoute) {
		fix = "Set AUTHORITY_HOME_ADDRESS to an address that Google Maps finds."
	}
	found.Judge("maps", "Google Routes found a route", err, h.fixFor(err, fix,
		"In OneCLI, add a secret for routes.googleapis.com that sets the header X-Goog-Api-Key, "+
			"and grant it to the agent named by ONECLI_AGENT."))
	return found
}

// fixFor chooses the advice for whatever refused: Google, OneCLI for want of a credential, or another hop.
func (h *Host) fixFor(err error, atGoogle, atOneCLI string) string {
	failure, ok := errors.AsType[*upstream.Failure](err)
	switch {
	case !ok:
		return atGoogle
	case failure.Hop == upstream.HopCredential && h.Core.Settings.Route == settings.RouteOneCLI:
		return atOneCLI
	}
	return failure.Fix
}
