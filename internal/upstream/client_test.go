package upstream_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/upstream"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

func TestRequestsShareOneRouteAndTunnel(t *testing.T) {
	onBothRoutes(t, func(t *testing.T, r *rig) {
		expect.Equal(r.t, r.sim.Lookups(), 0, "lookups before the first call")
		for range 5 {
			r.succeeds(r.get())
		}
		const body = `{"drives":"900001","tag":"work"}`
		r.succeeds(r.Post(t.Context(), "/"+simulator.OwnedVIN+"/drives/set_tag", []byte(body), pass))
		if sent := r.sim.Requests()[5]; sent.Method != "POST" || sent.Body != body || sent.Header.Get("Content-Type") != "application/json" {
			t.Errorf("Tessie got %+v", sent)
		}
		expect.Equal(r.t, r.sim.Lookups(), map[bool]int{false: 1, true: 0}[r.isDirect()], "lookups")
		expect.Equal(r.t, r.sim.Tunnels(), 1, "tunnels")
		r.Close()
		expect.Eventually(t, "the tunnel closes", func() bool { return r.sim.OpenTunnels() == 0 })
	})
}

func TestLastCheckRunsOnAReadyTunnelBeforeTheFirstByte(t *testing.T) {
	onBothRoutes(t, func(t *testing.T, r *rig) {
		revoked := errors.New("revoked")
		_, err := r.Post(t.Context(), share, nil, func() error {
			expect.Equal(r.t, r.sim.Tunnels(), 1, "tunnels at the check")
			return revoked
		})
		if err != revoked { //nolint:errorlint // it must come back unwrapped
			t.Errorf("got %v, want the check's own error", err)
		}
		var checkedAt, arrivedAt time.Time
		r.sim.Intercept(func(simulator.Request) *simulator.Fault { arrivedAt = time.Now(); return nil })
		response, err := r.Post(t.Context(), share, nil, func() error { checkedAt = time.Now(); return nil })
		r.succeeds(response, err)
		expect.Equal(r.t, r.sim.Posts(), 1, "POSTs")
		if response.SentAt.Before(checkedAt) || response.SentAt.After(arrivedAt) {
			t.Errorf("checked at %v, sent at %v, arrived at %v", checkedAt, response.SentAt, arrivedAt)
		}
	})
}

// closeTunnels returns once the client's kernel must know of it.
func (r *rig) closeTunnels() {
	r.sim.CloseTunnels()
	time.Sleep(20 * time.Millisecond)
}

func TestAPostIsNotWrittenToATunnelKnownToBeDead(t *testing.T) {
	onBothRoutes(t, func(t *testing.T, r *rig) {
		r.succeeds(r.get())
		r.closeTunnels()
		r.succeeds(r.post())

		_, err := r.Post(t.Context(), share, nil, func() error { r.closeTunnels(); return nil })
		r.refused(err, refusal.Gateway, upstream.HopConnect)

		ctx, cancel := context.WithCancel(t.Context())
		_, err = r.Post(ctx, share, nil, func() error { cancel(); return nil })
		r.refused(err, refusal.Gateway, upstream.HopConnect)
		expect.Equal(r.t, r.sim.Posts(), 1, "POSTs")
	})
}

func TestAStrayAnswerIsNotTakenForTheNextOne(t *testing.T) {
	onBothRoutes(t, func(t *testing.T, r *rig) {
		// The chunked body ends at once, and a whole second answer follows it.
		const stray = "HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nstale"
		r.sim.Intercept(once(&simulator.Fault{Header: http.Header{"Transfer-Encoding": {"chunked"}}, Body: "0\r\n\r\n" + stray}))
		r.succeeds(r.get())
		if response, err := r.post(); err != nil || !strings.Contains(string(response.Body), `"result":true`) {
			t.Errorf("got %q, %v", response.Body, err)
		}
	})
}

func TestARotatedTokenOrCAIsPickedUp(t *testing.T) {
	t.Parallel()
	rotateCA := func(r *rig) {
		expect.OK(r.t, r.sim.RotateCA())
		r.closeTunnels()
	}
	for name, rotate := range map[string]func(*rig){
		"token, seen by a read":     func(r *rig) { r.sim.RotateToken(); r.succeeds(r.get()) },
		"token, seen at CONNECT":    func(r *rig) { r.sim.RotateToken(); r.closeTunnels() },
		"token, on a rested tunnel": func(r *rig) { r.sim.RotateToken(); time.Sleep(time.Second) },
		"CA, seen by a read":        func(r *rig) { rotateCA(r); r.succeeds(r.get()) },
		"CA":                        rotateCA,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			r.succeeds(r.get())
			rotate(r)
			r.succeeds(r.post())
			expect.Equal(r.t, r.sim.Posts(), 1, "POSTs")
			expect.Equal(r.t, r.sim.Lookups(), 2, "lookups")
		})
	}
}

