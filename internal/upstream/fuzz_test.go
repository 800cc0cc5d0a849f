package upstream_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/host-authority/host-authority/internal/core/settings"
	"github.com/host-authority/host-authority/internal/dev/coretest"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/upstream"
)

// Of OneCLI's lists, which hold tokens, only an agent's identifier is passed on. The
// mail agent passes only with the one connection.
func FuzzAgentLists(f *testing.F) {
	const grants = `{"agentId":"m","mode":"grants","secrets":[],` +
		`"connections":[{"provider":"gmail","access":"custom","allow":["send_email"],"ask":[]}]}`
	const agents = `[{"id":"m","identifier":"mail","kind":"byo","channels":[],"accessToken":"PRIVATE"},` +
		`{"id":"a","identifier":"PRIVATE\u001b","secretMode":"all"}]`
	f.Add(agents, grants)
	f.Add(agents, `{"secrets":[{"host":"*.tessie.com","name":"PRIVATE"}]}`)
	f.Add(`[{"id":"PRIVATE","identifier":7}]`, `PRIVATE`)
	sim := coretest.Simulator(f, &settings.Settings{})
	config := sim.OneCLI()
	config.Agent = "mail"
	identifier := regexp.MustCompile(`^[a-z0-9 -]{1,50}$`)
	f.Fuzz(func(t *testing.T, list, detail string) {
		sim.InterceptLookup(func(request simulator.Request) *simulator.Fault {
			if request.Path == "/api/agents" {
				return &simulator.Fault{Body: list}
			}
			return &simulator.Fault{Body: detail}
		})
		holders, searchErr := upstream.OtherHolders(t.Context(), config, upstream.TessieHost)
		for _, holder := range holders {
			expect.Equal(t, identifier.MatchString(holder) && holder != config.Agent, true)
		}
		grant := upstream.Grant{App: "gmail", Tools: []string{"send_email"}}
		grantErr := upstream.CheckGrant(t.Context(), config, grant)
		expect.Equal(t, strings.Contains(fmt.Sprint(searchErr, grantErr), "PRIVATE"), false)
		if grantErr != nil {
			expect.Equal(t, list == agents && detail == grants, false)
			return
		}
		var plain struct {
			Secrets     []any            `json:"secrets"`
			Connections []map[string]any `json:"connections"`
		}
		expect.OK(t, json.Unmarshal([]byte(detail), &plain))
		expect.Equal(t, []any{plain.Secrets, len(plain.Connections), plain.Connections[0]["allow"]},
			[]any{[]any{}, 1, []any{"send_email"}})
	})
}

// No part of a proxy's password is taken for its address, which errors name and the authority dials.
func FuzzProxyPassword(f *testing.F) {
	for _, password := range []string{"pa$s", "12#a", "12?a", "12/a", "a@b", "%40"} {
		f.Add(password)
	}
	f.Fuzz(func(t *testing.T, password string) {
		config := settings.Direct{Proxy: settings.Secret("http://owner:" + password + "@proxy.test:3128")}
		proxy, err := upstream.ProxyFor(upstream.TessieHost, config)
		if err != nil {
			expect.Says(t, err, "HTTPS_PROXY is not an http, https or socks5 URL")
			return
		}
		expect.Equal(t, proxy.Host, "proxy.test:3128")
	})
}
