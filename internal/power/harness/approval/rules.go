package approval

import (
	"slices"
	"strconv"
	"time"

	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/core/state"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// Rule lets one group run one subcommand of one harness, with any arguments,
// without the owner being asked.
type Rule struct {
	ID         int64
	Folder     string
	Harness    string
	Subcommand string
	Binding    Binding
	GrantedAt  time.Time
}

// Rules is the stored standing rules.
type Rules struct{ db *state.DB }

// NewRules returns the rules in db.
func NewRules(db *state.DB) *Rules { return &Rules{db: db} }

// Covering returns the id of the rule that allows exactly this, or zero.
func (r *Rules) Covering(g group.ID, harness, subcommand string, binding Binding) (id int64, err error) {
	err = r.db.Read(func(tx *state.Tx) error {
		return tx.Each(func(scan state.Scan) error { return scan(&id) },
			`SELECT id FROM harness_rules
			WHERE group_id = ? AND harness = ? AND subcommand = ? AND entry_digest = ? AND program_digest = ?`,
			g, harness, subcommand, binding.Entry[:], binding.Program[:])
	})
	return id, err
}

// grant stores the rule for q, in place of one for an earlier entry or program.
func (r *Rules) grant(q *Question) error {
	event := q.event("grant", audit.Allowed)
	event.Kind, event.By, event.Args, event.Effect = audit.KindRule, audit.ByOwner, []string{q.Subcommand}, true
	return r.db.Change(func(tx *state.Tx) ([]audit.Event, error) {
		_, err := tx.Exec(`INSERT OR REPLACE INTO harness_rules
			(group_id, harness, subcommand, entry_digest, program_digest, granted_at) VALUES (?, ?, ?, ?, ?, ?)`,
			q.Group.ID, q.Entry.Name, q.Subcommand, q.Binding.Entry[:], q.Binding.Program[:], time.Now().UnixNano())
		return []audit.Event{event}, err
	})
}

// All returns the rules, oldest first.
func (r *Rules) All() (rules []Rule, err error) {
	err = r.db.Read(func(tx *state.Tx) error {
		return tx.Each(func(scan state.Scan) error {
			var rule Rule
			var entry, program []byte
			var grantedAt int64
			err := scan(&rule.ID, &rule.Folder, &rule.Harness, &rule.Subcommand, &entry, &program, &grantedAt)
			copy(rule.Binding.Entry[:], entry)
			copy(rule.Binding.Program[:], program)
			rule.GrantedAt = time.Unix(0, grantedAt)
			rules = append(rules, rule)
			return err
		}, `SELECT harness_rules.id, folder, harness, subcommand, entry_digest, program_digest, granted_at
			FROM harness_rules JOIN groups ON groups.id = group_id ORDER BY 1`)
	})
	return rules, err
}

// Revoke ends the rule with that id, and returns it.
func (r *Rules) Revoke(id string) (Rule, error) {
	rules, err := r.All()
	if err != nil {
		return Rule{}, err
	}
	found := slices.IndexFunc(rules, func(rule Rule) bool { return strconv.FormatInt(rule.ID, 10) == id })
	if found < 0 {
		return Rule{}, refusal.InvalidRequest.Errorf("there is no rule %q; see authority rules list", id)
	}
	rule := rules[found]
	event := audit.Event{
		Kind: audit.KindRule, Action: "revoke", Group: rule.Folder, Subject: rule.Harness, Args: []string{rule.Subcommand},
		Ref: id,
	}
	return rule, r.db.Revoke(state.Revocation{Kind: state.RemoveRule, Target: rule.ID, Event: event})
}
