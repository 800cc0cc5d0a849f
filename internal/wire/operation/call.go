package operation

import (
	"errors"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
)

// Call is a request that the table allows. Get one from Parse or Operation.Call.
type Call struct {
	Op *Operation
	// VIN is empty if the operation needs no vehicle.
	VIN string
	// Query and Body are as the caller gave them. Query is never nil, and Body
	// is nil unless the operation has one.
	Query, Body map[string]string
	// Alias, unless it is nil, leaves it to the authority to find the vehicle. It
	// is empty for the default one, and VIN is UnknownVIN unless that must match too.
	Alias *string
}

// A request whose query has AliasKey names its vehicle by that, so that one
// vehicle list serves both to find the vehicle and to admit it.
const (
	AliasKey = "alias"
	// UnknownVIN stands in the path of such a request, and is no car's.
	UnknownVIN = "00000000000000000"
)

// Parse checks a request in its HTTP form. body is a JSON object, or empty.
func Parse(method, path string, query map[string]string, body string) (*Call, error) {
	route, vin := path, ""
	first, rest, found := strings.Cut(strings.TrimPrefix(path, "/"), "/")
	if found && IsVIN(first) && path[0] == '/' {
		route, vin = "/"+vinPlaceholder+"/"+rest, first
	}
	i := slices.IndexFunc(All, func(op *Operation) bool { return op.Method == method && op.Route == route })
	if i < 0 {
		withoutQuery, _, _ := strings.Cut(route, "?")
		return nil, fmt.Errorf("%s %s is not a supported operation", loggable(method), loggable(withoutQuery))
	}
	call := &Call{Op: All[i], VIN: vin, Query: map[string]string{}}
	maps.Copy(call.Query, query)
	if alias, given := query[AliasKey]; given && vin != "" {
		call.Alias = &alias
		delete(call.Query, AliasKey)
	}
	if body != "" && json.Unmarshal([]byte(body), &call.Body) != nil {
		return nil, errors.New("the body must be a JSON object of strings")
	}
	return call.validate()
}

const maxLoggedBytes = 100

var nameLike = regexp.MustCompile(`^[A-Za-z_/{}]+$`)

// loggable hides an agent's word unless it looks like a name, because it might
// be an address or a coordinate.
func loggable(word string) string {
	if len(word) <= maxLoggedBytes && nameLike.MatchString(word) {
		return word
	}
	return "(not shown)"
}

// Call checks a request given as named arguments, which is how tools take them.
func (o *Operation) Call(vin string, args map[string]string) (*Call, error) {
	call := &Call{Op: o, VIN: vin, Query: map[string]string{}}
	if o.hasBody() {
		call.Body = map[string]string{}
	}
	for name, value := range args {
		if p := o.param(name); p != nil && p.InBody {
			call.Body[name] = value
		} else {
			call.Query[name] = value
		}
	}
	return call.validate()
}

func (o *Operation) hasBody() bool {
	return slices.ContainsFunc(o.Params, func(p Param) bool { return p.InBody })
}

func (o *Operation) param(name string) *Param {
	if i := slices.IndexFunc(o.Params, func(p Param) bool { return p.Name == name }); i >= 0 {
		return &o.Params[i]
	}
	return nil
}

func (c *Call) validate() (*Call, error) {
	if c.Op.NeedsVehicle() != IsVIN(c.VIN) {
		return nil, fmt.Errorf("%s needs a VIN where its route has one, and nowhere else", c.Op.Name)
	}
	if c.Body != nil && !c.Op.hasBody() {
		return nil, fmt.Errorf("%s takes no body", c.Op.Name)
	}
	if err := errors.Join(c.checkArgs(c.Query, false), c.checkArgs(c.Body, true)); err != nil {
		return nil, err
	}
	for _, p := range c.Op.Params {
		if (p.Required || c.isSet(p.RequiredBy)) && c.Arg(p.Name) == "" {
			return nil, fmt.Errorf("%s needs %s", c.Op.Name, p.Name)
		}
	}
	return c, nil
}

func (c *Call) checkArgs(given map[string]string, inBody bool) error {
	for name, value := range given {
		p := c.Op.param(name)
		if p == nil || p.InBody != inBody {
			return fmt.Errorf("%s takes no parameter %s there", c.Op.Name, loggable(name))
		}
		if err := p.Check(value); err != nil {
			return err
		}
	}
	return nil
}

// Arg is the value that the caller gave for a parameter, or empty.
func (c *Call) Arg(name string) string { return c.Query[name] + c.Body[name] }

func (c *Call) isSet(flag string) bool { return c.Arg(flag) == "true" }

// QueryAsAsked is Query with any Alias: what the authority is sent, and never Tessie.
func (c *Call) QueryAsAsked() map[string]string {
	query := maps.Clone(c.Query)
	if c.Alias != nil {
		query[AliasKey] = *c.Alias
	}
	return query
}

// Role is the least role that may make the call.
func (c *Call) Role() Role {
	role := c.Op.Role
	for _, p := range c.Op.Params {
		if c.Arg(p.Name) != "" {
			role = max(role, p.Role) // check: parameter-role
		}
	}
	return role
}

// Path is the route with the VIN in place.
func (c *Call) Path() string { return strings.Replace(c.Op.Route, vinPlaceholder, c.VIN, 1) }

// Target is the path and query to send to Tessie, defaults included.
func (c *Call) Target() string {
	query := url.Values{}
	for _, p := range c.Op.Params {
		if value, given := c.Query[p.Name]; given {
			query.Set(p.Name, value)
		} else if p.Default != "" {
			query.Set(p.Name, p.Default)
		}
	}
	if len(query) == 0 {
		return c.Path()
	}
	return c.Path() + "?" + query.Encode()
}

// BodyJSON is the body to send to Tessie, or nil.
func (c *Call) BodyJSON() []byte {
	if c.Body == nil {
		return nil
	}
	encoded, _ := json.Marshal(c.Body, json.Deterministic(true)) // checked strings always encode
	return encoded
}

// HasText reports whether the caller gave free text, which may name a place.
func (c *Call) HasText() bool {
	return slices.ContainsFunc(c.Op.Params, func(p Param) bool { return p.Kind == Text && c.Arg(p.Name) != "" })
}
