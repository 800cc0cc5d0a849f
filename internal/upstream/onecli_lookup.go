package upstream

import (
	"cmp"
	"context"
	"crypto/x509"
	"net"
	"net/http"
	"net/url"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/host-authority/host-authority/internal/core/settings"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

const (
	fixURL = "Start OneCLI and set ONECLI_URL to its API: port 10256 in version 2 and 10254 in version 1, " +
		"with no path, and never the proxy's 10255. On Linux it listens on the docker0 address."
	fixKey = "Set ONECLI_API_KEY or ONECLI_API_KEY_FILE to a current key of the agent's workspace. " +
		"An organization key (oc_org_) does not work."
	fixKeyText = "Put the OneCLI API key, and nothing else, in ONECLI_API_KEY " +
		"or in the file named by ONECLI_API_KEY_FILE."
	fixAgent = "Create the agent in OneCLI, or set ONECLI_AGENT to its identifier, which is not its display name."
	fixRoute = "Check that ONECLI_URL names OneCLI's API, and that OneCLI's GATEWAY_BASE_URL is host:port."
	fixProxy = "Start OneCLI's gateway. If its proxy is at another address, set ONECLI_PROXY_ADDR to its host:port."
	fixToken = "Check that the proxy belongs to the OneCLI at ONECLI_URL, and read its log; " +
		"ONECLI_PROXY_ADDR says where it is."
	fixTLS = "Check that this host's clock is right, " +
		"and that the proxy belongs to the OneCLI at ONECLI_URL and shares its CA."
	fixRestart = "Check that OneCLI's gateway is running, and read its log."
)

// oneCLI is the way to a host through a OneCLI gateway.
type oneCLI struct {
	host   string
	config settings.OneCLI
}

func (oneCLI) abandoned() *Failure { return fail(HopAPI, fixURL, "no answer from OneCLI's API") }

func (o oneCLI) fixLost() string { return forHost(fixUpstream, o.host) }

// Keyless reports whether the gateway hands our agent's route to a caller who
// has no key. If it does, any container that reaches it can bypass the authority.
func Keyless(ctx context.Context, config settings.OneCLI) (bool, error) {
	config.APIKey, config.APIKeyFile = "", ""
	_, err := oneCLI{config: config}.findRoute(ctx)
	if hopOf(err) == HopKey {
		return false, nil
	}
	return err == nil, refusal.Gateway.Wrap(err)
}

// findRoute asks OneCLI for our agent's route.
func (o oneCLI) findRoute(ctx context.Context) (*route, error) {
	api, err := openAPI(o.config)
	if err != nil {
		return nil, err
	}
	response, err := api.ask(ctx, "container-config", url.Values{"agent": {o.config.Agent}})
	if err != nil {
		return nil, err
	}
	var config struct {
		Env struct {
			Proxy string `json:"HTTPS_PROXY"`
		} `json:"env"`
		CA   string `json:"caCertificate"`
		Code string `json:"code"`
	}
	isJSON := json.Unmarshal(response.Body, &config) == nil
	status := response.Status
	unauthorized := status == http.StatusUnauthorized || status == http.StatusForbidden
	switch {
	case status == http.StatusOK && isJSON:
		return o.parseRoute(api.url, config.Env.Proxy, config.CA)
	case unauthorized && api.key == "":
		return nil, fail(HopKey, fixKey, "OneCLI wants an API key and none is set")
	case unauthorized:
		return nil, fail(HopKey, fixKey, "OneCLI refused the API key with status %d", status)
	case status == http.StatusNotFound && config.Code == "AGENT_NOT_FOUND":
		return nil, fail(HopAgent, fixAgent, "OneCLI has no agent by the name in ONECLI_AGENT")
	case status == http.StatusServiceUnavailable:
		const fix = "Start OneCLI's gateway, which makes the CA that a route needs."
		return nil, fail(HopRoute, fix, "OneCLI has no route to give yet (status 503)")
	case status >= http.StatusInternalServerError:
		return nil, fail(HopAPI, "Read OneCLI's log.", "OneCLI's API failed with status %d", status)
	}
	return nil, fail(HopAPI, fixURL, "%s does not answer as OneCLI's API does (status %d)", api.url.Host, status)
}

// proxyHost is the host that the route names. A gateway on this machine
// names one for its containers instead, such as host.docker.internal
// or gateway, and then the proxy is on the API's host.
func proxyHost(api, named string) string {
	ip := net.ParseIP(named)
	forContainers := !strings.Contains(named, ".") || strings.HasSuffix(strings.ToLower(named), ".internal")
	apiIsLocal := strings.EqualFold(api, "localhost") || net.ParseIP(api).IsLoopback()
	if ip == nil && forContainers || ip.IsUnspecified() || ip.IsLoopback() && !apiIsLocal {
		return api
	}
	return named
}

func (o oneCLI) parseRoute(api *url.URL, proxyURL, caPEM string) (*route, error) {
	proxy, err := url.Parse(proxyURL)
	if err != nil || proxy.Scheme != "http" || proxy.User.String() == "" {
		return nil, fail(HopRoute, fixRoute, "the route has no http proxy URL with a token")
	}
	ca := x509.NewCertPool()
	if !ca.AppendCertsFromPEM([]byte(caPEM)) {
		return nil, fail(HopRoute, fixRoute, "the route has no CA certificate")
	}
	named := net.JoinHostPort(proxyHost(api.Hostname(), proxy.Hostname()), cmp.Or(proxy.Port(), "80"))
	proxy.Host = cmp.Or(o.config.ProxyAddr, named)
	// Only the gateway's CA is trusted, so a tunnel that it does not inspect is never used.
	return newRoute(o.host, proxy, ca, fixes{reach: fixProxy, connect: fixToken, tls: fixTLS}), nil
}
