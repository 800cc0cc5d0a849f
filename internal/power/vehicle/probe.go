package vehicle

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/host-authority/host-authority/internal/core/gate"
	"github.com/host-authority/host-authority/internal/core/secret"
	"github.com/host-authority/host-authority/internal/core/settings"
	"github.com/host-authority/host-authority/internal/power/vehicle/fleet"
	"github.com/host-authority/host-authority/internal/upstream"
)

// Probe implements gate.Power. It walks a request's path afresh, as far as the vehicle list.
func (b *Broker) Probe(ctx context.Context) (found gate.Findings) {
	if b.gate.CheckOn() != nil {
		return nil
	}
	proxy, err := b.tessie.Walk(ctx)
	var list *fleet.List
	if err == nil {
		list, err = b.fetchList(ctx)
	}
	if b.core.Settings.Route == settings.RouteDirect {
		judgeDirectRoute(&found, proxy, err)
	} else {
		b.judgeGateway(&found, proxy, err)
		b.checkKeyless(ctx, &found, err == nil)
		if err == nil {
			b.checkOtherAgents(ctx, &found)
		}
	}
	if current, policyErr := b.policies.Current(); policyErr == nil && err == nil {
		checkFleet(&found, current.Vehicles, list.Admit(current).Vehicles)
	}
	return found
}

func judgeDirectRoute(found *gate.Findings, proxy string, err error) {
	if failure, ok := errors.AsType[*upstream.Failure](err); ok {
		found.Add("route "+string(failure.Hop), gate.Fail, failure.Detail(), failure.Fix)
		return
	}
	if proxy != "" {
		proxy = "proxy at " + proxy + ", "
	}
	found.Judge("route", "direct: "+proxy+"TLS, token and vehicle list", err,
		"For 401 or 403, store a new Tessie token with authority secret set tessie; otherwise try again later.")
}

func (b *Broker) judgeGateway(found *gate.Findings, proxy string, err error) {
	failure, ok := errors.AsType[*upstream.Failure](err)
	if !ok {
		found.Judge("gateway", "route, proxy at "+proxy+", tunnel, TLS, credential and vehicle list", err,
			"The gateway passed the request on. "+
				"For 401 or 403, put a new Tessie token in OneCLI; otherwise try again later.")
		return
	}
	fix := FixFor(failure, b.core.Settings, b.core.Secrets)
	found.Add("gateway "+string(failure.Hop), gate.Fail, failure.Detail(), fix)
}

// FixFor is the fix for a failure on the way to Tessie. An owner who has no
// gateway is told of the direct route first.
func FixFor(failure *upstream.Failure, config *settings.Settings, secrets secret.Store) string {
	noGateway := failure.Hop == upstream.HopSettings || failure.Hop == upstream.HopAPI
	switch {
	case config.Route == settings.RouteDirect:
	case noGateway && !secrets.SetAt(secret.Tessie).IsZero():
		return "A Tessie token is stored, and only the direct route uses it. To choose that route, " +
			"run authority setup, or set AUTHORITY_ROUTE=direct and restart the authority.\n" +
			"Or, to use OneCLI: " + failure.Fix
	case config.OneCLI.URL == "":
		return "With a Tessie token, run authority setup, which needs no gateway.\nOr, to use OneCLI: " + failure.Fix
	}
	return failure.Fix
}

func (b *Broker) checkKeyless(ctx context.Context, found *gate.Findings, gatewayWorks bool) {
	switch keyless, err := upstream.Keyless(ctx, b.core.Settings.OneCLI); {
	case keyless:
		found.Add("gateway bypass", gate.Fail,
			"OneCLI hands out our agent's route to callers with no key, so agents can go round the authority",
			"Make OneCLI demand a key, or keep its API port out of every container's reach.")
	case err == nil:
		found.Add("gateway bypass", gate.OK, "a caller with no key gets no route", "")
	case gatewayWorks:
		found.Add("gateway bypass", gate.Warn,
			fmt.Sprintf("could not tell whether a route needs a key: %v", err), "Run authority doctor again.")
	}
}

func (b *Broker) checkOtherAgents(ctx context.Context, found *gate.Findings) {
	switch holders, err := upstream.OtherHolders(ctx, b.core.Settings.OneCLI, upstream.TessieHost); {
	case len(holders) > 0:
		found.Add("gateway agents", gate.Fail,
			"these OneCLI agents can get the Tessie secret too, and so go round the authority: "+
				strings.Join(holders, ", "),
			"In OneCLI, take the secret from each. Before version 1.44 every new agent gets all secrets, "+
				"so set each to selective mode, and upgrade OneCLI or choose the direct route.")
	case err != nil:
		found.Add("gateway agents", gate.Warn,
			fmt.Sprintf("could not tell who else can get the Tessie secret: %v", err),
			"Check in OneCLI that no other agent has it.")
	default:
		found.Add("gateway agents", gate.OK, "no other agent of the workspace can get the Tessie secret", "")
	}
}
