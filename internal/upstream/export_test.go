package upstream

import (
	"net/url"

	"github.com/host-authority/host-authority/internal/core/settings"
)

// ProxyFor lets a test see the choice of proxy without dialling, since a wrong
// choice would dial the real host.
func ProxyFor(host string, config settings.Direct) (*url.URL, error) {
	return direct{host: host, config: config}.proxy()
}

// ProxyHost is exported for the same reason.
var ProxyHost = proxyHost
