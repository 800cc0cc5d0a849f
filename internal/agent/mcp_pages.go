package agent

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

const (
	// pageBytes is the most of a result that one call returns. Clients cut a longer one, or hide it in a file.
	pageBytes = 32_000
	// codexPageBytes is for Codex, which cuts at 12,000 bytes for a model that it does not know.
	codexPageBytes = 11_000
	// keptResults is how many long results can still be paged through.
	keptResults = 8

	nextPageName = "next_page"
)

func pageSize(client *mcp.Implementation) int {
	if client != nil && client.Name == "codex-mcp-client" {
		return codexPageBytes
	}
	return pageBytes
}

// pages keeps the latest long results, so that reading on repeats no request.
type pages struct {
	mu   sync.Mutex
	kept []longResult // oldest first
}

type longResult struct {
	id    string
	parts []string
}

// keep returns the first page of text.
func (p *pages) keep(text string, size int) []mcp.Content {
	result := longResult{id: ipc.NewID()[:8]}
	for text != "" {
		end := min(len(text), size)
		for end < len(text) && !utf8.RuneStart(text[end]) {
			end--
		}
		result.parts, text = append(result.parts, text[:end]), text[end:]
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.kept = append(p.kept, result)
	p.kept = slices.Delete(p.kept, 0, max(len(p.kept)-keptResults, 0))
	return result.page(1)
}

// page is a line that says which page this is, and then its part of the result.
func (r longResult) page(number int) []mcp.Content {
	note := fmt.Sprintf("Page %d of %d of one JSON text.", number, len(r.parts))
	if number < len(r.parts) {
		note += fmt.Sprintf(` For more, call next_page with the cursor "%s-%d".`, r.id, number+1)
	}
	return []mcp.Content{&mcp.TextContent{Text: note}, &mcp.TextContent{Text: r.parts[number-1]}}
}

type pageRequest struct {
	Cursor string `json:"cursor" jsonschema:"as the page before gave it"`
}

func nextPageTool() *mcp.Tool {
	return &mcp.Tool{
		Name: nextPageName, Description: "Get the next page of a long result. The request is not sent again.",
		InputSchema: schemaFor[pageRequest](),
		Annotations: &mcp.ToolAnnotations{ReadOnlyHint: true, OpenWorldHint: new(false)},
	}
}

func (p *pages) next(_ context.Context, r *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
	var request pageRequest
	if err := decodeArguments(schemaFor[pageRequest](), []byte(r.Params.Arguments), &request); err != nil {
		return errorResult(refusal.InvalidRequest.Wrap(err), nil), nil
	}
	id, digits, _ := strings.Cut(request.Cursor, "-")
	number, _ := strconv.Atoi(digits) // zero is no page
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, result := range p.kept {
		if result.id == id && number >= 1 && number <= len(result.parts) {
			return &mcp.CallToolResult{Content: result.page(number)}, nil
		}
	}
	err := invalidf("no page has the cursor %.40q; only the last %d long results are kept", request.Cursor, keptResults)
	return errorResult(err, nil), nil
}
