package vehicle

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/host-authority/host-authority/internal/base/printable"
	"github.com/host-authority/host-authority/internal/core/approval"
	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/core/gate"
	"github.com/host-authority/host-authority/internal/wire/operation"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// askUntil is the age at which a control stops waiting for the owner. It leaves
// time for a turn and the vehicle list before the control expires.
const askUntil = 30 * time.Second

// Question is the approval.Question.Detail of a control.
type Question struct {
	VIN, Alias, Action string
	// Parameters is those that the agent gave.
	Parameters map[string]string
}

// RulesFor returns a rule like common for each of the actions.
func RulesFor(common approval.Rule, actions []string) (rules []approval.Rule, err error) {
	var known []string
	for _, op := range operation.All {
		if op.IsControl() {
			known = append(known, op.Name)
		}
	}
	for _, action := range actions {
		if !slices.Contains(known, action) {
			return nil, fmt.Errorf("%q is not a control; they are %s", action, strings.Join(known, ", "))
		}
		common.Control = action
		rules = append(rules, common)
	}
	return rules, nil
}

// ruleInForce is the rule that decides on the control now, or the default in
// the form of one. It refuses if that is a deny.
func (c *control) ruleInForce() (approval.Rule, error) {
	rule, err := c.core.Rules.ForControl(c.call.Caller.ID, c.asked.Op.Name, c.vin)
	switch {
	case err != nil:
		return rule, err
	case rule.Verdict == approval.Deny: // check: deny-rule-refuses
		return rule, refusal.Denied.Errorf("rule %d says: %s", rule.ID, rule)
	case rule.ID != 0:
	case c.asked.Op.AllowedByDefault(): // check: control-asks-by-default
		rule.Verdict = approval.Allow
	default:
		rule.Verdict = approval.Ask
	}
	return rule, nil
}

// checkRules refuses what a rule denies, and what no longer has the permission that it got.
func (c *control) checkRules() error {
	rule, err := c.ruleInForce()
	switch {
	case err != nil:
		return err
	case c.approvedUnder != "" && c.approvedUnder != c.policy.Digest: // check: policy-unchanged-since-question
		return refusal.Denied.Errorf("the policy changed after the owner was asked")
	// check: control-rule-holds-after-wait
	case c.allowedBy != nil && (rule.Verdict != approval.Allow || rule.ID != c.allowedBy.ID && rule.PerHour > 0):
		return refusal.Denied.Errorf("the rules changed while the control waited")
	}
	return nil
}

// getPermission has a rule allow the control, or else the owner. It holds no turn,
// so the vehicle's other controls go on meanwhile.
func (c *control) getPermission(ctx context.Context) error {
	if c.call.Workflow != "" { // check: only-workflows-skip-the-question
		c.call.Event.By = "workflow " + c.call.Workflow
		return nil // the owner consented by setting the workflow up
	}
	rule, err := c.ruleInForce()
	if err != nil {
		return err
	}
	if rule.Verdict == approval.Allow {
		allowed, err := c.core.Rules.Use(rule)
		if err != nil {
			return err
		}
		if allowed { // check: spent-rule-asks
			c.allowedBy, c.call.Event.By = &rule, "role "+c.role.String()
			if rule.ID != 0 {
				c.call.Event.By = fmt.Sprint("rule ", rule.ID)
			}
			return nil
		}
	}

	leave, err := c.limit.Enter(gate.Bound{Scope: "questions of " + c.call.Folder, Max: maxControlsPerGroup})
	if err != nil {
		return err
	}
	defer leave()
	// Only Tessie can say whether such a policy admits the vehicle, and by what name.
	if c.policy.NonArchived && c.list == nil {
		if c.list, err = c.fetchList(ctx); err != nil {
			return err
		}
		if err := c.call.Check(); err != nil {
			return err
		}
	}
	c.approvedUnder = c.policy.Digest
	if err := c.call.Ask(ctx, c.question(), askUntil); err != nil { // check: owner-approves-control
		return err
	}
	return c.call.Check()
}

func (c *control) question() *approval.Question {
	action := c.asked.Op.Name
	detail := Question{VIN: c.vin, Alias: c.alias, Action: action, Parameters: map[string]string{}}
	lines := []approval.Line{
		{Label: "Vehicle", Value: fmt.Sprintf("%s (%s)", c.alias, c.vin)},
		{Label: "Action", Value: fmt.Sprintf("%s (%s)", action, c.asked.Op.Help)},
	}
	for _, param := range c.asked.Op.Params {
		if value := c.asked.Arg(param.Name); value != "" && param.Kind != operation.Fixed {
			detail.Parameters[param.Name] = value
			shown := printable.Quote(value)
			if param.Kind == operation.Integer || param.Kind == operation.Number {
				shown = fmt.Sprintf("%s (%s)", value, param.Help)
			}
			lines = append(lines, approval.Line{Label: param.Name, Value: shown})
		}
	}
	return &approval.Question{
		Summary: action + " " + c.alias,
		Lines:   lines,
		Always:  approval.Rule{Control: action, VIN: c.vin, Alias: c.alias},
		Key:     strings.Join([]string{c.policy.Digest, c.asked.Target(), string(c.asked.BodyJSON())}, "\n"),
		// The parameters stay out of the log, since one may be an address.
		Event:  audit.Event{Subject: c.vin, Args: []string{action}},
		Detail: detail,
	}
}
