package upstream

import (
	"net/http"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// oneCLIAnswer is one kind of answer that OneCLI makes up in the provider's place.
type oneCLIAnswer struct {
	code     string
	statuses []int
	hop      Hop
	fix      string
	// generic marks a code that a provider might use too. It is the gateway's
	// only together with the gateway's own header or fields.
	generic bool
}

const (
	fixRule     = "In OneCLI, allow {host} for the agent named by ONECLI_AGENT, with no manual approval."
	fixLimit    = "Wait, or raise the limit in OneCLI for the agent named by ONECLI_AGENT."
	fixApp      = "In OneCLI, serve {host} with one plain secret and no app connection."
	fixSave     = "OneCLI cannot read the secret for {host}. Save it again."
	fixAdd      = "In OneCLI, add the key for {host} as a secret, and grant it to the agent named by ONECLI_AGENT."
	fixGrant    = "In OneCLI, grant the secret for {host} to the agent named by ONECLI_AGENT."
	fixUpstream = "Check that OneCLI's gateway is running and can reach {host}, " +
		"and that no rule of its holds requests for approval."
)

func forHost(fix, host string) string { return strings.ReplaceAll(fix, "{host}", host) }

var oneCLIAnswers = []oneCLIAnswer{
	{"blocked_by_policy", []int{403}, HopRule, fixRule, false},
	{"blocked_by_default_policy", []int{403}, HopRule, fixRule, false},
	{"manual_approval_denied", []int{403}, HopRule, fixRule, false},
	{"approval_store_unavailable", []int{502}, HopRule, fixRule, false},
	{"resource_access_denied", []int{403}, HopRule, fixRule, true},
	{"gateway_restarting", []int{503}, HopRule, fixRestart, false},
	{"rate_limited", []int{429}, HopRule, fixLimit, true},
	{"quota_exceeded", []int{429}, HopRule, fixLimit, true},
	{"budget_exceeded", []int{403}, HopRule, fixLimit, true},
	{"app_unavailable", []int{403}, HopCredential, fixApp, true},
	{"multiple_connections", []int{409}, HopCredential, fixApp, true},
	{"multiple_providers", []int{409}, HopCredential, fixApp, true},
	{"connection_not_found", []int{404}, HopCredential, fixApp, true},
	{"credential_unavailable", []int{502}, HopCredential, fixSave, false},
	// These three replace the provider's refusal of a request that carried no key.
	{"app_not_connected", []int{400, 401, 403}, HopCredential, fixApp, false},
	{"credential_not_found", []int{400, 401, 403}, HopCredential, fixAdd, false},
	{"access_restricted", []int{400, 401, 403}, HopCredential, fixGrant, false},
	// This one also stands for a connection lost after the provider had the request.
	{"resolution_failed", []int{502}, HopUpstream, fixUpstream, false},
}

// refusal is nil if the response is the provider's. No header marks all of
// the gateway's own answers, so they are known by status and exact code. One that
// a later OneCLI adds is known by the header that most of them have.
func (o oneCLI) refusal(response Response, header http.Header) error {
	var body struct {
		Error  string         `json:"error"`
		Limit  jsontext.Value `json:"limit"`
		Window jsontext.Value `json:"window"`
	}
	// Looking for repeated keys could cost ten times the size of a hostile body.
	isError := response.Status >= 400 && json.Unmarshal(response.Body, &body, jsontext.AllowDuplicateNames(true)) == nil
	if !isError {
		return nil
	}
	hasHeader := header.Get("X-Should-Retry") == "false"
	marked := hasHeader || body.Limit != nil && body.Window != nil
	for _, known := range oneCLIAnswers {
		matches := known.code == body.Error && slices.Contains(known.statuses, response.Status)
		if matches && (marked || !known.generic) {
			return fail(known.hop, forHost(known.fix, o.host), "OneCLI answered %d %s", response.Status, known.code)
		}
	}
	if !hasHeader || body.Error == "" {
		return nil
	}
	hop := HopRule
	if response.Status >= 500 { // check: unknown-gateway-fault-is-uncertain
		hop = HopUpstream
	}
	return fail(hop, "Read OneCLI's log.", "OneCLI answered %d with a code that is not known here", response.Status)
}
