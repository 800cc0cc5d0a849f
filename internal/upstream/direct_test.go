package upstream_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/host-authority/host-authority/internal/core/secret"
	"github.com/host-authority/host-authority/internal/core/settings"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/upstream"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

func (r rig) withDirect(change func(*settings.Direct)) *rig {
	change(&r.config.Direct)
	return r.of(upstream.Tessie(r.secrets))
}

func TestWrongDirectSettingsNameTheirHop(t *testing.T) {
	t.Parallel()
	r, other := newRigOn(t, settings.RouteDirect), newRig(t)
	empty := filepath.Join(t.TempDir(), "empty.pem")
	expect.OK(t, os.WriteFile(empty, nil, 0o600))
	type config = settings.Direct
	proxy := func(text string) func(*config) { return func(c *config) { c.Proxy = settings.Secret(text) } }
	for _, test := range []struct {
		hop     upstream.Hop
		problem string
		change  func(*config)
	}{
		{upstream.HopSettings, "SSL_CERT_FILE", func(c *config) { c.CertFile += ".absent" }},
		{upstream.HopSettings, "no certificate", func(c *config) { c.CertFile = empty }},
		{upstream.HopSettings, "HTTPS_PROXY", proxy("ftp://x:" + private + "@" + r.closedPort())},
		{upstream.HopProxy, "connection refused", proxy("http://x:" + private + "@" + r.closedPort())},
		{upstream.HopProxy, "connection refused", proxy(r.closedPort())},
		{upstream.HopConnect, "refused our token or password", proxy("http://x:" + private + "@" + r.sim.ProxyAddr())},
		{upstream.HopTLS, "not trusted", func(c *config) { c.CertFile = "" }},
		{upstream.HopTLS, "not trusted", func(c *config) { c.CertFile = other.sim.Direct().CertFile }},
	} {
		r.withDirect(test.change).brokenAt(test.hop, test.problem)
	}
	expect.Equal(r.t, r.sim.Lookups(), 0, "lookups") // though the gateway would have worked
}

func TestAProxyThatCannotBeParsedIsNotBypassed(t *testing.T) {
	t.Parallel()
	for _, proxy := range []string{"http://x:%zz@127.0.0.1:0", "http://x:a/b@127.0.0.1:0", "http://", "two words"} {
		_, err := upstream.ProxyFor("api.tessie.com", settings.Direct{Proxy: settings.Secret(proxy)})
		expect.Says(t, err, "HTTPS_PROXY is not")
	}
	for noProxy, bypassed := range map[string]bool{"": false, "other.test": false, "other.test, .tessie.com": true, "*": true} {
		proxy, err := upstream.ProxyFor("api.tessie.com", settings.Direct{Proxy: "127.0.0.1:0", NoProxy: noProxy})
		expect.OK(t, err)
		expect.Equal(t, proxy == nil, bypassed)
	}
}

func TestTheSecretIsReadAfreshAndGoesOnlyToItsHost(t *testing.T) {
	t.Parallel()
	r := newRigOn(t, settings.RouteDirect)
	expect.OK(t, r.secrets.Remove(secret.Tessie))
	r.brokenAt(upstream.HopCredential, "the secret tessie is not set")

	r.sim.InterceptConnect(func(request simulator.Request) *simulator.Fault {
		if len(request.Header) > 0 {
			t.Errorf("the proxy got %v", request.Header)
		}
		return nil
	})
	r.sim.CloseTunnels()
	for range 2 {
		r.sim.RotateTessieToken()
		expect.OK(t, r.secrets.Set(secret.Tessie, settings.Secret(r.sim.TessieToken())))
		r.succeeds(r.get())
		r.succeeds(r.post())
	}
}

func TestNoDirectAnswerPassesForAGatewaysRefusal(t *testing.T) {
	t.Parallel()
	r := newRigOn(t, settings.RouteDirect)
	r.sim.Intercept(simulator.Always(simulator.GatewayAnswer(403, "blocked_by_policy")))
	response, err := r.post()
	expect.OK(t, err)
	expect.Equal(t, response.Status, 403)
}

func TestTheDefaultRouteNeverAsksForACredential(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	provider := upstream.Tessie(r.secrets)
	provider.Credential = upstream.AuthorizedUser(func() (settings.Secret, error) {
		t.Error("the secret was read")
		return "", os.ErrNotExist
	}, "", r.sim.Direct())
	r.succeeds(r.of(provider).post())
	r.config.OneCLI = settings.OneCLI{}
	_, err := r.of(provider).get()
	r.refused(err, refusal.Gateway, upstream.HopSettings)
	expect.Equal(r.t, r.sim.Count(), 1, "requests")
}

