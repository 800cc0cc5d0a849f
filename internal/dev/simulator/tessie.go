package simulator

import (
	"bytes"
	"maps"
	"math"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"
)

// FirstDriveID is the id of each car's oldest drive.
const FirstDriveID = 900001

// firstDriveAt is when that drive started: 2024-01-01T00:00:00Z.
const firstDriveAt = 1704067200

func ok(body []byte) reply { return reply{status: http.StatusOK, body: body} }

// serve answers one request that carries the Tessie key.
func (a *account) serve(request Request, key string) reply {
	// Tessie's error bodies are undocumented, so these hold a key and a location,
	// which the product must not pass on.
	refuse := func(status int) reply {
		const template = `{"error":$error,"access_token":$key,"latitude":` + latitude + `}`
		return reply{status: status, body: fill(template, values{"error": http.StatusText(status), "key": key})}
	}
	if request.Path == "/vehicles" {
		return ok(a.list(request.Query.Get("only_active") == "true"))
	}
	vin, route, _ := strings.Cut(strings.TrimPrefix(request.Path, "/"), "/")
	v := a.find(vin)
	if v == nil {
		return refuse(http.StatusNotFound)
	}
	if body := v.read(route, request.Query); body != nil {
		return ok(body)
	}
	status, wasAsleep := http.StatusNotFound, v.Asleep
	name, isCommand := strings.CutPrefix(route, "command/")
	switch {
	case isCommand, route == "wake":
		status = v.command(name, request.Query)
	case route == "drives/set_tag":
		name, status = "set_tag", v.setTag(request.Body)
	}
	if status != http.StatusOK {
		return refuse(status)
	}
	a.effects[""]++
	a.effects[name]++
	if name == "share" {
		a.effects[strings.Clone(v.Destination)]++
	}
	a.changed(v)
	return ok(fill(`{"result":true,"woke":$woke}`, values{"woke": wasAsleep && !v.Asleep}))
}

func (a *account) list(onlyActive bool) []byte {
	if a.encodedList != nil && !onlyActive {
		return a.encodedList
	}
	var rows [][]byte
	for _, v := range a.vehicles {
		if v.Active || !onlyActive {
			row := values{"vin": v.vin, "active": v.Active, "archived": !v.Active, "state": v.cachedState()}
			rows = append(rows, fill(listRow, row))
		}
	}
	body := results(rows)
	if !onlyActive {
		a.encodedList = body
	}
	return body
}

func results(rows [][]byte) []byte {
	return fill(`{"results":[$rows]}`, values{"rows": bytes.Join(rows, []byte(","))})
}

// read returns nil if route is not a read. No read wakes the car.
func (v *vehicle) read(route string, query url.Values) []byte {
	switch route {
	case "state":
		if v.Asleep && query.Get("use_cache") == "false" {
			return fill(`{"state":"asleep"}`, nil)
		}
		return v.cachedState()
	case "drives":
		return v.history(driveRow, query)
	case "charges":
		return v.history(chargeRow, query)
	case "idles":
		return v.history(idleRow, query)
	}
	if template, found := readBodies[route]; found {
		return fill(template, values{"status": v.status("awake"), "seconds": v.Updated.Unix(), "battery": v.Battery})
	}
	return nil
}

// status takes the word for "awake", which differs between routes.
func (v *vehicle) status(awake string) string {
	if v.Asleep {
		return "asleep"
	}
	return awake
}

func (v *vehicle) cachedState() []byte {
	if v.state == nil {
		// Odd and past 2^53, so that a client that reads it as a float gets it wrong.
		id := 9_100_000_000_000_001 + 2*int64(v.number)
		state := values{
			"id": id, "id_s": strconv.FormatInt(id, 10), "vehicle_id": id + 100_000_000, "vin": v.vin,
			"name": orNull(v.Name), "access": orNull(v.Access), "state": v.status("online"),
			"ms": v.Updated.UnixMilli(), "locked": v.Locked, "climate_on": v.ClimateOn, "temperature": v.Temperature,
			"charging_state": v.ChargingState, "battery": v.Battery, "charge_limit": v.ChargeLimit,
		}
		maps.Copy(state, v.settings)
		v.state = fill(stateBody, state)
	}
	return v.state
}

func orNull(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}

// history lists the matching drives, charges or idles, newest first.
func (v *vehicle) history(template string, query url.Values) []byte {
	from, _ := strconv.Atoi(query.Get("from"))
	to, err := strconv.Atoi(query.Get("to"))
	if err != nil {
		to = math.MaxInt
	}
	var rows [][]byte
	for i := v.Drives - 1; i >= 0; i-- {
		id, start := FirstDriveID+i, firstDriveAt+3600*i
		if start >= from && start <= to && (!query.Has("tag") || query.Get("tag") == v.tags[id]) {
			row := values{"id": id, "start": start, "end": start + 1260, "tag": orNull(v.tags[id])}
			rows = append(rows, fill(template, row))
		}
	}
	if limit, err := strconv.Atoi(query.Get("limit")); err == nil && limit >= 0 {
		rows = rows[:min(limit, len(rows))]
	}
	return results(rows)
}

func (v *vehicle) setTag(body string) (status int) {
	var change struct {
		Drives string `json:"drives"`
		Tag    string `json:"tag"`
	}
	if json.Unmarshal([]byte(body), &change) != nil || change.Drives == "" {
		return http.StatusBadRequest
	}
	for drive := range strings.SplitSeq(change.Drives, ",") {
		if id, _ := strconv.Atoi(drive); id >= FirstDriveID && id < FirstDriveID+v.Drives {
			v.tags[id] = change.Tag
		}
	}
	return http.StatusOK
}
