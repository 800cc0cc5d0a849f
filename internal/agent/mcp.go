package agent

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/host-authority/host-authority/internal/base/printable"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

const instructions = `These tools ask the owner's host to read or control a car, to run a curated ` +
	`command-line tool (a harness) or to schedule a task, as far as the owner allows this group. ` +
	`An error starts with its outcome. ` +
	`failed: it was not done, or ran and failed. denied: do not retry. ` +
	`unconfirmed: it may have happened, so never send it again; read the state and tell the owner. ` +
	`pending: nothing was sent; tell the owner, and ask the same again after their yes. ` +
	`hold: the snapshot proves nothing, which does not mean that there is no task.`

// abilitiesPeriod is how often the server looks whether the list of tools has
// changed. A mount in a virtual machine may deliver no file events.
const abilitiesPeriod = 2 * time.Second

// mcpServer is what the calls of one MCP server share.
type mcpServer struct {
	*mcp.Server
	client Client
	tools  []mcpTool
	pages  pages
}

// NewMCPServer serves the tools of every power, and lists those that the group
// can use. When lifetime ends, so does each call that still waits, and its
// request is withdrawn.
func NewMCPServer(lifetime context.Context, client Client, version string) *mcp.Server {
	client.listing = &taskListing{}
	s := &mcpServer{client: client, tools: heading{members: powers}.mcpTools()}
	s.Server = mcp.NewServer(&mcp.Implementation{Name: "host-authority", Version: version}, &mcp.ServerOptions{
		Instructions: instructions,
		Capabilities: &mcp.ServerCapabilities{Tools: &mcp.ToolCapabilities{ListChanged: true}},
	})
	for _, t := range s.tools {
		s.AddTool(t.Tool, func(ctx context.Context, r *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			ctx, cancel := context.WithCancel(ctx)
			defer cancel()
			stop := context.AfterFunc(lifetime, cancel)
			defer stop()
			return s.handle(ctx, t, r), nil
		})
	}
	s.AddTool(nextPageTool(), s.pages.next)
	s.AddReceivingMiddleware(s.listOnlyUseful)
	go s.announceChanges(lifetime, s.useful())
	return s.Server
}

// useful names the tools that the group can use now.
func (s *mcpServer) useful() (names []string) {
	abilities := s.client.abilities()
	for _, t := range s.tools {
		if t.isOfUse(abilities) {
			names = append(names, t.Name)
		}
	}
	if names == nil {
		return nil
	}
	return append(names, nextPageName)
}

func (s *mcpServer) listOnlyUseful(next mcp.MethodHandler) mcp.MethodHandler {
	return func(ctx context.Context, method string, request mcp.Request) (mcp.Result, error) {
		result, err := next(ctx, method, request)
		if list, ok := result.(*mcp.ListToolsResult); ok && err == nil {
			useful := s.useful()
			isUseless := func(t *mcp.Tool) bool { return !slices.Contains(useful, t.Name) }
			list.Tools = slices.DeleteFunc(list.Tools, isUseless)
		}
		return result, err
	}
}

func (s *mcpServer) announceChanges(ctx context.Context, listed []string) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(abilitiesPeriod):
		}
		if useful := s.useful(); !slices.Equal(useful, listed) {
			listed = useful
			s.AddTool(nextPageTool(), s.pages.next) // the SDK announces a change only when a tool is added or removed
		}
	}
}

// mcpTool does its own decoding and encoding, because the SDK's typed tools
// pass JSON through float64, which rounds Tesla's 16-digit ids.
type mcpTool struct {
	*mcp.Tool
	needs []need
	// textOnly is set for a provider's own JSON: it need not be an object, and clients round its ids.
	textOnly bool
	call     func(ctx context.Context, client Client, arguments []byte) (jsontext.Value, error)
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
	// No tool has an output schema, since clients would hold an error's structured content to it too.
	listed := &mcp.Tool{Name: t.name, Description: t.description, InputSchema: input, Annotations: hints}
	_, textOnly := any(new(Out)).(*jsontext.Value)
	call := func(ctx context.Context, client Client, arguments []byte) (jsontext.Value, error) {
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
	}
	return []mcpTool{{Tool: listed, textOnly: textOnly, call: call}}
}

func (s *mcpServer) handle(ctx context.Context, t mcpTool, r *mcp.CallToolRequest) *mcp.CallToolResult {
	client := s.client
	if token := r.Params.GetProgressToken(); token != nil {
		progress := mcp.ProgressNotificationParams{ProgressToken: token}
		client.onProgress = func(waitingFor string) {
			progress.Progress++
			progress.Message = "waiting for " + waitingFor
			_ = r.Session.NotifyProgress(ctx, new(progress)) // a lost session also ends ctx
		}
	}
	value, err := t.call(ctx, client, r.Params.Arguments)
	result := &mcp.CallToolResult{StructuredContent: value}
	if err != nil {
		result = errorResult(err, value)
	}
	if value == nil {
		return result
	}
	text, size := string(printable.JSON(value)), pageSize(r.ClientInfo())
	content := []mcp.Content{&mcp.TextContent{Text: text}}
	if len(text) > size {
		content = s.pages.keep(text, size)
	}
	result.Content = append(result.Content, content...)
	if len(text) > size || t.textOnly {
		result.StructuredContent = nil // a client would show it in place of the text
	}
	return result
}

// errorResult has the error in the structured content too, beside the members of
// any value, since some clients show the model nothing else.
func errorResult(err error, value jsontext.Value) *mcp.CallToolResult {
	explained := explain(err)
	result := &mcp.CallToolResult{
		IsError: true, Content: []mcp.Content{&mcp.TextContent{Text: printable.Text(explained.Error())}},
	}
	structured, err := json.Marshal(struct {
		Error *callError     `json:"error"`
		Value jsontext.Value `json:",embed"`
	}{explained, value})
	if err == nil { // otherwise the text says it all
		result.StructuredContent = jsontext.Value(structured)
	}
	return result
}
