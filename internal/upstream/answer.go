package upstream

import (
	"net/http"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// answer came back through a tunnel, from Tessie or from the gateway itself.
type answer struct {
	Response
	header   http.Header
	reusable bool
}

// gatewayAnswer is one kind of answer that OneCLI makes up in Tessie's place.
type gatewayAnswer struct {
	code     string
	statuses []int
	hop      Hop
	fix      string
	// generic marks a code that Tessie might use too. It is the gateway's only
	// together with the gateway's own header or fields.
	generic bool
}

const (
	fixRule  = "In OneCLI, allow api.tessie.com for the agent named by ONECLI_AGENT, with no manual approval."
	fixLimit = "Wait, or raise the limit in OneCLI for the agent named by ONECLI_AGENT."
	fixApp   = "In OneCLI, serve api.tessie.com with one plain secret and no app connection."
)

var gatewayAnswers = []gatewayAnswer{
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
	{"credential_unavailable", []int{502}, HopCredential, "OneCLI cannot read the Tessie secret. Save it again.", false},
	// These three replace Tessie's refusal of a request that carried no key.
	{"app_not_connected", []int{400, 401, 403}, HopCredential, fixApp, false},
	{"credential_not_found", []int{400, 401, 403}, HopCredential, "In OneCLI, add the Tessie key as a secret for api.tessie.com, and grant it to the agent named by ONECLI_AGENT.", false},
	{"access_restricted", []int{400, 401, 403}, HopCredential, "In OneCLI, grant the Tessie secret to the agent named by ONECLI_AGENT.", false},
	// This one also stands for a connection lost after Tessie had the request.
	{"resolution_failed", []int{502}, HopUpstream, fixUpstream, false},
}

// gatewayFailure is nil if the answer is Tessie's. No header marks all of the
// gateway's own answers, so they are known by status and exact code.
func (a answer) gatewayFailure() error {
	var body struct {
		Error  string         `json:"error"`
		Limit  jsontext.Value `json:"limit"`
		Window jsontext.Value `json:"window"`
	}
	if a.Status >= http.StatusBadRequest && json.Unmarshal(a.Body, &body) == nil {
		marked := a.header.Get("X-Should-Retry") == "false" || body.Limit != nil && body.Window != nil
		for _, known := range gatewayAnswers {
			if known.code == body.Error && slices.Contains(known.statuses, a.Status) && (marked || !known.generic) {
				return fail(known.hop, known.fix, "OneCLI answered %d %s", a.Status, known.code)
			}
		}
	}
	return nil
}
