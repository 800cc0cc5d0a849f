package upstream

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/base/jsondoc"
	"github.com/host-authority/host-authority/internal/core/settings"
)

const (
	lookupTimeout  = 5 * time.Second
	maxLookupBytes = 1 << 20
	maxKeyBytes    = 4 << 10
)

// route is what OneCLI hands out for one agent.
type route struct {
	proxyAddr string
	// authorization holds the agent's token. It goes to the proxy alone.
	authorization settings.Secret
	// tls trusts the gateway's CA and no other, so a tunnel that the gateway
	// does not inspect is never used.
	tls *tls.Config
}

// api is OneCLI's API as the owner's checked settings describe it.
type api struct {
	base      *url.URL
	agent     string
	proxyAddr string
}

// parseSettings never repeats a value, in case a key was put in the wrong variable.
func parseSettings(config settings.OneCLI) (api, error) {
	if config.URL == "" {
		return api{}, fail(HopSettings, fixURL, "ONECLI_URL is not set")
	}
	base, err := url.Parse(config.URL)
	if err != nil || base.Scheme != "http" && base.Scheme != "https" || base.Hostname() == "" || base.User != nil || base.RawQuery != "" || base.Fragment != "" {
		return api{}, fail(HopSettings, "Set ONECLI_URL to a URL such as http://127.0.0.1:10256.", "ONECLI_URL is not an http or https URL without a user or query")
	}
	// A lookup that names no agent can make OneCLI create one.
	if config.Agent == "" {
		return api{}, fail(HopSettings, "Set ONECLI_AGENT to the identifier of the OneCLI agent that holds the Tessie secret.", "ONECLI_AGENT is not set")
	}
	if host, port, _ := net.SplitHostPort(config.ProxyAddr); config.ProxyAddr != "" && (host == "" || !isPort(port)) {
		return api{}, fail(HopSettings, "Set ONECLI_PROXY_ADDR to an address such as 127.0.0.1:10255, or unset it.", "ONECLI_PROXY_ADDR is not host:port")
	}
	return api{base: base, agent: config.Agent, proxyAddr: config.ProxyAddr}, nil
}

func isPort(text string) bool {
	port, err := strconv.ParseUint(text, 10, 16)
	return err == nil && port > 0
}

// readKey returns the API key, which is empty if the owner gave none.
func readKey(config settings.OneCLI) (settings.Secret, error) {
	const fix = "Put the OneCLI API key, and nothing else, in ONECLI_API_KEY or in the file named by ONECLI_API_KEY_FILE."
	key := string(config.APIKey)
	if config.APIKeyFile != "" {
		saved, _, err := heldfs.ReadPath(config.APIKeyFile, heldfs.Rule{MaxBytes: maxKeyBytes})
		if err == nil {
			saved, err = jsondoc.Text(saved)
		}
		// The path stays out of the message, in case it is the key itself.
		if inPath, ok := errors.AsType[*fs.PathError](err); ok {
			err = inPath.Err
		}
		if err != nil {
			return "", fail(HopKey, fix, "cannot read ONECLI_API_KEY_FILE: %v", err)
		}
		if key = strings.TrimSpace(string(saved)); key == "" {
			return "", fail(HopKey, fix, "the file named by ONECLI_API_KEY_FILE is empty")
		}
	}
	if strings.ContainsFunc(key, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return "", fail(HopKey, fix, "the API key holds a space, a second line or a character outside ASCII")
	}
	return settings.Secret(key), nil
}

// findRoute reads the key afresh, so that a replaced key file needs no restart.
func findRoute(ctx context.Context, config settings.OneCLI) (*route, error) {
	api, err := parseSettings(config)
	if err != nil {
		return nil, err
	}
	key, err := readKey(config)
	if err != nil {
		return nil, err
	}
	return api.lookUp(ctx, key)
}

