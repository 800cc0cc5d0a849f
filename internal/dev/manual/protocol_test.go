package manual

import (
	"path/filepath"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

func TestTheFileProtocolShowsARealRefusal(t *testing.T) {
	example, err := json.Marshal(ipc.Refused(refusal.Busy))
	expect.OK(t, err)
	expect.Says(t, expect.ReadFile(t, filepath.Join(root, "docs/file-protocol.md")), string(example))
}
