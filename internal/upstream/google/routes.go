package google

import (
	"context"
	"errors"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/host-authority/host-authority/internal/base/geo"
	"github.com/host-authority/host-authority/internal/core/secret"
	"github.com/host-authority/host-authority/internal/core/settings"
	"github.com/host-authority/host-authority/internal/upstream"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

const (
	routeFields   = "routes.distanceMeters,routes.duration,routes.legs.startLocation,routes.legs.endLocation"
	maxPlaceBytes = 1024
)

// ErrNoRoute is in the error for two places that no road is known to join.
var ErrNoRoute = errors.New("no driving route was found")

// Routes is Google's Routes API. It is safe for concurrent use.
type Routes struct{ client *upstream.Client }

// NewRoutes does no I/O.
func NewRoutes(config *settings.Settings, secrets secret.Store) *Routes {
	return &Routes{upstream.New(upstream.Provider{
		Host:       "routes.googleapis.com",
		Header:     http.Header{"X-Goog-Fieldmask": {routeFields}},
		Credential: upstream.APIKey("X-Goog-Api-Key", secrets, secret.Maps),
	}, config)}
}

// Close drops the idle connections.
func (r *Routes) Close() { r.client.Close() }

// Route is the way by car between two places, with no traffic on it.
type Route struct {
	Km       float64
	Duration time.Duration
	// Start and End are the points of the road that are nearest to the places.
	Start, End geo.Position
}

type location struct {
	LatLng geo.Position `json:"latLng"`
}

type waypoint struct {
	Address  string   `json:"address,omitzero"`
	Location location `json:"location,omitzero"`
}

// waypointAt sends coordinates as such, since Routes takes none as an address.
func waypointAt(place string) waypoint {
	north, east, _ := strings.Cut(place, ",")
	latitude, northErr := strconv.ParseFloat(strings.TrimSpace(north), 64)
	longitude, eastErr := strconv.ParseFloat(strings.TrimSpace(east), 64)
	at := geo.Position{Latitude: latitude, Longitude: longitude}
	if northErr == nil && eastErr == nil && at.IsValid() {
		return waypoint{Location: location{at}}
	}
	return waypoint{Address: place}
}

// Drive finds the route between two places, each an address, a name or
// "latitude,longitude". They travel in the body, which a gateway does not log.
func (r *Routes) Drive(ctx context.Context, from, to string) (Route, error) {
	if strings.TrimSpace(from) == "" || strings.TrimSpace(to) == "" || max(len(from), len(to)) > maxPlaceBytes {
		return Route{}, refusal.Provider.Errorf("%w: a place is blank or over %d bytes", ErrNoRoute, maxPlaceBytes)
	}
	body, err := json.Marshal(struct {
		Origin      waypoint `json:"origin"`
		Destination waypoint `json:"destination"`
		TravelMode  string   `json:"travelMode"`
	}{waypointAt(from), waypointAt(to), "DRIVE"}, lenientText)
	if err != nil {
		return Route{}, err
	}
	response, err := r.client.Query(ctx, "/directions/v2:computeRoutes", body)
	if err != nil {
		return Route{}, err
	}
	if response.Status != http.StatusOK {
		return Route{}, statusError("Google Routes", response.Status)
	}
	return parseRoute(response.Body)
}

func parseRoute(body []byte) (Route, error) {
	var answer struct {
		Routes []struct {
			Meters   uint32 `json:"distanceMeters"` // absent if zero
			Duration string `json:"duration"`
			Legs     []struct {
				Start location `json:"startLocation"`
				End   location `json:"endLocation"`
			} `json:"legs"`
		} `json:"routes"`
	}
	malformed := refusal.Provider.Errorf("Google Routes' answer is not one whole route")
	if isCrowded(body) || json.Unmarshal(body, &answer) != nil { // check: crowded-route-refused
		return Route{}, malformed
	}
	if len(answer.Routes) == 0 {
		return Route{}, refusal.Provider.Wrap(ErrNoRoute)
	}
	best := answer.Routes[0]
	duration, err := time.ParseDuration(best.Duration)
	// A drive that takes time and has no distance has lost that field.
	if err != nil || duration < 0 || len(best.Legs) != 1 || best.Meters == 0 && duration > time.Minute {
		return Route{}, malformed
	}
	leg := best.Legs[0]
	if !leg.Start.LatLng.IsValid() || !leg.End.LatLng.IsValid() {
		return Route{}, malformed
	}
	return Route{Km: float64(best.Meters) / 1000, Duration: duration, Start: leg.Start.LatLng, End: leg.End.LatLng}, nil
}
