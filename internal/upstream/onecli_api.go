package upstream

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"path"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/base/jsondoc"
	"github.com/host-authority/host-authority/internal/core/settings"
)

// Past any of these, a route cannot be looked up, and the request is refused as gateway.
const (
	lookupTimeout  = 5 * time.Second
	maxLookupBytes = 1 << 20
	maxKeyBytes    = 4 << 10
)

// oneCLIAPI is OneCLI's API, with the owner's key. The key goes there and nowhere else.
type oneCLIAPI struct {
	url *url.URL
	key settings.Secret // empty if the owner gave none
}

// openAPI reads the key afresh, so that a replaced key file needs no restart.
func openAPI(config settings.OneCLI) (api oneCLIAPI, err error) {
	if api.url, err = checkSettings(config); err == nil {
		api.key, err = readKey(config)
	}
	return api, err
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

func (api oneCLIAPI) ask(ctx context.Context, resource string, query url.Values) (Response, error) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	// Every version serves /api; only later ones serve /v1 too.
	target := &url.URL{Scheme: api.url.Scheme, Host: api.url.Host, Path: path.Join("/", api.url.Path, "api", resource)}
	target.RawQuery = query.Encode()
	request := &http.Request{Method: http.MethodGet, URL: target, Header: http.Header{}, Close: true}
	if api.key != "" {
		request.Header.Set("Authorization", "Bearer "+string(api.key))
	}
	transport := newTransport()
	if target.Scheme == "http" {
		transport.DialContext = dialPrivate // check: key-not-in-clear-on-internet
	}
	response, _, err := roundTrip(transport, request.WithContext(ctx), maxLookupBytes)
	if err != nil && hopOf(err) == "" {
		err = fail(HopAPI, fixURL, "no answer from OneCLI's API at %s", target.Host).because(ctx, err)
	}
	return response, err
}

// list reads a resource as JSON. Its error quotes no answer, since those hold tokens.
func (api oneCLIAPI) list(ctx context.Context, resource string, into any) (status int, err error) {
	response, err := api.ask(ctx, resource, nil)
	if err == nil && (response.Status != http.StatusOK || json.Unmarshal(response.Body, into) != nil) {
		err = fmt.Errorf("OneCLI did not list its agents or their secrets (status %d)", response.Status)
	}
	return response.Status, err
}

// sharedAddresses is where VPNs such as Tailscale put their machines.
var sharedAddresses = netip.MustParsePrefix("100.64.0.0/10")

// dialPrivate is for a connection on which the API key travels unencrypted. It
// connects only to this machine or to a private network, such as Docker's.
func dialPrivate(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	ipOf := func(end net.Addr) netip.Addr { return end.(*net.TCPAddr).AddrPort().Addr().Unmap() }
	peer := ipOf(conn.RemoteAddr())
	if !peer.IsGlobalUnicast() || peer.IsPrivate() || sharedAddresses.Contains(peer) || peer == ipOf(conn.LocalAddr()) {
		return conn, nil
	}
	_ = conn.Close()
	const fix = "Give ONECLI_URL an https address, or reach OneCLI through a VPN or an SSH tunnel."
	return nil, fail(HopSettings, fix, "%s is a public address, and the API key would reach it unencrypted", address)
}
