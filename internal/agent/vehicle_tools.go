package agent

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/spf13/cobra"

	"github.com/host-authority/host-authority/internal/wire/operation"
)

const (
	aliasHelp = "the vehicle's alias; with no alias or VIN, the default vehicle is used"
	vinHelp   = "the vehicle's VIN"
)

// hasOwnTool is false of the controls that share one MCP tool, to keep the list of tools short.
func hasOwnTool(op *operation.Operation) bool { return !op.IsControl() || op.AllowedByDefault() }

// operationTools has a command for each control, or each read, in the table of Tessie operations.
func operationTools[Out any](
	controls bool,
	call func(Client, context.Context, *operation.Operation, operationArgs) (*Out, error),
	printOut func(*cobra.Command, *Out) error,
) (tools []toolset) {
	verb, effect := "read", readOnly
	if controls {
		verb, effect = "control", destructive
	}
	for _, op := range operation.All {
		if op.IsControl() != controls {
			continue
		}
		name := ""
		if hasOwnTool(op) {
			name = verb + "_" + op.Name
		}
		tools = append(tools, listedIf(hasRole(op.Role), tool[operationArgs, Out]{
			name: name, effect: effect, openWorld: true, description: describe(op),
			use: op.Name, short: op.Help, long: describe(op), example: verb + " " + op.Name, print: printOut,
			inputSchema: func() *jsonschema.Schema { return operationSchema(op) },
			bind:        func(cmd *cobra.Command, in *operationArgs) { bindOperation(cmd, op, in) },
			call: func(c Client, ctx context.Context, in operationArgs) (*Out, error) {
				return call(c, ctx, op, in)
			},
		}))
	}
	return tools
}

// describe says what op does, who may ask for it, and what to make of the answer.
func describe(op *operation.Operation) string {
	text := op.Help + ". Least role: " + op.Role.String() + ". "
	switch {
	case !op.IsControl():
		return text + "Never wakes the car."
	case op.Toggles:
		return text + "It toggles: sent again, it does something else. Read the state first, and do not repeat it."
	case op.Readback == nil:
		return text + "Sent once. No state can show its result, so at best it is accepted, never confirmed; " +
			"do not repeat it."
	}
	return text + "Sent once, and confirmed only if the car's state then shows it; do not repeat it if unconfirmed."
}

// offeredParams are those that a caller can choose.
func offeredParams(op *operation.Operation) []operation.Param {
	isFixed := func(p operation.Param) bool { return p.Kind == operation.Fixed }
	params := slices.DeleteFunc(slices.Clone(op.Params), isFixed)
	if takesFahrenheit(op) {
		params[slices.IndexFunc(params, func(p operation.Param) bool { return p.Name == celsius })].Required = false
		params = append(params, fahrenheit)
	}
	return params
}

// helpOf has the range in words, since some clients drop a schema's bounds.
func helpOf(p operation.Param) string {
	if p.Kind == operation.Boolean || p.Pattern != nil {
		return p.Help
	}
	return p.Help + ": " + p.Bounds()
}

func paramSchema(p operation.Param) *jsonschema.Schema {
	schema := &jsonschema.Schema{Type: "string", Description: helpOf(p)}
	switch p.Kind {
	case operation.Integer:
		schema.Type, schema.Minimum, schema.Maximum = "integer", &p.Min, &p.Max
	case operation.Number:
		schema.Type, schema.Minimum, schema.Maximum = "number", &p.Min, &p.Max
	case operation.Boolean:
		schema.Type = "boolean"
	case operation.Text:
		schema.MinLength, schema.MaxLength = new(int(p.Min)), new(int(p.Max))
	default:
		for _, choice := range p.Choices {
			schema.Enum = append(schema.Enum, choice)
		}
	}
	if p.Pattern != nil {
		schema.Pattern = p.Pattern.String()
	}
	return schema
}

func operationSchema(op *operation.Operation) *jsonschema.Schema {
	schema := schemaFor[struct{}]()
	schema.Properties = map[string]*jsonschema.Schema{}
	if op.NeedsVehicle() {
		schema.Properties["alias"] = &jsonschema.Schema{Type: "string", Description: aliasHelp}
		schema.Properties["vin"] = &jsonschema.Schema{Type: "string", Description: vinHelp}
	}
	for _, p := range offeredParams(op) {
		schema.Properties[p.Name] = paramSchema(p)
		if p.Required {
			schema.Required = append(schema.Required, p.Name)
		}
	}
	return schema
}