func TestATunnelThatWasBusyThroughARotationIsNotReused(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.sim.Intercept(func(simulator.Request) *simulator.Fault {
		r.sim.Intercept(nil)
		r.sim.RotateToken()
		if _, err := r.get(); err != nil {
			t.Error(err)
		}
		return nil
	})
	r.succeeds(r.get())
	r.succeeds(r.post())
}

// losses are the ways in which an answer fails to come after Tessie has acted.
var losses = map[string]*simulator.Fault{
	"hang-up":           {Act: true, Drop: true},
	"resolution_failed": simulator.ResolutionFailed(true),
	"torn body":         {Act: true, Drop: true, Raw: "HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n{"},
	"torn chunks":       {Act: true, Drop: true, Raw: "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\n{\r\n"},
	"not HTTP":          {Act: true, Drop: true, Raw: simulator.Marker + "\r\n\r\n"},
	"status 600":        {Act: true, Status: 600},
	"upgrade":           {Act: true, Status: 101},
	"endless header":    {Act: true, Header: http.Header{"X-Long": {strings.Repeat("x", 65<<10)}}},
}

func TestALostPostIsUncertainAndALostGetIsTriedOnceMore(t *testing.T) {
	t.Parallel()
	for name, fault := range losses {
		t.Run(name, func(t *testing.T) {
			onBothRoutes(t, func(_ *testing.T, r *rig) {
				if r.isDirect() && name == "resolution_failed" {
					return // only a gateway says that
				}
				r.succeeds(r.get())
				r.sim.Intercept(once(fault))
				_, err := r.post()
				r.refused(err, refusal.Uncertain, upstream.HopUpstream)

				r.sim.Intercept(once(fault))
				r.succeeds(r.get())
				r.sim.Intercept(simulator.Always(fault))
				_, err = r.get()
				r.refused(err, refusal.Gateway, upstream.HopUpstream)
				expect.Equal(r.t, r.sim.Posts(), 1, "POSTs")
				expect.Equal(r.t, len(r.sim.Requests()), 6, "requests")
			})
		})
	}
}

func TestTheGatewaysOwnRefusalIsNeverAStatus(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	for fault, hop := range map[*simulator.Fault]upstream.Hop{
		simulator.GatewayAnswer(403, "blocked_by_policy"):          upstream.HopRule,
		simulator.GatewayAnswer(403, "blocked_by_default_policy"):  upstream.HopRule,
		simulator.GatewayAnswer(403, "manual_approval_denied"):     upstream.HopRule,
		simulator.GatewayAnswer(429, "quota_exceeded"):             upstream.HopRule,
		simulator.GatewayAnswer(403, "a_later_refusal"):            upstream.HopRule,
		simulator.RateLimited():                                    upstream.HopRule,
		{Status: 503, Body: `{"error":"gateway_restarting"}`}:      upstream.HopRule,
		{Status: 502, Body: `{"error":"credential_unavailable"}`}:  upstream.HopCredential,
		simulator.GatewayAnswer(400, "credential_not_found"):       upstream.HopCredential,
		simulator.GatewayAnswer(401, "credential_not_found"):       upstream.HopCredential,
		simulator.GatewayAnswer(403, "access_restricted"):          upstream.HopCredential,
		simulator.GatewayAnswer(409, "multiple_connections"):       upstream.HopCredential,
		simulator.GatewayAnswer(502, "approval_store_unavailable"): upstream.HopRule,
	} {
		before := len(r.sim.Requests())
		r.sim.Intercept(simulator.Always(fault))
		_, err := r.get()
		r.refused(err, refusal.Gateway, hop)
		_, err = r.post()
		r.refused(err, refusal.Gateway, hop)
		expect.Equal(r.t, len(r.sim.Requests())-before, 2, "requests")
	}
	r.sim.Intercept(nil)
	r.sim.SetNoGrant(true)
	_, err := r.post()
	r.refused(err, refusal.Gateway, upstream.HopCredential)
	r.sim.SetNoGrant(false)
	r.succeeds(r.post())
}

func TestAnUnknownFaultOfTheGatewayMayHideAnEffect(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.sim.Intercept(simulator.Always(&simulator.Fault{
		Status: 502, Body: `{"error":"` + private + `"}`, Header: http.Header{"X-Should-Retry": {"false"}},
	}))
	_, err := r.post()
	r.refused(err, refusal.Uncertain, upstream.HopUpstream)
}

