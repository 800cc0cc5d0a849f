package upstream

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"path"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/base/jsondoc"
	"github.com/host-authority/host-authority/internal/core/settings"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

const (
	lookupTimeout  = 5 * time.Second
	maxLookupBytes = 1 << 20
	maxKeyBytes    = 4 << 10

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
	o := oneCLI{config: config}
	api, err := checkSettings(o.config)
	if err == nil {
		_, err = o.lookUp(ctx, api, "")
	}
	if hopOf(err) == HopKey {
		return false, nil
	}
	return err == nil, refusal.Gateway.Wrap(err)
}

// findRoute reads the key afresh, so that a replaced key file needs no restart.
func (o oneCLI) findRoute(ctx context.Context) (*route, error) {
	api, err := checkSettings(o.config)
	if err != nil {
		return nil, err
	}
	key, err := readKey(o.config)
	if err != nil {
		return nil, err
	}
	return o.lookUp(ctx, api, key)
}

// checkSettings returns the URL of OneCLI's API. Its errors never repeat a
// value, in case a key was put in the wrong variable.
func checkSettings(config settings.OneCLI) (*url.URL, error) {
	api, err := url.Parse(config.URL)
	isHTTP := err == nil && (api.Scheme == "http" || api.Scheme == "https") && api.Hostname() != ""
	host, proxyPort, _ := net.SplitHostPort(config.ProxyAddr)
	port, portErr := strconv.ParseUint(proxyPort, 10, 16)
	switch {
	case config.URL == "":
		return nil, fail(HopSettings, fixURL, "ONECLI_URL is not set")
	case !isHTTP || api.User != nil || api.RawQuery != "" || api.Fragment != "":
		const fix = "Set ONECLI_URL to a URL such as http://127.0.0.1:10256."
		return nil, fail(HopSettings, fix, "ONECLI_URL is not an http or https URL without a user or query")
	case config.Agent == "": // a lookup that names no agent can make OneCLI create one
		const fix = "Set ONECLI_AGENT to the identifier of the OneCLI agent that holds the Tessie secret."
		return nil, fail(HopSettings, fix, "ONECLI_AGENT is not set")
	case config.ProxyAddr != "" && (host == "" || portErr != nil || port == 0):
		const fix = "Set ONECLI_PROXY_ADDR to an address such as 127.0.0.1:10255, or unset it."
		return nil, fail(HopSettings, fix, "ONECLI_PROXY_ADDR is not host:port")
	}
	return api, nil
}

// readKey returns the API key, which is empty if the owner gave none.
func readKey(config settings.OneCLI) (settings.Secret, error) {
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
			return "", fail(HopKey, fixKeyText, "cannot read ONECLI_API_KEY_FILE: %v", err)
		}
		key = strings.TrimSpace(string(saved))
		if key == "" {
			return "", fail(HopKey, fixKeyText, "the file named by ONECLI_API_KEY_FILE is empty")
		}
	}
	if !isPrintable(key) {
		return "", fail(HopKey, fixKeyText, "the API key holds a space, a second line or a character outside ASCII")
	}
	return settings.Secret(key), nil
}

// askAPI reads a resource of OneCLI's API. The key goes there and nowhere else.
func askAPI(
	ctx context.Context, api *url.URL, key settings.Secret, resource string, query url.Values,
) (Response, error) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	// Every version serves /api; only later ones serve /v1 too.
	target := &url.URL{Scheme: api.Scheme, Host: api.Host, Path: path.Join("/", api.Path, "api", resource)}
	target.RawQuery = query.Encode()
	request := &http.Request{Method: http.MethodGet, URL: target, Header: http.Header{}, Close: true}
	if key != "" {
		request.Header.Set("Authorization", "Bearer "+string(key))
	}
	response, _, err := roundTrip(newTransport(), request.WithContext(ctx), maxLookupBytes)
	if err != nil {
		return Response{}, fail(HopAPI, fixURL, "no answer from OneCLI's API at %s", api.Host).because(ctx, err)
	}
	return response, nil
}

// lookUp asks for our agent's route.
func (o oneCLI) lookUp(ctx context.Context, api *url.URL, key settings.Secret) (*route, error) {
	response, err := askAPI(ctx, api, key, "container-config", url.Values{"agent": {o.config.Agent}})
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
		return o.parseRoute(api, config.Env.Proxy, config.CA)
	case unauthorized && key == "":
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
	return nil, fail(HopAPI, fixURL, "%s does not answer as OneCLI's API does (status %d)", api.Host, status)
}

// proxyHost is the host that the route names, as OneCLI Cloud needs. A gateway on
// this machine names one for its containers instead, such as host.docker.internal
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
