package agent

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/google/jsonschema-go/jsonschema"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/host-authority/host-authority/internal/base/jsondoc"
	"github.com/host-authority/host-authority/internal/base/printable"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

const instructions = `These tools ask the owner's host to act. An error starts with its outcome. ` +
	`failed: it was not done, or ran and failed. denied: do not retry. ` +
	`unconfirmed: it may have happened, so never send it again; read the state and tell the owner. ` +
	`pending: nothing was sent; tell the owner, and ask the same again after their yes. ` +
	`hold: the snapshot proves nothing, which does not mean that there is no task.`

// NewMCPServer serves the tools of every power. When lifetime ends, so does each
// call that still waits, and its request is withdrawn.
func NewMCPServer(lifetime context.Context, client Client, version string) *mcp.Server {
	server := mcp.NewServer(&mcp.Implementation{Name: "host-authority", Version: version}, &mcp.ServerOptions{
		Instructions: instructions,
		Capabilities: &mcp.ServerCapabilities{Tools: &mcp.ToolCapabilities{}},
	})
	for _, t := range (heading{members: powers}).mcpTools() {
		server.AddTool(t.Tool, func(ctx context.Context, r *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			ctx, cancel := context.WithCancel(ctx)
			defer cancel()
			stop := context.AfterFunc(lifetime, cancel)
			defer stop()
			return t.handle(ctx, client, r), nil
		})
	}
	return server
}

// mcpTool does its own decoding and encoding, because the SDK's typed tools
// pass JSON through float64, which rounds Tesla's 16-digit ids.
type mcpTool struct {
	*mcp.Tool
	call func(ctx context.Context, client Client, arguments []byte) (jsontext.Value, error)
}

func (h heading) mcpTools() []mcpTool {
	var tools []mcpTool
	for _, member := range h.members {
		tools = append(tools, member.mcpTools()...)
	}
	return tools
}

func (t tool[In, Out]) mcpTools() []mcpTool {
	if t.name == "" {
		return nil
	}
	if t.inputSchema == nil {
		t.inputSchema = schemaFor[In]
	}
	input := t.inputSchema()
	// No tool is marked idempotent, since a client could take that as permission to send it again.
	hints := &mcp.ToolAnnotations{ReadOnlyHint: t.effect == readOnly, OpenWorldHint: &t.openWorld}
	if t.effect != readOnly {
		hints.DestructiveHint = new(t.effect == destructive)
	}
	listed := &mcp.Tool{Name: t.name, Description: t.description, InputSchema: input, Annotations: hints}
	// A provider's own JSON is sent only as text: it need not be an object, and clients round its ids.
	if _, raw := any(new(Out)).(*jsontext.Value); !raw {
		listed.OutputSchema = schemaFor[Out]()
	}
	return []mcpTool{{listed, func(ctx context.Context, client Client, arguments []byte) (jsontext.Value, error) {
		var in In
		if err := decodeArguments(input, arguments, &in); err != nil {
			return nil, refusal.InvalidRequest.Wrap(err)
		}
		result, err := t.call(client, ctx, in)
		if result == nil {
			return nil, err
		}
		encoded, encodeErr := json.Marshal(result)
		return encoded, errors.Join(err, encodeErr)
	}}}
}

func (t mcpTool) handle(ctx context.Context, client Client, r *mcp.CallToolRequest) *mcp.CallToolResult {
	if token := r.Params.GetProgressToken(); token != nil {
		progress := mcp.ProgressNotificationParams{ProgressToken: token}
		client.onProgress = func(waitingFor string) {
			progress.Progress++
			progress.Message = "waiting for " + waitingFor
			_ = r.Session.NotifyProgress(ctx, new(progress)) // a lost session also ends ctx
		}
	}
	value, err := t.call(ctx, client, r.Params.Arguments)
	result := &mcp.CallToolResult{IsError: err != nil}
	if err != nil {
		result.Content = append(result.Content, &mcp.TextContent{Text: printable.Text(explain(err).Error())})
	}
	if value != nil {
		result.Content = append(result.Content, &mcp.TextContent{Text: string(printable.JSON(value))})
		if t.OutputSchema != nil {
			result.StructuredContent = value
		}
	}
	return result
}

// decodeArguments reads any tool's arguments into in, once their names and types
// agree with the schema. Checking their values is left to the tool.
func decodeArguments(schema *jsonschema.Schema, arguments []byte, in any) error {
	if len(arguments) == 0 {
		arguments = []byte("{}")
	}
	var given map[string]*jsontext.Value // nil stands for null, which counts as not given
	if err := json.Unmarshal(arguments, &given); err != nil {
		return err
	}
	for name, value := range given {
		var items []*string
		switch property := schema.Properties[name]; {
		case property == nil:
			return fmt.Errorf("this tool takes no argument %.40q", name)
		case value == nil:
		case property.Type == "string" && value.Kind() != jsontext.KindString,
			(property.Type == "number" || property.Type == "integer") && value.Kind() != jsontext.KindNumber:
			return fmt.Errorf("%s must be a JSON %s", name, property.Type)
		// Decoding would take a null in a list for an empty string.
		case json.Unmarshal(*value, &items) == nil && slices.Contains(items, nil):
			return fmt.Errorf("%s must hold only strings", name)
		}
	}
	for _, name := range schema.Required {
		if given[name] == nil {
			return fmt.Errorf("%s is required", name)
		}
	}
	return jsondoc.Unmarshal(arguments, in)
}

// schemaFor panics on a type that has no schema, as the SDK does.
func schemaFor[T any]() *jsonschema.Schema {
	schema, err := jsonschema.For[T](nil)
	if err != nil {
		panic(err)
	}
	return schema
}
