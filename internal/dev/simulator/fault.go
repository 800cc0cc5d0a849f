package simulator

import (
	"fmt"
	"net/http"
	"strings"
)

// workspaceID is in the gateway's own answers, which no agent may see.
const workspaceID = "ws-4be7c1d09a3f"

// Interceptor sees a request before it is served, and returns nil to let it go
// on. It may block to hold the request; other requests are served meanwhile. It
// may call the simulator, and may run on several goroutines at once.
type Interceptor func(Request) *Fault

// Fault is what happens in place of the usual answer.
type Fault struct {
	// Act lets the request reach the provider anyway, so that a command has its effect.
	Act bool
	// Drop closes the connection unanswered, after writing Raw if there is any.
	Drop bool
	Raw  string
	// Status is 200 if left zero.
	Status int
	Header http.Header
	Body   string
}

// Always is the interceptor that meets every request with fault.
func Always(fault *Fault) Interceptor {
	return func(Request) *Fault { return fault }
}

// InterceptPath is Intercept for only the requests whose path ends in suffix.
func (p *Provider) InterceptPath(suffix string, intercept Interceptor) {
	p.Intercept(func(request Request) *Fault {
		if !strings.HasSuffix(request.Path, suffix) {
			return nil
		}
		return intercept(request)
	})
}

// InterceptConnect sets the interceptor of CONNECTs to either proxy. Only a new
// tunnel needs one, so call CloseTunnels to be sure that the next request is held.
func (s *Simulator) InterceptConnect(intercept Interceptor) {
	s.locked(func() { s.onConnect = intercept })
}

// InterceptLookup sets the interceptor of requests to the gateway's API.
func (s *Simulator) InterceptLookup(intercept Interceptor) {
	s.locked(func() { s.onLookup = intercept })
}

func (i Interceptor) call(request Request) *Fault {
	if i == nil {
		return nil
	}
	return i(request)
}

// GatewayAnswer is an answer that OneCLI makes itself and marks as final, such
// as 403 blocked_by_policy or 401 credential_not_found.
func GatewayAnswer(status int, code string) *Fault {
	return &Fault{Status: status, Header: http.Header{"X-Should-Retry": {"false"}}, Body: gatewayBody(code, "")}
}

// RateLimited is the answer of a OneCLI rate rule.
func RateLimited() *Fault {
	body := gatewayBody("rate_limited", `,"limit":10,"window":"minute"`)
	return &Fault{Status: http.StatusTooManyRequests, Header: http.Header{"Retry-After": {"30"}}, Body: body}
}

// ResolutionFailed is OneCLI's answer when it loses Tessie, which may have acted.
func ResolutionFailed(acted bool) *Fault {
	return &Fault{Act: acted, Status: http.StatusBadGateway, Body: gatewayBody("resolution_failed", "")}
}

func gatewayBody(code, more string) string {
	const format = `{"error":%q,"message":%q,"dashboard_url":"http://localhost:10254/w/%s"%s}`
	return fmt.Sprintf(format, code, Marker, workspaceID, more)
}
