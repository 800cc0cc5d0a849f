// Package mcpserver offers the agent's abilities as MCP tools.
package mcpserver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/google/jsonschema-go/jsonschema"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/host-authority/host-authority/internal/agent"
	"github.com/host-authority/host-authority/internal/base/jsondoc"
	"github.com/host-authority/host-authority/internal/base/printable"
	"github.com/host-authority/host-authority/internal/wire/operation"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

const instructions = `These tools ask the owner's host to act. An error starts with its outcome. ` +
	`failed: it was not done, or ran and failed. denied: do not retry. ` +
	`unconfirmed: it may have happened, so never send it again; read the state and tell the owner. ` +
	`hold: the snapshot proves nothing, which does not mean that there is no task.`

type server struct {
	*mcp.Server
	client agent.Client
	// lifetime ends every call that still waits, so that its request is withdrawn.
	lifetime context.Context
}

// New returns a server whose tools call client until ctx ends.
func New(ctx context.Context, client agent.Client, version string) *mcp.Server {
	s := server{client: client, lifetime: ctx, Server: mcp.NewServer(&mcp.Implementation{Name: "host-authority", Version: version}, &mcp.ServerOptions{
		Instructions: instructions,
		Capabilities: &mcp.ServerCapabilities{Tools: &mcp.ToolCapabilities{}},
	})}
	for _, op := range operation.All {
		s.addOperation(op)
	}
	s.addTools()
	return s.Server
}

// handler returns a result, an error, or both.
type handler func(ctx context.Context, client agent.Client, arguments []byte) (jsontext.Value, error)

// add leaves the JSON to the handler: the SDK's typed tools pass it through
// float64, which rounds Tesla's 16-digit ids.
func (s server) add(tool *mcp.Tool, handle handler) {
	s.AddTool(tool, func(ctx context.Context, request *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(s.lifetime, cancel)()
		arguments := request.Params.Arguments
		if len(arguments) == 0 {
			arguments = []byte("{}")
		}
		value, err := handle(ctx, s.reporting(ctx, request), arguments)
		result := &mcp.CallToolResult{IsError: err != nil}
		if err != nil {
			result.Content = append(result.Content, &mcp.TextContent{Text: printable.Text(agent.Explain(err).Error())})
		}
		if value != nil {
			result.Content = append(result.Content, &mcp.TextContent{Text: string(printable.JSON(value))})
		}
		// Tessie's own JSON stays text: it need not be an object, and clients round its ids.
		if value != nil && tool.OutputSchema != nil {
			result.StructuredContent = value
		}
		return result, nil
	})
}

// reporting is the client, sending progress if the caller asked for it.
func (s server) reporting(ctx context.Context, request *mcp.CallToolRequest) agent.Client {
	progress := mcp.ProgressNotificationParams{ProgressToken: request.Params.GetProgressToken()}
	if progress.ProgressToken == nil {
		return s.client
	}
	return s.client.WithProgress(func(waitingFor string) {
		progress.Progress++
		progress.Message = "waiting for " + waitingFor
		_ = request.Session.NotifyProgress(ctx, new(progress)) // a lost session also ends ctx
	})
}

// addTyped adds a tool whose schemas come from the types of call.
func addTyped[In, Out any](s server, tool mcp.Tool, call func(agent.Client, context.Context, In) (*Out, error)) {
	input := schemaFor[In]()
	tool.InputSchema, tool.OutputSchema = input, schemaFor[Out]()
	s.add(&tool, func(ctx context.Context, client agent.Client, arguments []byte) (jsontext.Value, error) {
		var in In
		if err := cmp.Or(jsondoc.Unmarshal(arguments, &in), checkGiven(input, arguments)); err != nil {
			return nil, refusal.InvalidRequest.Wrap(err)
		}
		return encode(call(client, ctx, in))
	})
}

// checkGiven refuses what decoding would take for an empty string: a required
// argument that is missing or null, and a null in a list.
func checkGiven(schema *jsonschema.Schema, arguments []byte) error {
	var given map[string]jsontext.Value
	if err := json.Unmarshal(arguments, &given); err != nil {
		return err
	}
	for name := range schema.Properties {
		value := given[name]
		if slices.Contains(schema.Required, name) && (value == nil || value.Kind() == jsontext.KindNull) {
			return fmt.Errorf("%s is required", name)
		}
		var items []*string
		if value.Kind() == jsontext.KindBeginArray && json.Unmarshal(value, &items) == nil && slices.Contains(items, nil) {
			return fmt.Errorf("%s must hold only strings", name)
		}
	}
	return nil
}

func encode[Out any](out *Out, err error) (jsontext.Value, error) {
	if out == nil {
		return nil, err
	}
	value, encodeErr := json.Marshal(out)
	return value, errors.Join(err, encodeErr)
}

// schemaFor panics on a type that has no schema, as the SDK does.
func schemaFor[T any]() *jsonschema.Schema {
	schema, err := jsonschema.For[T](nil)
	if err != nil {
		panic(err)
	}
	return schema
}

// Whether a tool reaches past the host.
const (
	local    = false
	external = true
)

func readOnly(openWorld bool) *mcp.ToolAnnotations {
	return &mcp.ToolAnnotations{ReadOnlyHint: true, OpenWorldHint: &openWorld}
}

// destructive tools change or remove what is there. None is called idempotent,
// since a client could take that as leave to send it again.
func destructive(openWorld bool) *mcp.ToolAnnotations {
	return &mcp.ToolAnnotations{DestructiveHint: new(true), OpenWorldHint: &openWorld}
}

// additive tools overwrite and remove nothing.
func additive() *mcp.ToolAnnotations {
	return &mcp.ToolAnnotations{DestructiveHint: new(false), OpenWorldHint: new(local)}
}