func bindOperation(cmd *cobra.Command, op *operation.Operation, args *operationArgs) {
	if op.NeedsVehicle() {
		cmd.Flags().StringVar(&args.Alias, "alias", "", aliasHelp)
		cmd.Flags().StringVar(&args.VIN, "vin", "", vinHelp)
	}
	args.Params = map[string]*paramValue{}
	for _, p := range offeredParams(op) {
		flag := strings.ReplaceAll(p.Name, "_", "-")
		cmd.Flags().Func(flag, p.Help+": "+p.Bounds(), func(value string) error {
			args.Params[p.Name] = new(paramValue(value))
			return p.Check(value)
		})
		if p.Required {
			requireFlags(cmd, flag)
			cmd.Example += " --" + flag + " " + sampleOf(p)
		}
	}
	if takesFahrenheit(op) {
		cmd.MarkFlagsOneRequired(celsius, fahrenheit.Name)
		cmd.MarkFlagsMutuallyExclusive(celsius, fahrenheit.Name)
		cmd.Example += " --" + celsius + " 21"
	}
}

// sampleOf is a value for a command's example.
func sampleOf(p operation.Param) string {
	const largest = 10000 // an id has no typical value
	switch {
	case p.Kind == operation.Boolean:
		return "false"
	case p.Kind == operation.Choice:
		return p.Choices[0]
	case p.Kind == operation.Text || p.Max > largest:
		return `"$` + strings.ToUpper(p.Name) + `"`
	}
	return strconv.Itoa(int(p.Min+p.Max) / 2)
}

// sharedControls is the controls that have no MCP tool of their own.
var sharedControls = slices.DeleteFunc(slices.Clone(operation.All), hasOwnTool)

var sharedControlTool = tool[operationArgs, controlResult]{
	name: "control_vehicle", openWorld: true,
	description: describeSharedControls(), inputSchema: sharedControlSchema, call: Client.sharedControl,
}

func (c Client) sharedControl(ctx context.Context, args operationArgs) (*controlResult, error) {
	action := args.Params["action"]
	delete(args.Params, "action")
	for _, op := range sharedControls {
		if action != nil && string(*action) == op.Name {
			return c.control(ctx, op, args)
		}
	}
	return nil, invalidf("action must be one of those that this tool's description lists")
}

// describeSharedControls stays within the 2,048 characters after which some clients cut.
func describeSharedControls() string {
	var actions, toggles, forOwners []string
	for _, op := range sharedControls {
		var needs []string
		for _, p := range op.Params {
			if p.Required && p.Kind == operation.Integer && p.Max < 1000 {
				needs = append(needs, fmt.Sprintf("%s %.0f-%.0f", p.Name, p.Min, p.Max))
			} else if p.Required {
				needs = append(needs, p.Name)
			}
		}
		actions = append(actions, strings.TrimSuffix(op.Name+"("+strings.Join(needs, ", ")+")", "()"))
		if op.Toggles {
			toggles = append(toggles, op.Name)
		}
		if op.Role == operation.Owner {
			forOwners = append(forOwners, op.Name)
		}
	}
	return "Send a control that has no tool of its own, once. The owner is asked unless a rule allows it. " +
		"Do not repeat one that is unconfirmed, or accepted because no state can show it. " +
		"Actions, with the arguments that they need: " + strings.Join(actions, ", ") + ". " +
		"Times are minutes after local midnight, 0 to 1439. " +
		"These toggle, so read the state first: " + strings.Join(toggles, ", ") + ". " +
		"Least role: control, but owner for " + strings.Join(forOwners, ", ") + "."
}

// sharedControlSchema has every parameter of every action side by side, since
// some clients refuse a schema with alternatives. A name means the same in each.
func sharedControlSchema() *jsonschema.Schema {
	schema := schemaFor[struct{}]()
	action := &jsonschema.Schema{Type: "string", Description: "the control"}
	schema.Properties, schema.Required = map[string]*jsonschema.Schema{"action": action}, []string{"action"}
	takenBy := map[string][]string{}
	for _, op := range sharedControls {
		action.Enum = append(action.Enum, op.Name)
		for name, property := range operationSchema(op).Properties {
			schema.Properties[name] = property
			takenBy[name] = append(takenBy[name], op.Name)
		}
	}
	for name, actions := range takenBy {
		if len(actions) < len(sharedControls) {
			schema.Properties[name].Description += "; for " + strings.Join(actions, ", ")
		}
	}
	return schema
}
