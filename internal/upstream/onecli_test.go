package upstream_test

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"golang.org/x/text/encoding/unicode"

	"github.com/host-authority/host-authority/internal/core/settings"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/upstream"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// brokenAt checks that every kind of call stops at hop, and that none reaches Tessie.
func (r *rig) brokenAt(hop upstream.Hop, problem string) {
	r.t.Helper()
	_, getErr := r.get()
	_, walkErr := r.Walk(r.t.Context())
	if hop == upstream.HopCredential {
		walkErr = getErr // a walk sends nothing, so it needs no credential
	}
	_, postErr := r.Post(r.t.Context(), share, nil, func() error {
		r.t.Error("the last check ran without a tunnel")
		return nil
	})
	for _, err := range []error{getErr, walkErr, postErr} {
		if r.refused(err, refusal.Gateway, hop); !strings.Contains(err.Error(), problem) {
			r.t.Errorf("%q does not say %q", err, problem)
		}
	}
	expect.Equal(r.t, len(r.sim.Requests()), 0, "requests")
}

func TestWrongSettingsNameTheirHop(t *testing.T) {
	t.Parallel()
	r, other := newRig(t), newRig(t)
	type config = settings.OneCLI
	for _, test := range []struct {
		hop     upstream.Hop
		problem string
		change  func(*config)
	}{
		{upstream.HopSettings, "ONECLI_URL is not set", func(c *config) { c.URL = "" }},
		{upstream.HopSettings, "ONECLI_AGENT is not set", func(c *config) { c.Agent = "" }},
		{upstream.HopSettings, "ONECLI_URL", func(c *config) { c.URL = string(c.APIKey) }},
		{upstream.HopSettings, "ONECLI_URL", func(c *config) { c.URL = strings.TrimPrefix(c.URL, "http://") }},
		{upstream.HopSettings, "ONECLI_URL", func(c *config) { c.URL = strings.Replace(c.URL, "//", "//x:"+string(c.APIKey)+"@", 1) }},
		{upstream.HopSettings, "ONECLI_PROXY_ADDR", func(c *config) { c.ProxyAddr = "http://" + r.sim.ProxyAddr() }},
		{upstream.HopSettings, "ONECLI_PROXY_ADDR", func(c *config) { c.ProxyAddr = "127.0.0.1:" + string(c.APIKey) }},
		{upstream.HopKey, "none is set", func(c *config) { c.APIKey = "" }},
		{upstream.HopKey, "refused the API key", func(c *config) { c.APIKey += "0" }},
		{upstream.HopKey, "a second line", func(c *config) { c.APIKey += "\r\nHost: x" }},
		{upstream.HopKey, "no such file", func(c *config) { c.APIKeyFile = filepath.Join(t.TempDir(), "key") }},
		{upstream.HopKey, "no such file", func(c *config) { c.APIKeyFile = filepath.Join(t.TempDir(), string(c.APIKey)) }},
		{upstream.HopAPI, "connection refused", func(c *config) { c.URL = "http://" + r.closedPort() }},
		{upstream.HopAPI, "status 400", func(c *config) { c.URL = "http://" + r.sim.ProxyAddr() }},
		{upstream.HopAPI, "status 404", func(c *config) { c.URL += "/v1" }},
		{upstream.HopAPI, "protocol", func(c *config) { c.URL = strings.Replace(c.URL, "http", "https", 1) }},
		{upstream.HopAgent, "no agent", func(c *config) { c.Agent = "nobody" }},
		{upstream.HopAgent, "no agent", func(c *config) { c.Agent += "&x=y" }},
		{upstream.HopProxy, "connection refused", func(c *config) { c.ProxyAddr = r.closedPort() }},
		{upstream.HopConnect, "status 404", func(c *config) { c.ProxyAddr = strings.TrimPrefix(c.URL, "http://") }},
		{upstream.HopConnect, "refused our token", func(c *config) { c.ProxyAddr = other.sim.ProxyAddr() }},
	} {
		before := r.sim.Lookups()
		if r.with(test.change).brokenAt(test.hop, test.problem); test.hop == upstream.HopSettings {
			expect.Equal(r.t, r.sim.Lookups(), before, "lookups")
		}
	}
	r.succeeds(r.with(func(c *config) { c.URL, c.ProxyAddr = c.URL+"/", r.sim.ProxyAddr() }).get())
}

