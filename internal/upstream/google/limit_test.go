package google_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/host-authority/host-authority/internal/core/settings"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

func TestACrowdedAnswerIsRefused(t *testing.T) {
	r := newRig(t, settings.RouteOneCLI)
	const end = `{"latLng":{"latitude":1,"longitude":2}}`
	const route = `{"distanceMeters":5,"duration":"9s","legs":[{"startLocation":` + end + `,"endLocation":` + end + `}]}`
	for _, c := range []struct {
		provider *simulator.Provider
		members  string
		tokens   int // in members
		ask      func() (any, error)
	}{
		{r.Calendar, `"kind":"calendar#events"`, 2, func() (any, error) { return r.list() }},
		{r.Calendar, `"id":"e","status":"cancelled"`, 4, func() (any, error) { return r.calendar.Get(t.Context(), "e") }},
		{r.Routes, `"routes":[` + route + "]", 34, func() (any, error) { return r.routes.Drive(t.Context(), "a", "b") }},
	} {
		try := func(tokens int) error {
			zeros := strings.Repeat(",0", tokens-c.tokens-6)
			c.provider.Intercept(answer(200, `{`+c.members+`,"more":[0`+zeros+`]}`))
			_, err := c.ask()
			return err
		}
		expect.OK(t, try(1_000_000))
		r.refuses(try(1_000_001), refusal.Provider)
	}
}

func TestEventsAndPlacesAreLimited(t *testing.T) {
	r := newRig(t, settings.RouteOneCLI)
	place := strings.Repeat("x", 1024)
	r.AddPlace(place, 1)
	r.AddPlace(place+"x", 1)
	_, err := r.routes.Drive(t.Context(), simulator.HomeAddress, place)
	expect.OK(t, err)
	_, err = r.routes.Drive(t.Context(), simulator.HomeAddress, place+"x")
	expect.Says(t, err, "over 1024 bytes")

	list := func(events int) error {
		items := make([]string, events)
		for i := range items {
			items[i] = fmt.Sprintf(`{"id":"e%d","status":"cancelled"}`, i)
		}
		r.Calendar.Intercept(answer(200, `{"kind":"calendar#events","items":[`+strings.Join(items, ",")+"]}"))
		_, err := r.list()
		return err
	}
	expect.OK(t, list(5000))
	expect.Says(t, list(5001), "5000 events")
}
