package task

import (
	"strings"
	"testing"

	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/dev/expect"
)

func TestOnlyMainSeesTheHostsChats(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		expect.OK(r.t, r.core.Groups.ReportChats([]group.Chat{{JID: "new", Name: "Book club", LastActivity: "1999-04-01T07:00:00Z"}}, false))
		for folder, sees := range map[string]bool{"main": true, "family": false} {
			groups := string(expect.Must(r.Snapshot(folder)).Groups)
			expect.Equal(t, strings.Contains(groups, "Book club"), sees, "whether "+folder+" sees the chat")
		}
	})
}
