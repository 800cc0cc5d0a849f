package ipc_test

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/google/go-cmp/cmp"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

func TestTheManualHasEveryErrorCodeAndNoOther(t *testing.T) {
	source, sourceErr := os.ReadFile("../refusal/refusal.go")
	manual, manualErr := os.ReadFile("../../../docs/file-protocol.md")
	example, exampleErr := json.Marshal(ipc.Refused(refusal.Busy))
	expect.OK(t, sourceErr, manualErr, exampleErr)
	_, table, _ := strings.Cut(string(manual), "### Error codes")
	table, _, _ = strings.Cut(table, "\n#")

	codes := func(pattern, text string) map[string]int {
		found := map[string]int{}
		for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
			found[match[1]]++
		}
		return found
	}
	declared := codes(`Code = "(\w+)"`, string(source))
	if diff := cmp.Diff(declared, codes("(?m)^\\| `(\\w+)` \\| \\S", table)); diff != "" || declared["busy"] != 1 {
		t.Errorf("-declared +documented\n%s", diff)
	}
	if !strings.Contains(string(manual), string(example)) {
		t.Errorf("the example should be %s", example)
	}
}
