package operation

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// Kind is the form of a parameter's value. On the wire every value is a string.
type Kind int

// The kinds.
const (
	Integer Kind = iota // decimal digits, from Min to Max
	Number              // digits with an optional fraction, from Min to Max
	Text                // Min to Max code points, trimmed, with no control characters
	Boolean             // true or false
	Choice              // one of Choices
	Fixed               // exactly Value; tools need not offer it
)

// Param is one parameter of an operation.
type Param struct {
	Name, Help string
	Kind       Kind
	Min, Max   float64
	Pattern    *regexp.Regexp // that Text must also match
	Choices    []string
	Value      string
	Required   bool
	// RequiredBy names a Boolean parameter that, if true, makes this one required.
	RequiredBy string
	// Default is what Tessie is sent when the caller gives nothing.
	Default string
	// InBody puts it in the JSON body rather than the query.
	InBody bool
	// Role is the least role that may give this parameter, if the operation's is lower.
	Role Role
}

var decimal = regexp.MustCompile(`^(0|[1-9][0-9]*)(\.[0-9]+)?$`)

const maxNumberBytes = 24

// Check says why value is not allowed, without repeating it: it may be an address.
func (p *Param) Check(value string) error {
	if !p.allows(value) {
		return fmt.Errorf("%s must be %s", p.Name, p.Bounds())
	}
	return nil
}

func (p *Param) allows(value string) bool {
	within := func(n float64) bool { return n >= p.Min && n <= p.Max }
	switch p.Kind {
	case Fixed:
		return value == p.Value
	case Boolean:
		return value == "true" || value == "false"
	case Choice:
		return slices.Contains(p.Choices, value)
	case Text:
		isControl := func(r rune) bool { return r < ' ' || r == 0x7f }
		plain := utf8.ValidString(value) && value == strings.TrimSpace(value) && !strings.ContainsFunc(value, isControl)
		matches := p.Pattern == nil || p.Pattern.MatchString(value)
		return plain && matches && within(float64(utf8.RuneCountInString(value)))
	default:
		digits, negative := strings.CutPrefix(value, "-")
		if len(value) > maxNumberBytes || !decimal.MatchString(digits) || negative && p.Min >= 0 {
			return false
		}
		n, err := strconv.ParseFloat(value, 64)
		return err == nil && within(n) && (p.Kind == Number || !strings.Contains(value, "."))
	}
}

// Bounds describes the allowed values.
func (p *Param) Bounds() string {
	switch {
	case p.Kind == Fixed:
		return p.Value
	case p.Kind == Boolean:
		return "true or false"
	case p.Kind == Choice:
		return "one of " + strings.Join(p.Choices, ", ")
	case p.Kind == Integer:
		return fmt.Sprintf("a whole number from %.0f to %.0f", p.Min, p.Max)
	case p.Kind == Number:
		return fmt.Sprintf("a number from %v to %v", p.Min, p.Max)
	case p.Pattern != nil:
		return fmt.Sprintf("at most %.0f characters that match %s", p.Max, p.Pattern)
	default:
		return fmt.Sprintf("%.0f to %.0f characters, with no control character and no space around them", p.Min, p.Max)
	}
}