func TestTessiesOwnAnswerComesBackAsItIs(t *testing.T) {
	onBothRoutes(t, func(t *testing.T, r *rig) {
		for _, fault := range []*simulator.Fault{
			{Status: 503, Act: true, Body: "<html>"},
			{Status: 401, Body: `{"error":"Unauthorized"}`},
			{Status: 429, Body: `{"error":"rate_limited"}`},
			{Status: 429, Body: `{"error":"quota_exceeded"}`},
			{Status: 500, Body: `{"error":"blocked_by_policy"}`},
			{Status: 502, Body: `{"error":{"code":"resolution_failed"}}`},
			{Status: 200, Body: `{"error":"resolution_failed"}`},
			{Status: 307, Header: http.Header{"Location": {"https://api.tessie.com" + share}}},
			{Status: 200, Body: "ok", Drop: true, Raw: "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\nConnection: close\r\n\r\nok"},
		} {
			before := len(r.sim.Requests())
			r.sim.Intercept(simulator.Always(fault))
			for _, call := range []func() (upstream.Response, error){r.get, r.post} {
				if response, err := call(); err != nil || response.Status != fault.Status || string(response.Body) != fault.Body {
					t.Errorf("%+v came back as %d %q, %v", fault, response.Status, response.Body, err)
				}
			}
			expect.Equal(r.t, len(r.sim.Requests())-before, 2, "requests")
		}
	})
}

func TestABodyIsReadUpToTheLimit(t *testing.T) {
	onBothRoutes(t, func(t *testing.T, r *rig) {
		full := strings.Repeat("x", upstream.MaxBodyBytes)
		r.sim.Intercept(simulator.Always(&simulator.Fault{Body: full}))
		if response, err := r.get(); err != nil || len(response.Body) != len(full) {
			t.Errorf("read %d bytes, %v", len(response.Body), err)
		}
		for _, raw := range []string{"Content-Length: " + strconv.Itoa(len(full)+1) + "\r\n\r\n", "\r\n" + full + "x"} {
			r.sim.Intercept(simulator.Always(&simulator.Fault{Drop: true, Raw: "HTTP/1.1 200 OK\r\n" + raw}))
			_, err := r.get()
			r.refused(err, refusal.ReplyTooLarge, upstream.HopUpstream)
			_, err = r.post()
			r.refused(err, refusal.Uncertain, upstream.HopUpstream)
		}
		expect.Equal(r.t, len(r.sim.Requests()), 5, "requests")

		r.sim.Intercept(simulator.Always(&simulator.Fault{Body: full[:upstream.MaxPostAnswerBytes]}))
		r.succeeds(r.post())
		r.sim.Intercept(simulator.Always(&simulator.Fault{Body: full[:upstream.MaxPostAnswerBytes+1]}))
		_, err := r.post()
		r.refused(err, refusal.Uncertain, upstream.HopUpstream)
	})
}

func TestAClientAsksTheProxyForItsOwnHost(t *testing.T) {
	onBothRoutes(t, func(t *testing.T, r *rig) {
		connects := make(chan string, 1)
		r.sim.InterceptConnect(func(request simulator.Request) *simulator.Fault { connects <- request.Path; return nil })
		_, err := r.of(upstream.Provider{Host: "provider.invalid"}).Get(t.Context(), "/")
		r.refused(err, refusal.Gateway, upstream.HopConnect) // the simulator serves only Tessie
		if got := <-connects; got != "provider.invalid:443" {
			t.Errorf("the proxy was asked for %s", got)
		}
	})
}

func TestLeavingAtEachWait(t *testing.T) {
	t.Parallel()
	for hop, test := range map[upstream.Hop]struct {
		hold func(*simulator.Simulator, simulator.Interceptor)
		code refusal.Code
	}{
		upstream.HopAPI:      {(*simulator.Simulator).InterceptLookup, refusal.Gateway},
		upstream.HopConnect:  {(*simulator.Simulator).InterceptConnect, refusal.Gateway},
		upstream.HopUpstream: {(*simulator.Simulator).Intercept, refusal.Uncertain},
	} {
		t.Run(string(hop), func(t *testing.T) {
			onBothRoutes(t, func(t *testing.T, r *rig) {
				if r.isDirect() && hop == upstream.HopAPI {
					return // there is no lookup to wait for
				}
				ctx, cancel := context.WithCancel(t.Context())
				test.hold(r.sim, func(simulator.Request) *simulator.Fault { cancel(); <-t.Context().Done(); return nil })
				_, err := r.Post(ctx, share, nil, pass)
				if r.refused(err, test.code, hop); !errors.Is(err, context.Canceled) {
					t.Errorf("%v does not say that the caller left", err)
				}
			})
		})
	}
}