// echo answers with the request's credentials and field mask.
func echo(w http.ResponseWriter, r *http.Request) {
	_, _ = fmt.Fprint(w, r.Header.Get("Authorization"), r.Header.Get("X-Goog-Api-Key"), " ", r.Header.Get("X-Goog-Fieldmask"))
}

func TestAQueryCarriesItsHeadersAndIsSentAgainIfLost(t *testing.T) {
	onBothRoutes(t, func(t *testing.T, r *rig) {
		key := r.sim.TessieToken()
		routes := r.sim.Serve("routes.test", http.Header{"X-Goog-Api-Key": {key}}, http.HandlerFunc(echo))
		routes.Intercept(once(losses["hang-up"]))
		response, err := r.of(upstream.Provider{
			Host: "routes.test", Header: http.Header{"X-Goog-Fieldmask": {"routes.duration"}},
			Credential: upstream.APIKey("X-Goog-Api-Key", r.secrets, secret.Tessie),
		}).Query(t.Context(), "/compute", []byte(`{"a":1}`))
		expect.OK(t, err)
		expect.Equal(t, string(response.Body), key+" routes.duration")
		expect.Equal(t, routes.Posts(), 2)
		expect.Equal(t, routes.Requests()[1].Body, `{"a":1}`)
	})
}

func TestAnAccessTokenIsKeptUntilItExpiresIsRefusedOrItsSecretChanges(t *testing.T) {
	t.Parallel()
	r := newRigOn(t, settings.RouteDirect)
	var lifetime atomic.Int32
	tokens := r.sim.Serve("oauth2.googleapis.com", nil, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		granted := strings.Join([]string{r.FormValue("client_id"), r.FormValue("client_secret"), r.FormValue("refresh_token")}, ".")
		_, _ = fmt.Fprintf(w, `{"access_token":%q,"expires_in":%d}`, granted, lifetime.Load())
	}))
	calendar := r.sim.Serve("calendar.test", nil, http.HandlerFunc(echo))
	refreshToken := "first"
	read := func() (settings.Secret, error) {
		const file = `{"client_id":"id","client_secret":"s","refresh_token":%q,"token_uri":"https://calendar.test/"}`
		return settings.Secret(fmt.Sprintf(file, refreshToken)), nil
	}
	client := r.of(upstream.Provider{Host: "calendar.test", Credential: upstream.AuthorizedUser(read, "Sign in again.", r.config.Direct)})
	for _, step := range []struct {
		refreshToken        string
		lifetime, refreshes int
	}{{"first", 1, 1}, {"first", 3600, 2}, {"first", 3600, 2}, {"second", 3600, 3}} {
		refreshToken = step.refreshToken
		lifetime.Store(int32(step.lifetime))
		response, err := client.get()
		expect.OK(t, err)
		expect.Equal(t, string(response.Body), "Bearer id.s."+refreshToken+" ")
		expect.Equal(t, tokens.Count(), step.refreshes)
	}

	calendar.Intercept(once(&simulator.Fault{Status: http.StatusUnauthorized}))
	for _, want := range [][2]int{{401, 3}, {200, 4}, {200, 4}} { // the status, and the refreshes so far
		response, err := client.post()
		expect.OK(t, err)
		expect.Equal(t, [2]int{response.Status, tokens.Count()}, want)
	}

	refreshToken = private
	for fault, hop := range map[*simulator.Fault]upstream.Hop{
		{Status: 400, Body: `{"error":"` + simulator.Marker + `"}`}:                  upstream.HopCredential,
		{Status: 307, Header: http.Header{"Location": {"https://calendar.test/to"}}}: upstream.HopCredential,
		{Body: simulator.Marker}:            upstream.HopCredential,
		{Body: `{"access_token":"a\r\nb"}`}: upstream.HopCredential,
		{Drop: true}:                        upstream.HopUpstream,
	} {
		tokens.Intercept(simulator.Always(fault))
		_, err := client.post()
		r.refused(err, refusal.Gateway, hop) // never uncertain: the POST itself was not sent
	}
	expect.Equal(t, calendar.Count(), 7)
}
