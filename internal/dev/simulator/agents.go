package simulator

import (
	"fmt"
	"net/http"
	"strings"
)

// OtherAgent is an agent of the gateway besides Agent.
type OtherAgent struct {
	Identifier string
	// AllSecrets is the mode that each new agent has before OneCLI 1.44.
	AllSecrets bool
	// HostPattern is that of the one secret that the agent is granted, if any.
	HostPattern string
}

// SetAgents gives the gateway further agents. With before143 its API lacks the
// call that sums up an agent's credentials, and has the ones that it replaced.
func (s *Simulator) SetAgents(before143 bool, others ...OtherAgent) {
	s.locked(func() { s.before143, s.otherAgents = before143, others })
}

// adminAnswers has the body for each path that lists agents or their secrets.
func (s *Simulator) adminAnswers() map[string]string {
	answers := map[string]string{}
	var agents, secrets []string
	ours := []OtherAgent{{Identifier: Agent, HostPattern: tessieHost}}
	for i, agent := range append(ours, read(s, &s.otherAgents)...) {
		mode, pattern, granted, effective := "selective", agent.HostPattern, "", ""
		if pattern != "" {
			granted = fmt.Sprintf(`"s%d"`, i)
			secrets = append(secrets, fmt.Sprintf(`{"id":%s,"hostPattern":%q}`, granted, pattern))
		}
		if agent.AllSecrets {
			mode, pattern = "all", tessieHost
		}
		if pattern != "" {
			effective = fmt.Sprintf(`{"kind":"secret","host":%q,"status":"usable"}`, pattern)
		}
		const row = `{"id":"a%d","identifier":%q,"name":%q,"accessToken":%q,"secretMode":%q}`
		agents = append(agents, fmt.Sprintf(row, i, agent.Identifier, Marker, s.token(), mode))
		if read(s, &s.before143) {
			answers[fmt.Sprintf("/api/agents/a%d/secrets", i)] = "[" + granted + "]"
		} else {
			answers[fmt.Sprintf("/api/agents/a%d/effective-credentials", i)] = `{"secrets":[` + effective + `]}`
		}
	}
	if gmail := read(s, &s.gmail); gmail != nil {
		row, grants := gmail.describeAgent()
		agents = append(agents, row)
		answers["/api/agents/mail/grants"], answers["/api/agents/mail/effective-credentials"] = grants, `{"secrets":[]}`
	}
	answers["/api/agents"] = "[" + strings.Join(agents, ",") + "]"
	answers["/api/secrets"] = "[" + strings.Join(secrets, ",") + "]"
	return answers
}

func (s *Simulator) serveAdmin(path string) reply {
	if body, found := s.adminAnswers()[path]; found {
		return text(http.StatusOK, body)
	}
	return unknownURL
}
