package mcpserver

import (
	"context"
	"strconv"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/google/jsonschema-go/jsonschema"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/host-authority/host-authority/internal/agent"
	"github.com/host-authority/host-authority/internal/wire/operation"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// addOperation makes a tool of one row of the table.
func (s server) addOperation(op *operation.Operation) {
	schema := operationSchema(op)
	tool := &mcp.Tool{Name: "read_" + op.Name, Description: agent.Describe(op), InputSchema: schema, Annotations: readOnly(external)}
	if op.IsControl() {
		tool.Name, tool.Annotations, tool.OutputSchema = "control_"+op.Name, destructive(external), schemaFor[agent.ControlResult]()
	}
	s.add(tool, func(ctx context.Context, client agent.Client, arguments []byte) (jsontext.Value, error) {
		args, err := asStrings(schema, arguments)
		if err != nil {
			return nil, err
		}
		choice := agent.Choice{Alias: args["alias"], VIN: args["vin"]}
		delete(args, "alias")
		delete(args, "vin")
		if op.IsControl() {
			return encode(client.Control(ctx, op, choice, args))
		}
		return client.Read(ctx, op, choice, args)
	})
}

func operationSchema(op *operation.Operation) *jsonschema.Schema {
	schema := schemaFor[struct{}]()
	schema.Properties = map[string]*jsonschema.Schema{}
	if op.NeedsVehicle() {
		schema.Properties["alias"] = &jsonschema.Schema{Type: "string", Description: agent.AliasHelp}
		schema.Properties["vin"] = &jsonschema.Schema{Type: "string", Description: agent.VINHelp}
	}
	for _, p := range agent.Params(op) {
		property := &jsonschema.Schema{Type: "number", Minimum: &p.Min, Maximum: &p.Max}
		switch p.Kind {
		case operation.Integer:
			property.Type = "integer"
		case operation.Text:
			property = &jsonschema.Schema{Type: "string", MinLength: new(int(p.Min)), MaxLength: new(int(p.Max))}
		}
		if property.Description = p.Help; p.Pattern != nil {
			property.Pattern = p.Pattern.String()
		}
		if schema.Properties[p.Name] = property; p.Required {
			schema.Required = append(schema.Required, p.Name)
		}
	}
	return schema
}

// asStrings checks the arguments' names and types, and writes them as they
// travel. Their bounds are the table's to check.
func asStrings(schema *jsonschema.Schema, arguments []byte) (map[string]string, error) {
	var given map[string]jsontext.Value
	if err := json.Unmarshal(arguments, &given); err != nil {
		return nil, refusal.InvalidRequest.Wrap(err)
	}
	args := map[string]string{}
	for name, value := range given {
		var text string
		var number float64
		switch property := schema.Properties[name]; {
		case property == nil:
			return nil, refusal.InvalidRequest.Errorf("this tool takes no argument %.40q", name)
		case value.Kind() == jsontext.KindNull:
		case property.Type == "string" && json.Unmarshal(value, &text) == nil:
			args[name] = text
		case property.Type != "string" && json.Unmarshal(value, &number) == nil:
			args[name] = strconv.FormatFloat(number, 'f', -1, 64)
		default:
			return nil, refusal.InvalidRequest.Errorf("%s must be a JSON %s", name, property.Type)
		}
	}
	return args, nil
}
