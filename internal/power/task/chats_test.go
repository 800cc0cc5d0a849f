package task

import (
	"strings"
	"testing"

	"github.com/host-authority/host-authority/internal/core/group"
)

func TestOnlyMainSeesTheHostsChats(t *testing.T) {
	onFakeClock(t, func(t *testing.T, f *fixture) {
		f.ok(f.core.Groups.ReportChats([]group.Chat{{JID: "new", Name: "Book club", LastActivity: "1999-04-01T07:00:00Z"}}, false))
		for folder, sees := range map[string]bool{"main": true, "family": false} {
			groups := string(must(f.Snapshot(folder)).Groups)
			equal(t, "whether "+folder+" sees the chat", strings.Contains(groups, "Book club"), sees)
		}
	})
}
