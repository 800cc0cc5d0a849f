package importer_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/testbed"
)

// rig is an installation that is not serving, beside a NanoClaw database.
type rig struct {
	*testbed.Host
	*store
	t *testing.T
}

func newRig(t *testing.T, statements ...string) *rig {
	t.Parallel()
	r := &rig{Host: testbed.New(t), store: newStore(t, statements...), t: t}
	r.TasksEnabled = true
	r.Run("init")
	return r
}

func (r *rig) imports(flags ...string) testbed.Result {
	return r.Try(append([]string{"import", "nanoclaw", r.path}, flags...)...)
}

// has checks each group as folder/chat/tier, and each task as id/author tier.
func (r *rig) has(groups, tasks string) {
	r.t.Helper()
	list := func(kind string) string {
		var rows []struct {
			Folder, JID, Tier, ID string
			AuthorTier            string `json:"author_tier"`
		}
		expect.OK(r.t, json.Unmarshal([]byte(r.Run(kind, "list", "--json")), &rows, json.MatchCaseInsensitiveNames(true)))
		var items []string
		for _, row := range rows {
			items = append(items, strings.Join(strings.Fields(fmt.Sprintln(row.Folder, row.JID, row.Tier, row.ID, row.AuthorTier)), "/"))
		}
		return strings.Join(items, " ")
	}
	expect.Equal(r.t, []string{list("group"), list("tasks")}, []string{groups, tasks})
}

func (r *rig) dialog() dialog {
	return dialog{testbed.InTerminal(r.t, r.Command("authority", "import", "nanoclaw", r.path, "--tasks"), nil), r.t}
}