func (a api) lookUp(ctx context.Context, key settings.Secret) (*route, error) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	status, body, err := a.fetchConfig(ctx, key)
	if err != nil {
		return nil, fail(HopAPI, fixURL, "no answer from OneCLI's API at %s", a.base.Host).because(ctx, err)
	}
	var config struct {
		Env struct {
			Proxy string `json:"HTTPS_PROXY"`
		} `json:"env"`
		CA   string `json:"caCertificate"`
		Code string `json:"code"`
	}
	isJSON := json.Unmarshal(body, &config) == nil
	switch {
	case status == http.StatusOK && isJSON:
		return a.parseRoute(config.Env.Proxy, config.CA)
	case status == http.StatusUnauthorized, status == http.StatusForbidden:
		const fix = "Set ONECLI_API_KEY or ONECLI_API_KEY_FILE to a current key of the agent's workspace. An organization key (oc_org_) does not work."
		if key == "" {
			return nil, fail(HopKey, fix, "OneCLI wants an API key and none is set")
		}
		return nil, fail(HopKey, fix, "OneCLI refused the API key with status %d", status)
	case status == http.StatusNotFound && config.Code == "AGENT_NOT_FOUND":
		return nil, fail(HopAgent, "Create the agent in OneCLI, or set ONECLI_AGENT to its identifier, which is not its display name.", "OneCLI has no agent by the name in ONECLI_AGENT")
	case status == http.StatusServiceUnavailable:
		return nil, fail(HopRoute, "Start OneCLI's gateway, which makes the CA that a route needs.", "OneCLI has no route to give yet (status 503)")
	case status >= http.StatusInternalServerError:
		return nil, fail(HopAPI, "Read OneCLI's log.", "OneCLI's API failed with status %d", status)
	}
	return nil, fail(HopAPI, fixURL, "%s does not answer as OneCLI's API does (status %d)", a.base.Host, status)
}

// fetchConfig uses a bare transport, which follows no redirect and ignores the
// environment's proxy variables: the key goes to ONECLI_URL alone.
func (a api) fetchConfig(ctx context.Context, key settings.Secret) (status int, body []byte, err error) {
	// Every version serves /api; only later ones serve /v1 too.
	target := a.base.JoinPath("api", "container-config")
	target.RawQuery = url.Values{"agent": {a.agent}}.Encode()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, target.String(), nil)
	if err != nil {
		return 0, nil, err
	}
	if key != "" {
		request.Header.Set("Authorization", "Bearer "+string(key))
	}
	transport := http.Transport{DisableKeepAlives: true, MaxResponseHeaderBytes: maxHeaderBytes}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return 0, nil, err
	}
	defer response.Body.Close()
	body, err = readBody(response, maxLookupBytes)
	return response.StatusCode, body, err
}

// parseRoute keeps the advertised port and drops the advertised host, which is
// a name that only containers can resolve, such as host.docker.internal.
func (a api) parseRoute(proxyURL, caPEM string) (*route, error) {
	const fix = "Check that ONECLI_URL names OneCLI's API, and that OneCLI's GATEWAY_BASE_URL is host:port."
	proxy, err := url.Parse(proxyURL)
	if err != nil || proxy.Scheme != "http" || proxy.User.String() == "" {
		return nil, fail(HopRoute, fix, "the route has no http proxy URL with a token")
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM([]byte(caPEM)) {
		return nil, fail(HopRoute, fix, "the route has no CA certificate")
	}
	password, _ := proxy.User.Password()
	return &route{
		proxyAddr:     cmp.Or(a.proxyAddr, net.JoinHostPort(a.base.Hostname(), cmp.Or(proxy.Port(), "80"))),
		authorization: settings.Secret("Basic " + base64.StdEncoding.EncodeToString([]byte(proxy.User.Username()+":"+password))),
		tls:           &tls.Config{ServerName: tessieHost, RootCAs: roots, NextProtos: []string{"http/1.1"}, MinVersion: tls.VersionTLS12},
	}, nil
}