func TestATargetCannotNameAnotherHostOrAddAHeader(t *testing.T) {
	onBothRoutes(t, func(t *testing.T, r *rig) {
		for _, target := range []string{"", "vehicles", "https://example.invalid/", "//example.invalid/", "/a b", "/a\r\nHost: x", "/a#b", "/%zz", "@example.invalid/", ".example.invalid/", "/é", "/\xff"} {
			_, getErr := r.Get(t.Context(), target)
			_, postErr := r.Post(t.Context(), target, nil, pass)
			if refusal.CodeOf(getErr) != refusal.InvalidRequest || refusal.CodeOf(postErr) != refusal.InvalidRequest {
				t.Errorf("%q: %v, %v", target, getErr, postErr)
			}
		}
		expect.Equal(r.t, r.sim.Lookups(), 0, "lookups")
	})
}

func TestABurstLeavesBoundedTunnelsAndNoCrossedAnswers(t *testing.T) {
	onBothRoutes(t, func(t *testing.T, r *rig) {
		const burst = 40
		var callers, arrived sync.WaitGroup
		arrived.Add(burst)
		r.sim.Intercept(func(request simulator.Request) *simulator.Fault {
			arrived.Done()
			arrived.Wait()
			return &simulator.Fault{Body: request.Path}
		})
		for i := range burst {
			callers.Go(func() {
				target := "/" + strconv.Itoa(i)
				if response, err := r.Get(t.Context(), target); err != nil || string(response.Body) != target {
					t.Errorf("%s got %q, %v", target, response.Body, err)
				}
			})
		}
		callers.Wait()
		expect.Eventually(t, "32 tunnels remain", func() bool { return r.sim.OpenTunnels() == 32 })
	})
}

// Whatever the gateway does, a POST arrives at most once, and one that is
// refused as gateway had no effect.
func TestAPostsCodeTellsTheTruth(t *testing.T) {
	onBothRoutes(t, func(t *testing.T, r *rig) {
		faults := []*simulator.Fault{nil, nil, simulator.RateLimited(), simulator.ResolutionFailed(false), losses["hang-up"], losses["resolution_failed"], losses["torn body"]}
		if r.isDirect() {
			faults = []*simulator.Fault{nil, nil, {Drop: true}, losses["hang-up"], losses["torn body"]}
		}
		upsets := []func(){func() {}, r.sim.RotateToken, r.sim.CloseTunnels, func() { _ = r.sim.RotateCA() }, func() { _, _ = r.get() }}
		expect.Property(t, func(rt *rapid.T) {
			r.sim.Intercept(once(rapid.SampledFrom(faults).Draw(rt, "fault")))
			r.sim.InterceptConnect(once(rapid.SampledFrom([]*simulator.Fault{nil, nil, {Drop: true}, {Status: 502}}).Draw(rt, "connect")))
			upsets[rapid.IntRange(0, len(upsets)-1).Draw(rt, "upset")]()
			posts, effects := r.sim.Posts(), r.sim.Effects("")
			_, err := r.post()
			posts, effects = r.sim.Posts()-posts, r.sim.Effects("")-effects
			truthful := map[refusal.Code]bool{"": effects == 1, refusal.Gateway: effects == 0, refusal.Uncertain: true}
			if posts > 1 || !truthful[refusal.CodeOf(err)] {
				rt.Fatalf("%d POSTs and %d effects, reported as %v", posts, effects, err)
			}
		})
	})
}

func FuzzAnswer(f *testing.F) {
	f.Add("HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{}")
	f.Add("HTTP/1.1 103 Early\r\n\r\nHTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\n{}\r\n0\r\n\r\n")
	f.Add("HTTP/1.1 429 No\r\n\r\n" + simulator.RateLimited().Body)
	f.Add("HTTP/1.1 200 OK\r\n" + simulator.Marker + "\r\n\r\n")
	shared := newRig(f)
	f.Fuzz(func(t *testing.T, raw string) {
		client := upstream.New(upstream.Tessie(shared.secrets), &shared.config)
		defer client.Close()
		shared.sim.Intercept(simulator.Always(&simulator.Fault{Drop: true, Raw: raw}))
		before := shared.sim.Posts()
		response, err := client.Post(t.Context(), share, nil, pass)
		if shared.sim.Posts() > before+1 || strings.Contains(fmt.Sprint(err), simulator.Marker) || err == nil && (response.Status < 200 || response.Status > 599) {
			t.Errorf("status %d, %v, after %d POSTs", response.Status, err, shared.sim.Posts()-before)
		}
	})
}
