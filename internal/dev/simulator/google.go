package simulator

import (
	"fmt"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// HomeAddress is where the simulated cars are parked. Routes knows it from the start.
const HomeAddress = address

const (
	kmPerDegree = 111.195 // of latitude
	kmPerHour   = 60
)

// Google is one owner's calendar, the Routes API and the token endpoint. It is
// safe for concurrent use.
type Google struct {
	Calendar, Routes, Tokens *Provider

	mapsKey, clientSecret, refreshToken, gatewayToken string

	mu           sync.Mutex
	accessTokens []string
	places       map[string]float64
	calendar     calendar
}

// ServeGoogle adds Google's hosts. The gateway holds credentials for them.
func (s *Simulator) ServeGoogle() *Google {
	g := &Google{
		mapsKey: newSecret("AIza"), clientSecret: newSecret("GOCSPX-"), refreshToken: newSecret("1//"),
		gatewayToken: newSecret("ya29."), places: map[string]float64{HomeAddress: 0},
		calendar: calendar{deleted: map[string]bool{}},
	}
	serve := func(host string, gatewayAdds http.Header, handlers map[string]googleHandler) *Provider {
		mux := http.NewServeMux()
		for pattern, handler := range handlers {
			mux.HandleFunc(pattern, g.handle(handler))
		}
		return s.Serve(host, gatewayAdds, mux)
	}
	const events = "GET /calendar/v3/calendars/primary/events"
	g.Calendar = serve("www.googleapis.com", bearer(g.gatewayToken),
		map[string]googleHandler{events: g.withToken(g.calendar.list), events + "/{id}": g.withToken(g.calendar.get)})
	g.Routes = serve("routes.googleapis.com", http.Header{"X-Goog-Api-Key": {g.mapsKey}},
		map[string]googleHandler{"POST /directions/v2:computeRoutes": g.computeRoutes})
	g.Tokens = serve("oauth2.googleapis.com", nil, map[string]googleHandler{"POST /token": g.refresh})
	return g
}

// object is a JSON object of Google's.
type object = map[string]any

// googleHandler runs with the lock held.
type googleHandler func(*http.Request) (status int, body object)

func (g *Google) handle(handler googleHandler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		g.mu.Lock()
		defer g.mu.Unlock()
		status, body := handler(r)
		w.Header().Set("Content-Type", "application/json; charset=UTF-8")
		w.WriteHeader(status)
		_ = json.MarshalWrite(w, body, jsontext.AllowInvalidUTF8(true)) // w is a buffer
	}
}

// googleError holds Marker, as a message that the product must not pass on.
func googleError(status int, reason string) (int, object) {
	cause := object{"domain": "global", "reason": reason, "message": Marker}
	return status, object{"error": object{"code": status, "message": Marker, "errors": []object{cause}}}
}

// MapsKey is the value of the secret maps.
func (g *Google) MapsKey() string { return g.mapsKey }

// AuthorizedUser is the value of the secret calendar, as gcloud saves it.
func (g *Google) AuthorizedUser() string {
	const format = `{
  "client_id": "1234-sim.apps.googleusercontent.com",
  "client_secret": %q,
  "refresh_token": %q,
  "type": "authorized_user",
  "universe_domain": "googleapis.com"
}`
	return fmt.Sprintf(format, g.clientSecret, g.refreshToken)
}

// Secrets lists what nobody may be shown.
func (g *Google) Secrets() []string {
	g.mu.Lock()
	defer g.mu.Unlock()
	return append([]string{g.mapsKey, g.clientSecret, g.refreshToken, g.gatewayToken}, g.accessTokens...)
}

func (g *Google) refresh(r *http.Request) (int, object) {
	switch {
	case r.PostFormValue("grant_type") != "refresh_token":
		return http.StatusBadRequest, object{"error": "unsupported_grant_type", "error_description": Marker}
	case r.PostFormValue("client_secret") != g.clientSecret:
		return http.StatusUnauthorized, object{"error": "invalid_client", "error_description": Marker}
	case r.PostFormValue("refresh_token") != g.refreshToken:
		return http.StatusBadRequest, object{"error": "invalid_grant", "error_description": Marker}
	}
	token := newSecret("ya29.")
	g.accessTokens = append(g.accessTokens, token)
	return http.StatusOK, object{"access_token": token, "expires_in": 3599, "token_type": "Bearer"}
}

func (g *Google) withToken(next googleHandler) googleHandler {
	return func(r *http.Request) (int, object) {
		token, isBearer := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer ")
		if !isBearer || token != g.gatewayToken && !slices.Contains(g.accessTokens, token) {
			return googleError(http.StatusUnauthorized, "authError")
		}
		return next(r)
	}
}

// AddPlace makes Routes know an address, km north of HomeAddress. Every place
// lies on that one straight road, where a kilometre takes a minute.
func (g *Google) AddPlace(address string, km float64) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.places[address] = km
}

// PositionAt is the coordinates of the place that lies km north of HomeAddress.
func PositionAt(km float64) (lat, lng float64) {
	lat, _ = strconv.ParseFloat(latitude, 64)
	lng, _ = strconv.ParseFloat(longitude, 64)
	return lat + km/kmPerDegree, lng
}

type waypoint struct {
	Address  string `json:"address"`
	Location struct {
		LatLng struct {
			Latitude  float64 `json:"latitude"`
			Longitude float64 `json:"longitude"`
		} `json:"latLng"`
	} `json:"location"`
}

// locate returns how far north of HomeAddress a waypoint lies.
func (g *Google) locate(w waypoint) (km float64, known bool) {
	if w.Address == "" {
		home, _ := PositionAt(0)
		return (w.Location.LatLng.Latitude - home) * kmPerDegree, true
	}
	km, known = g.places[w.Address]
	return km, known
}

func (g *Google) computeRoutes(r *http.Request) (int, object) {
	refuse := func(status int, name string) (int, object) {
		return status, object{"error": object{"code": status, "message": Marker, "status": name}}
	}
	var asked struct {
		Origin      waypoint `json:"origin"`
		Destination waypoint `json:"destination"`
		TravelMode  string   `json:"travelMode"`
	}
	err := json.UnmarshalRead(r.Body, &asked, json.RejectUnknownMembers(true))
	hasMask := r.Header.Get("X-Goog-FieldMask") != "" || r.URL.Query().Get("fields") != ""
	switch {
	case r.Header.Get("X-Goog-Api-Key") != g.mapsKey:
		return refuse(http.StatusForbidden, "PERMISSION_DENIED")
	case err != nil, !hasMask, asked.Origin == waypoint{}, asked.Destination == waypoint{}, asked.TravelMode != "DRIVE":
		return refuse(http.StatusBadRequest, "INVALID_ARGUMENT")
	}
	from, knowsOrigin := g.locate(asked.Origin)
	to, knowsDestination := g.locate(asked.Destination)
	if !knowsOrigin || !knowsDestination {
		return http.StatusOK, object{}
	}
	location := func(km float64) object {
		lat, lng := PositionAt(km)
		return object{"latLng": object{"latitude": lat, "longitude": lng}}
	}
	km := math.Abs(to - from)
	route := object{
		"duration": fmt.Sprintf("%.0fs", km/kmPerHour*time.Hour.Seconds()),
		"legs":     []object{{"startLocation": location(from), "endLocation": location(to)}},
	}
	if km > 0 { // protobuf's JSON leaves a zero out
		route["distanceMeters"] = int(math.Round(km * 1000))
	}
	return http.StatusOK, object{"routes": []object{route}}
}
