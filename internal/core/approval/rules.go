package approval

import (
	"cmp"
	"crypto/sha256"
	"database/sql"
	"fmt"
	"math"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/host-authority/host-authority/internal/base/printable"
	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/core/state"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// Verdict is what a rule says of a request.
type Verdict string

// The verdicts.
const (
	Allow Verdict = "allow"
	Ask   Verdict = "ask"
	Deny  Verdict = "deny"
)

// Binding is the digests of the registry entry and the installed program that
// the owner was shown. Neither a yes nor a rule for a harness holds for any other.
type Binding struct{ Entry, Program [sha256.Size]byte }

// Rule decides, in advance, on one control or on one subcommand of a harness.
type Rule struct {
	ID      int64
	Verdict Verdict
	// Group is zero, and Folder empty, in a rule for every group.
	Group  group.ID
	Folder string

	Control string
	// VIN is empty in a rule for every vehicle. Alias is only to show.
	VIN, Alias string
	// PerHour, unless zero, is how often an Allow holds before the owner is asked.
	PerHour int

	Harness, Subcommand string
	Binding             Binding

	GrantedAt time.Time
	ExpiresAt time.Time // zero for never
}

// String is the rule in words, such as "ask before unlock by any group, for Red".
func (r Rule) String() string {
	verb := map[Verdict]string{Allow: "allow", Ask: "ask before", Deny: "deny"}[r.Verdict]
	what := cmp.Or(r.Control, r.Harness+" "+r.Subcommand)
	text := fmt.Sprintf("%s %s by %s", verb, what, cmp.Or(r.Folder, "any group"))
	if r.Control != "" {
		text += ", for " + cmp.Or(r.Alias, r.VIN, "any vehicle")
	}
	if r.PerHour > 0 {
		text += fmt.Sprintf(", up to %d an hour", r.PerHour)
	}
	if !r.ExpiresAt.IsZero() {
		text += ", until " + r.ExpiresAt.Local().Format(time.RFC3339)
	}
	return printable.Line(text)
}

func (r Rule) event(action string) audit.Event {
	return audit.Event{
		Kind: audit.KindRule, Action: action, Effect: true, By: audit.ByOwner, Group: r.Folder,
		Subject: cmp.Or(r.Harness, r.VIN), Args: []string{cmp.Or(r.Subcommand, r.Control)},
		Ref: strconv.FormatInt(r.ID, 10), Reason: r.String(),
	}
}

// Rules is the stored rules.
type Rules struct {
	db *state.DB
	// nextExpiry is no later than the next rule's end, in Unix nanoseconds.
	nextExpiry atomic.Int64
}

// NewRules returns the rules in db.
func NewRules(db *state.DB) *Rules { return &Rules{db: db} }

// inForce is a condition for find, whose first argument is the time.
const inForce = "(expires_at IS NULL OR expires_at > ?1) "

func find(tx *state.Tx, condition string, args ...any) (rules []Rule, err error) {
	err = tx.Each(func(scan state.Scan) error {
		var r Rule
		var entry, program []byte
		var grantedAt int64
		var expiresAt *int64
		err := scan(&r.ID, &r.Verdict, &r.Group, &r.Folder, &r.Control, &r.VIN, &r.Alias, &r.PerHour,
			&r.Harness, &r.Subcommand, &entry, &program, &grantedAt, &expiresAt)
		copy(r.Binding.Entry[:], entry)
		copy(r.Binding.Program[:], program)
		r.GrantedAt = time.Unix(0, grantedAt)
		if expiresAt != nil {
			r.ExpiresAt = time.Unix(0, *expiresAt)
		}
		rules = append(rules, r)
		return err
	}, `SELECT r.id, verdict, coalesce(group_id, 0), coalesce(folder, ''), control, vin, alias, per_hour,
			harness, subcommand, entry_digest, program_digest, granted_at, expires_at
		FROM rules r LEFT JOIN groups g ON g.id = group_id WHERE `+condition,
		append([]any{time.Now().UnixNano()}, args...)...)
	return rules, err
}

// first returns the first rule in force that meets the constant condition, or the zero Rule.
func (r *Rules) first(condition string, args ...any) (rule Rule, err error) {
	err = r.db.Read(func(tx *state.Tx) error {
		found, err := find(tx, inForce+condition+" LIMIT 1", args...) // check: expired-rule-does-not-hold
		if len(found) > 0 {
			rule = found[0]
		}
		return err
	})
	return rule, err
}

// ForControl returns the rule that decides on a control: a deny if one matches,
// or else the newest that does. Its ID is zero if none does.
func (r *Rules) ForControl(g group.ID, control, vin string) (Rule, error) {
	// check: deny-wins, rule-bound-to-group, rule-bound-to-vehicle
	return r.first(`AND control = ?2 AND (group_id IS NULL OR group_id = ?3) AND vin IN ('', ?4)
		ORDER BY verdict = 'deny' DESC, r.id DESC`, control, g, vin)
}

// ForHarness returns the group's rule for a subcommand, which holds only if its
// Binding is the present one. Its ID is zero if there is none.
func (r *Rules) ForHarness(g group.ID, harness, subcommand string) (Rule, error) {
	// check: harness-rule-bound-to-group
	return r.first("AND harness != '' AND group_id = ?2 AND harness = ?3 AND subcommand = ?4", g, harness, subcommand)
}

// All returns the rules that have not expired, oldest first.
func (r *Rules) All() (rules []Rule, err error) {
	err = r.db.Read(func(tx *state.Tx) error {
		rules, err = find(tx, inForce+"ORDER BY r.id")
		return err
	})
	return rules, err
}

// Use counts one use of a rule that allows, and reports whether it had one left this hour.
func (r *Rules) Use(rule Rule) (allowed bool, err error) {
	if rule.PerHour == 0 { // check: hourly-rule-limit
		return true, nil
	}
	now := time.Now()
	err = r.db.Write(func(tx *state.Tx) error {
		_, err := tx.Exec("DELETE FROM rule_uses WHERE rule_id = ? AND used_at <= ?",
			rule.ID, now.Add(-time.Hour).UnixNano())
		if err != nil {
			return err
		}
		inserted, err := tx.Exec(`INSERT INTO rule_uses SELECT id, ?2 FROM rules
			WHERE id = ?1 AND per_hour > (SELECT count(*) FROM rule_uses WHERE rule_id = ?1)`, rule.ID, now.UnixNano())
		allowed = inserted == 1
		return err
	})
	return allowed, refusal.Storage.Wrap(err)
}

// Add stores all of rules or none, and returns them with their ids. A harness
// rule takes the place of the group's earlier one for that subcommand.
func (r *Rules) Add(via string, rules ...Rule) ([]Rule, error) {
	defer r.nextExpiry.Store(0)
	rules = slices.Clone(rules)
	return rules, r.db.Change(func(tx *state.Tx) (events []audit.Event, err error) {
		for i := range rules {
			rule := &rules[i]
			rule.GrantedAt = time.Now()
			expiresAt := sql.NullInt64{Int64: rule.ExpiresAt.UnixNano(), Valid: !rule.ExpiresAt.IsZero()}
			rule.ID, _, err = state.Value[int64](tx,
				"INSERT OR REPLACE INTO rules VALUES (NULL, ?, nullif(?, 0), ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) "+
					"RETURNING id",
				rule.Verdict, rule.Group, rule.Control, rule.VIN, rule.Alias, rule.Harness, rule.Subcommand,
				rule.Binding.Entry[:], rule.Binding.Program[:], rule.GrantedAt.UnixNano(), expiresAt, rule.PerHour)
			if err != nil {
				return nil, err
			}
			event := rule.event("grant")
			if rule.Verdict != Allow {
				event.Action = "add"
			}
			event.Via = via
			events = append(events, event) // check: rule-logged
		}
		return events, nil
	})
}

// Revoke ends the rule with that id, and returns it.
func (r *Rules) Revoke(id string) (Rule, error) {
	rule, err := r.first("AND CAST(r.id AS TEXT) = ?2", id)
	if err != nil {
		return Rule{}, err
	}
	if rule.ID == 0 {
		return Rule{}, refusal.InvalidRequest.Errorf("there is no rule %q; see authority rules list", id)
	}
	return rule, r.db.Revoke(state.Revocation{Kind: state.RemoveRule, Target: rule.ID, Event: rule.event("revoke")})
}

// RemoveExpired deletes the rules whose time has run out, and returns them. It
// touches the database only when there may be one.
func (r *Rules) RemoveExpired() (expired []Rule, err error) {
	if time.Now().UnixNano() < r.nextExpiry.Load() {
		return nil, nil
	}
	err = r.db.Change(func(tx *state.Tx) (events []audit.Event, err error) {
		if expired, err = find(tx, "expires_at <= ?1"); err != nil {
			return nil, err
		}
		for _, rule := range expired {
			if _, err := tx.Exec("DELETE FROM rules WHERE id = ?", rule.ID); err != nil {
				return nil, err
			}
			events = append(events, rule.event("expire"))
		}
		next, _, err := state.Value[int64](tx, "SELECT coalesce(min(expires_at), ?) FROM rules", int64(math.MaxInt64))
		r.nextExpiry.Store(next)
		return events, err
	})
	if err != nil {
		r.nextExpiry.Store(0)
		return nil, err
	}
	return expired, nil
}