// routeOf is the simulator's own answer to a lookup.
func routeOf(t testing.TB, sim *simulator.Simulator) (proxy, ca string) {
	t.Helper()
	request, _ := http.NewRequestWithContext(t.Context(), "GET", sim.OneCLI().URL+"/v1/container-config?agent="+simulator.Agent, nil)
	request.Header.Set("Authorization", "Bearer "+string(sim.OneCLI().APIKey))
	response, err := new(http.Transport).RoundTrip(request)
	expect.OK(t, err)
	defer response.Body.Close()
	var config struct {
		Env map[string]string `json:"env"`
		CA  string            `json:"caCertificate"`
	}
	expect.OK(t, json.UnmarshalRead(response.Body, &config))
	return config.Env["HTTPS_PROXY"], config.CA
}

func routeAnswer(proxy, ca string) *simulator.Fault {
	return &simulator.Fault{Body: fmt.Sprintf(`{"env":{"HTTPS_PROXY":%q},"caCertificate":%q}`, proxy, ca)}
}

func TestABadAnswerOnTheWayNamesItsHop(t *testing.T) {
	t.Parallel()
	r, other := newRig(t), newRig(t)
	proxy, ca := routeOf(t, r.sim)
	_, otherCA := routeOf(t, other.sim)
	if !strings.Contains(proxy, "@host.docker.internal:") {
		t.Fatal("the simulator's route no longer names a host that only containers resolve")
	}
	lookups := other.sim.Lookups()
	for _, test := range []struct {
		hop             upstream.Hop
		problem         string
		lookup, connect *simulator.Fault
	}{
		{upstream.HopAPI, "status 200", &simulator.Fault{Body: "<html>" + simulator.Marker}, nil},
		{upstream.HopAPI, "status 500", &simulator.Fault{Status: 500, Body: simulator.Marker}, nil},
		{upstream.HopAPI, "status 307", &simulator.Fault{Status: 307, Header: http.Header{"Location": {other.sim.OneCLI().URL}}}, nil},
		{upstream.HopAPI, "protocol", &simulator.Fault{Drop: true, Raw: simulator.Marker + "\r\n\r\n"}, nil},
		{upstream.HopAPI, "too large", &simulator.Fault{Body: strings.Repeat(" ", 1<<20+1)}, nil},
		{upstream.HopRoute, "503", &simulator.Fault{Status: 503}, nil},
		{upstream.HopRoute, "no CA", routeAnswer(proxy, ""), nil},
		{upstream.HopRoute, "token", routeAnswer("http://"+r.sim.ProxyAddr(), ca), nil},
		{upstream.HopRoute, "token", routeAnswer(proxy+"%zz", ca), nil},
		{upstream.HopConnect, "502", nil, simulator.GatewayAnswer(502, "bad_gateway")},
		{upstream.HopConnect, "closed", nil, &simulator.Fault{Drop: true}},
		{upstream.HopConnect, "protocol", nil, &simulator.Fault{Drop: true, Raw: simulator.Marker + "\r\n\r\n"}},
		{upstream.HopTLS, "not trusted", routeAnswer(proxy, otherCA), nil},
	} {
		r.sim.InterceptLookup(simulator.Always(test.lookup))
		r.sim.InterceptConnect(simulator.Always(test.connect))
		r.brokenAt(test.hop, test.problem)
	}
	expect.Equal(r.t, other.sim.Lookups(), lookups, "redirects followed")
	r.sim.InterceptLookup(nil)
	r.succeeds(r.post())
}

func TestEachSecretGoesOnlyWhereItBelongs(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	connects := make(chan simulator.Request, 1)
	r.sim.InterceptConnect(func(request simulator.Request) *simulator.Fault { connects <- request; return nil })
	r.succeeds(r.post())
	if connect := <-connects; connect.Path != "api.tessie.com:443" || len(connect.Header) != 1 || connect.Header.Get("Proxy-Authorization") == "" {
		t.Errorf("the proxy got %+v", connect)
	}
	for name := range r.sim.Requests()[0].Header {
		if name != "Accept" && name != "User-Agent" && name != "Content-Length" {
			t.Errorf("Tessie got the header %s", name)
		}
	}
}

