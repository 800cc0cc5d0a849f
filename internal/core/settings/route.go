package settings

import (
	"errors"
	"slices"
)

// Route is the owner's choice of way to the providers.
type Route int

// The routes. The zero Route is the default.
const (
	RouteOneCLI Route = iota
	RouteDirect
)

var routeNames = []string{"onecli", "direct"}

func (r Route) String() string { return routeNames[r] }

// MarshalText implements encoding.TextMarshaler.
func (r Route) MarshalText() ([]byte, error) { return []byte(r.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (r *Route) UnmarshalText(text []byte) error {
	i := slices.Index(routeNames, string(text))
	if i < 0 {
		return errors.New("it must be onecli or direct")
	}
	*r = Route(i)
	return nil
}

// Direct is how the direct route leaves this host.
type Direct struct {
	// Proxy is HTTPS_PROXY, which may hold a password.
	Proxy Secret
	// NoProxy is NO_PROXY.
	NoProxy string
	// CertFile is SSL_CERT_FILE.
	CertFile string
}
