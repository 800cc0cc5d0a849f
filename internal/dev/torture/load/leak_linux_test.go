package load_test

import (
	"encoding/base64"
	"fmt"
	"io/fs"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/host-authority/host-authority/internal/core/state"
	"github.com/host-authority/host-authority/internal/dev/coretest"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/dev/testbed"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/operation"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

// errorMarker is in every part of a failure that a peer gets to word.
const errorMarker = "errorbody-52e8b0c6"

// The kinds of marker.
const (
	secret       = "secret"
	errorBody    = "error body"
	location     = "location"
	unknownField = "unknown field"
	hostPath     = "host path"
	otherVehicle = "vehicle that is not admitted"
	identity     = "vehicle or chat"
)

// What each reader may be shown. No reader is shown the first two kinds.
var (
	forNobody    []string
	forAgent     = []string{identity}
	forOwnerRead = []string{identity, location, unknownField}
	forOperator  = []string{identity, hostPath}
)

// search looks through texts for markers.
type search struct {
	*rig
	markers      map[string][]string // by kind
	condition    string
	texts, bytes int
	// found has the markers that were seen where they belong.
	found map[string]bool
}

func markersOf(r *rig) map[string][]string {
	secrets := r.sim.Secrets()
	for _, token := range secrets {
		secrets = append(secrets, base64.StdEncoding.EncodeToString([]byte("x:"+token))) // as a proxy is sent it
	}
	return map[string][]string{
		secret: secrets, errorBody: {errorMarker},
		location:     append(r.sim.Locations(), strings.Fields(destination)[1]),
		unknownField: {simulator.Marker, simulator.MarkerField},
		hostPath:     {filepath.Base(r.Root)},
		otherVehicle: {simulator.SharedVIN, simulator.AsleepVIN, simulator.ArchivedVIN},
		identity:     {simulator.OwnedVIN, coretest.JID("owner")},
	}
}

func (s *search) through(where, text string, allowed []string) {
	s.t.Helper()
	s.texts, s.bytes = s.texts+1, s.bytes+len(text)
	for kind, markers := range s.markers {
		for _, marker := range markers {
			at := strings.Index(text, marker)
			switch {
			case at < 0:
			case slices.Contains(allowed, kind):
				s.found[marker] = true
			default:
				s.t.Errorf("%s: %s shows a %s: …%s…", s.condition, where, kind, text[max(0, at-200):min(len(text), at+100)])
			}
		}
	}
}

func (s *search) throughFiles(dir string, allowed []string) {
	s.t.Helper()
	eachFile(dir, func(path string, _ fs.FileInfo) {
		text, err := os.ReadFile(path)
		expect.OK(s.t, err)
		s.through(path, string(text), allowed)
	})
}

func (s *search) throughCommand(args ...string) {
	s.t.Helper()
	result := s.Try(args...)
	if result.Stdout == "" {
		s.t.Errorf("%s: %v printed nothing: %s", s.condition, args, result.Stderr)
	}
	s.through(fmt.Sprint(args), result.Stdout+result.Stderr, forOperator)
}

// condition is one state of the world, and how the owner's read and control of
// a vehicle then end, which shows that the state was reached.
type condition struct {
	name, read, control string
	// begin returns what ends the state, if more than removing its interceptors.
	begin func(*rig) (end func())
}

func conditions(sim *simulator.Simulator) []condition {
	// Each failure holds all that the peer knows.
	planted := strings.Join(slices.Concat([]string{errorMarker, simulator.Marker}, sim.Secrets(), sim.Locations()), " ")
	body, header := fmt.Sprintf(`{"error":%q,%[1]q:1}`, planted), http.Header{"Location": {"/" + errorMarker}, "X-Detail": {planted}}
	refuse := func(status int) *simulator.Fault { return &simulator.Fault{Status: status, Header: header, Body: body} }
	garble := func(raw string) *simulator.Fault { return &simulator.Fault{Drop: true, Raw: raw} }
	gateway := func(fault *simulator.Fault) *simulator.Fault {
		fault.Body = strings.Replace(fault.Body, simulator.Marker, planted, 1)
		return fault
	}
	intercept := func(set func(simulator.Interceptor), by simulator.Interceptor) func(*rig) func() {
		return func(*rig) func() {
			set(by)
			return func() { set(nil) }
		}
	}
	all := []condition{{"all is well", ok, ok, intercept(sim.Intercept, nil)}}

	for _, f := range []struct {
		name, read, control, list string
		fault                     *simulator.Fault
	}{
		{"status 302", "302", "302", "provider", refuse(302)},
		{"status 401", "401", "401", "provider", refuse(401)},
		{"status 503", "503", "503", "provider", refuse(503)},
		{"a body that is not JSON", "provider", "uncertain", "provider", &simulator.Fault{Body: planted}},
		{"JSON that breaks off", "provider", "uncertain", "provider", &simulator.Fault{Body: body[:len(body)-1]}},
		{"text after the JSON", "provider", "uncertain", "provider", &simulator.Fault{Body: body + planted}},
		{"no answer", "gateway", "uncertain", "gateway", garble("")},
		{"a bad status line", "gateway", "uncertain", "gateway", garble(planted + "\r\n\r\n")},
		{"a bad header", "gateway", "uncertain", "gateway", garble("HTTP/1.1 200 OK\r\nContent-Length: " + planted + "\r\n\r\n")},
		{"a body cut short", "gateway", "uncertain", "gateway", garble("HTTP/1.1 200 OK\r\nContent-Length: 9999\r\n\r\n" + body)},
		{"a gateway rule", "gateway", "gateway", "gateway", gateway(simulator.GatewayAnswer(403, "blocked_by_policy"))},
		{"no credential", "gateway", "gateway", "gateway", gateway(simulator.GatewayAnswer(401, "credential_not_found"))},
		{"a rate limit", "gateway", "gateway", "gateway", gateway(simulator.RateLimited())},
		{"a lost upstream", "gateway", "uncertain", "gateway", gateway(simulator.ResolutionFailed(true))},
	} {
		all = append(all,
			condition{f.name + " from a vehicle", f.read, f.control, intercept(sim.Intercept, onRoutes(f.fault))},
			condition{f.name + " from the list", f.list, f.list, intercept(sim.Intercept, simulator.Always(f.fault))})
	}

	badProxy := fmt.Sprintf(`{"env":{"HTTPS_PROXY":"http://x:%s@%s:port"},"caCertificate":%q}`, sim.Secrets()[1], errorMarker, planted)
	for _, f := range []struct {
		name  string
		hop   func(simulator.Interceptor)
		fault *simulator.Fault
	}{
		{"the lookup is refused", sim.InterceptLookup, refuse(401)},
		{"the lookup fails", sim.InterceptLookup, refuse(500)},
		{"the lookup is redirected", sim.InterceptLookup, refuse(302)},
		{"the lookup is garbled", sim.InterceptLookup, garble(planted + "\r\n\r\n")},
		{"the lookup is not JSON", sim.InterceptLookup, &simulator.Fault{Body: planted}},
		{"the route is malformed", sim.InterceptLookup, &simulator.Fault{Body: badProxy}},
		{"the tunnel is refused", sim.InterceptConnect, refuse(407)},
		{"the tunnel is garbled", sim.InterceptConnect, garble(planted + "\r\n\r\n")},
		{"the tunnel is not TLS", sim.InterceptConnect, garble("HTTP/1.1 200 OK\r\n\r\n" + planted)},
	} {
		all = append(all, condition{f.name, "gateway", "gateway", intercept(f.hop, simulator.Always(f.fault))})
	}

	// The causes of these name the host's paths.
	moveAway := func(path func(*rig) string) func(*rig) func() {
		return func(r *rig) func() {
			expect.OK(r.t, os.Rename(path(r), path(r)+".away"))
			return func() { expect.OK(r.t, os.Rename(path(r)+".away", path(r))) }
		}
	}
	return append(all,
		condition{"the policy is gone", "policy", "policy", moveAway(policyPath)},
		condition{"the registry is gone", ok, ok, moveAway(func(r *rig) string { return r.HarnessRegistry })},
		condition{"the harness is gone", ok, ok, moveAway(func(r *rig) string { return r.harness.Venv })},
		condition{"a workspace is gone", ok, ok, moveAway(func(r *rig) string { return filepath.Join(r.DataDir, "workspaces", "owner") })},
		condition{"the store is not private", "storage", "storage", func(r *rig) func() {
			expect.OK(r.t, os.Chmod(filepath.Join(r.DataDir, state.TessieDir), 0o755))
			return func() { expect.OK(r.t, os.Chmod(filepath.Join(r.DataDir, state.TessieDir), 0o700)) }
		}},
		condition{"the gateway is gone", "gateway", "gateway", func(r *rig) func() {
			r.sim.Close()
			return func() {}
		}})
}

func policyPath(r *rig) string { return filepath.Join(r.DataDir, state.TessieDir, "policy.json") }

// everyRequest is each thing that an agent can ask for.
func everyRequest(folder string) []ipc.Body {
	bodies := append(lifeOfTask(folder), ipc.Policy{}, ipc.ListHarnesses{}, notes("echo", "hello"))
	for _, op := range operation.All {
		bodies = append(bodies, vehicle(op.Name))
	}
	return bodies
}

// malformedLocations are the payloads of an agent that gets a destination wrong.
// Whatever explains the fault must not quote it.
func malformedLocations(coordinate string) []string {
	const share = `{"schema_version":1,"method":"POST","confirmation":"Red:share","path":"/` + simulator.OwnedVIN + `/command/share`
	return []string{
		share + `","body":null,"query":{"value":` + coordinate + `}}`,
		share + `","body":null,"query":{"value":" ` + destination + `"}}`,
		share + `","body":null,"query":{"value":"` + destination + `\ud800"}}`,
		share + `","body":null,"query":"value=` + destination + `"}`,
		share + `","body":{"value":` + coordinate + `},"query":{}}`,
		share + `?value=` + destination + `","body":null,"query":{}}`,
	}
}

func (s *search) askAll(bodiesOf func(folder string) []ipc.Body) (requests int) {
	for _, folder := range folders {
		for _, ask := range []func(string, ipc.Body) answer{s.byFile, s.byCall} {
			for _, body := range bodiesOf(folder) {
				a, allowed := ask(folder, body), forAgent
				if v, _ := body.(ipc.Vehicle); folder == "owner" && v.Method == http.MethodGet && a.outcome == ok {
					allowed = forOwnerRead
				}
				s.through(fmt.Sprintf("the reply to %s's %+v", folder, body), a.whole(), allowed)
				requests++
			}
		}
		s.through(folder+"'s snapshot", answerOf(s.Agent.Snapshot(s.t.Context(), &pb.SnapshotRequest{Group: folder})).whole(), forAgent)
		s.throughFiles(filepath.Join(s.IPCDir, folder), forAgent)
	}
	return requests
}

func TestNothingLeaks(t *testing.T) {
	t.Parallel()
	r := newRig(t, withMetrics, func(r *rig) { r.LogLevel = slog.LevelDebug })
	s := &search{rig: r, markers: markersOf(r), found: map[string]bool{}}
	s.standInForOwner()

	s.condition = "an agent errs"
	for _, payload := range malformedLocations(s.sim.Locations()[0]) {
		id := ipc.NewID()
		s.WriteTaskFile("owner", id+".json", []byte(taskFile(ipc.TypeTessie, id, `"payload":`+payload)))
		a := s.collect("owner", id)
		expect.Equal(t, a.outcome, "invalid_request")
		s.through(payload, a.whole(), forAgent)
	}
	// The authority's own environment has the gateway's key.
	environ := s.byFile("owner", with(notes("show"), func(run *ipc.RunHarness) { run.GlobalFlags = []string{"--book=/proc/self/environ"} }))
	expect.Says(t, environ.whole(), "PATH=")
	s.through("a harness's environment", environ.whole(), forOperator)

	all, requests := conditions(s.sim), 0
	for i, c := range all {
		s.condition = c.name
		end := c.begin(s.rig)
		s.throughCommand("doctor") // which also has the route looked up anew
		if read, control := s.byCall("owner", vehicle("battery")), s.byCall("owner", vehicle("lock")); read.outcome != c.read || control.outcome != c.control {
			t.Errorf("%s: a read ends %s and a control %s; want %s and %s", c.name, read.outcome, control.outcome, c.read, c.control)
		}
		if *long || i == 0 {
			requests += s.askAll(everyRequest)
			s.throughCommand("status")
			s.throughCommand("journal", "list", "--json")
		} else {
			requests += s.askAll(func(folder string) []ipc.Body {
				return map[string][]ipc.Body{"owner": {vehicle("location")}, "control": {vehicle("share")}}[folder]
			})
		}
		s.through("the metrics", s.metrics(), forNobody)
		end()
	}

	s.condition = "afterwards"
	for _, command := range []string{"status --json", "doctor --json", "journal list --json --limit 9999", "log --json"} {
		s.throughCommand(strings.Fields(command)...)
	}
	for name, p := range map[string]*testbed.Process{"the authority's log": s.authority, "the bridge's log": s.bridge} {
		expect.Equal(t, p.Stop(), 0)
		s.through(name, p.Output(), forOperator)
	}
	expect.Says(t, s.authority.Output(), "level=DEBUG")
	s.throughFiles(filepath.Join(s.DataDir, state.AuthorityDir), forOperator)
	s.throughFiles(filepath.Join(s.DataDir, state.TessieDir), forOperator)

	// The search can find: each of these was seen by a reader who may see it.
	shown := slices.Concat(s.sim.Locations(), s.markers[unknownField], s.markers[hostPath], s.markers[identity])
	for _, marker := range shown {
		if !s.found[marker] {
			t.Errorf("nobody was shown %q, so the search for it proves nothing", marker)
		}
	}
	planted := 0
	for _, kind := range s.markers {
		planted += len(kind)
	}
	count("leaks", "%d requests: %d kinds, from %d roles, by file and by gRPC, in %d conditions", requests, len(everyRequest("")), len(folders), len(all))
	count("leaks", "%d replies, outputs, logs and files (%.1f MiB) searched for %d markers; %d of those seen where they belong",
		s.texts, float64(s.bytes)/mebibyte, planted, len(s.found))
}
