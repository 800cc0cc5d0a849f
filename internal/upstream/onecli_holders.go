package upstream

import (
	"context"
	"errors"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/host-authority/host-authority/internal/core/settings"
)

// A search asks about each agent, so it has bounds of its own.
const (
	searchTimeout  = 20 * time.Second
	searchRequests = 8
)

var agentIdentifier = regexp.MustCompile(`^[a-z0-9][a-z0-9-]{0,49}$`)

// oneCLIAgent leaves out the access token that each row of OneCLI's list holds.
type oneCLIAgent struct {
	ID         string `json:"id"`
	Identifier string `json:"identifier"`
	SecretMode string `json:"secretMode"`
}

type oneCLISecret struct {
	ID          string `json:"id"`
	HostPattern string `json:"hostPattern"`
}

// holderSearch asks which agents have a secret for host.
type holderSearch struct {
	host    string
	api     oneCLIAPI
	secrets func() ([]oneCLISecret, error)
}

// OtherHolders returns the identifiers of the workspace's other agents to which
// OneCLI gives a secret for host. Each of them can go round the authority. If it
// could not ask about some agents, it returns those it found and an error.
func OtherHolders(ctx context.Context, config settings.OneCLI, host string) (holders []string, err error) {
	ctx, cancel := context.WithTimeout(ctx, searchTimeout)
	defer cancel()
	s := &holderSearch{host: host}
	if s.api, err = openAPI(config); err != nil {
		return nil, err
	}
	s.secrets = sync.OnceValues(func() (secrets []oneCLISecret, err error) {
		_, err = s.api.list(ctx, "secrets", &secrets)
		return secrets, err
	})
	var agents []oneCLIAgent
	if _, err := s.api.list(ctx, "agents", &agents); err != nil {
		return nil, err
	}
	agents = slices.DeleteFunc(agents, func(agent oneCLIAgent) bool { return agent.Identifier == config.Agent })

	holds := make([]bool, len(agents))
	var asking errgroup.Group
	asking.SetLimit(searchRequests)
	for i, agent := range agents {
		asking.Go(func() (err error) {
			holds[i], err = s.holds(ctx, agent)
			return err
		})
	}
	err = asking.Wait()
	for i, agent := range agents {
		if !agentIdentifier.MatchString(agent.Identifier) {
			agent.Identifier = "one with no identifier"
		}
		if holds[i] {
			holders = append(holders, agent.Identifier)
		}
	}
	return holders, err
}

// holds asks as OneCLI 1.43 and later want it, and then as earlier versions do.
func (s *holderSearch) holds(ctx context.Context, agent oneCLIAgent) (bool, error) {
	type grant struct {
		Host string `json:"host"`
	}
	var effective struct {
		Secrets []grant `json:"secrets"`
	}
	status, err := s.api.list(ctx, "agents/"+agent.ID+"/effective-credentials", &effective)
	switch {
	case status == http.StatusNotFound:
	case err == nil && effective.Secrets == nil:
		return false, errors.New("OneCLI does not list an agent's secrets as version 2 does")
	default:
		return slices.ContainsFunc(effective.Secrets, func(g grant) bool { return hostMatches(g.Host, s.host) }), err
	}
	if agent.SecretMode == "all" { // check: all-mode-agent-holds-the-secret
		return true, nil
	}
	var granted []string
	if _, err := s.api.list(ctx, "agents/"+agent.ID+"/secrets", &granted); err != nil {
		return false, err
	}
	secrets, err := s.secrets()
	return slices.ContainsFunc(secrets, func(secret oneCLISecret) bool {
		return hostMatches(secret.HostPattern, s.host) && slices.Contains(granted, secret.ID)
	}), err
}

// hostMatches follows OneCLI, where a pattern ignores case and its first * stands for any text.
func hostMatches(pattern, host string) bool {
	prefix, suffix, isWild := strings.Cut(strings.ToLower(pattern), "*")
	rest, hasPrefix := strings.CutPrefix(host, prefix)
	return hasPrefix && (isWild && strings.HasSuffix(rest, suffix) || !isWild && rest == "")
}