func TestTheKeyFileIsReadAsSavedAndAfresh(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "key")
	r := newRig(t).with(func(c *settings.OneCLI) { c.APIKey, c.APIKeyFile = "oc_overridden", path })
	save := func(text string) {
		expect.OK(t, os.WriteFile(path, []byte(text), 0o600))
	}
	key := string(r.sim.OneCLI().APIKey)
	for saved, problem := range map[string]string{"oc_old": "refused", "\r\n": "empty", "# note\n" + key: "second line", strings.Repeat(key, 99): "too large"} {
		save(saved)
		r.brokenAt(upstream.HopKey, problem)
	}
	wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(key + "\r\n")
	for _, saved := range []string{key, key + "\n", "\ufeff " + key + "\r\n\r\n", wide} {
		save(saved)
		if _, err := r.Walk(t.Context()); err != nil {
			t.Errorf("%q: %v", saved, err)
		}
	}
}

func TestWalkTakesNothingFromEarlierCalls(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.succeeds(r.get())
	if addr, err := r.Walk(t.Context()); err != nil || addr != r.sim.ProxyAddr() {
		t.Errorf("walked to %q, %v", addr, err)
	}
	expect.Equal(r.t, r.sim.Lookups(), 2, "lookups")
	expect.Equal(r.t, r.sim.Tunnels(), 2, "tunnels")
	expect.Equal(r.t, len(r.sim.Requests()), 1, "requests")
}

func TestKeyless(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	for _, want := range []bool{false, true} {
		r.sim.SetKeyless(want)
		if got, err := upstream.Keyless(t.Context(), r.config.OneCLI); got != want || err != nil {
			t.Errorf("got %v, %v; want %v", got, err, want)
		}
	}
	r.succeeds(r.with(func(c *settings.OneCLI) { c.APIKey = "" }).get())
	_, err := upstream.Keyless(t.Context(), settings.OneCLI{URL: "http://" + r.closedPort(), Agent: simulator.Agent})
	r.refused(err, refusal.Gateway, upstream.HopAPI)
}

func TestACallerWhoLeavesDoesNotFailTheSharedLookup(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	ctx, cancel := context.WithCancel(t.Context())
	release := make(chan struct{})
	r.sim.InterceptLookup(func(simulator.Request) *simulator.Fault { cancel(); <-release; return nil })
	_, err := r.Get(ctx, status)
	r.refused(err, refusal.Gateway, upstream.HopAPI)
	time.AfterFunc(50*time.Millisecond, func() { close(release) })
	r.succeeds(r.get())
	expect.Equal(r.t, r.sim.Lookups(), 1, "lookups")
}

// net/http reads these variables once, so the test runs in a process of its own.
// It exempts the name "localhost" from them, but not "LOCALHOST".
func TestAmbientProxyVariablesAreIgnored(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	if os.Getenv("AMBIENT_PROXY_TEST") != "" {
		r.succeeds(r.with(func(c *settings.OneCLI) { c.URL = strings.Replace(c.URL, "127.0.0.1", "LOCALHOST", 1) }).get())
		return
	}
	proxy := "http://" + r.closedPort()
	child := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env = []string{"AMBIENT_PROXY_TEST=1", "HTTP_PROXY=" + proxy, "HTTPS_PROXY=" + proxy, "ALL_PROXY=" + proxy}
	if output, err := child.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, output)
	}
}

func FuzzRoute(f *testing.F) {
	shared := newRig(f)
	proxy, ca := routeOf(f, shared.sim)
	f.Add(routeAnswer(proxy, ca).Body)
	f.Add(routeAnswer("http://x:"+simulator.Marker+"%0d%0a@[::1]:99999", ca).Body)
	f.Add(`{"env":null,"caCertificate":"` + simulator.Marker + `"}`)
	// The fixed address keeps a mutated port from being dialled.
	r := shared.with(func(c *settings.OneCLI) { c.ProxyAddr = shared.sim.ProxyAddr() })
	f.Fuzz(func(t *testing.T, body string) {
		r.sim.InterceptLookup(simulator.Always(&simulator.Fault{Body: body}))
		if _, err := r.Walk(t.Context()); err != nil && (refusal.CodeOf(err) != refusal.Gateway || strings.Contains(err.Error(), simulator.Marker)) {
			t.Error(err)
		}
	})
}
