package importer

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/host-authority/host-authority/internal/base/printable"
	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/power/task"
)

// Change brings one of the database's groups over.
type Change struct {
	Group group.Group
	// Before is the registration of the same folder and chat, if there is one.
	Before *group.Group
	// Displaced are the registrations that hold its folder or its chat, and end.
	Displaced []group.Group
}

// Changes returns what would give each of wanted its place among the current
// groups. A group that the database lacks is left as it is.
func Changes(current, wanted []group.Group) (changes []Change) {
	for _, g := range wanted {
		change := Change{Group: g}
		for _, other := range current {
			if other.Folder == g.Folder && other.JID == g.JID {
				change.Before = &other
			} else if other.JID == g.JID || strings.EqualFold(other.Folder, g.Folder) {
				change.Displaced = append(change.Displaced, other)
			}
		}
		if change.Before == nil || differ(change.Before, &g) {
			changes = append(changes, change)
		}
	}
	return changes
}

// differ ignores a trigger setting that was cleared, since SetGroup cannot clear one.
func differ(before, g *group.Group) bool {
	return before.Tier != g.Tier || before.Name != g.Name || before.ContainerConfig != g.ContainerConfig ||
		g.RequiresTrigger != nil && !reflect.DeepEqual(before.RequiresTrigger, g.RequiresTrigger)
}

// NeedsYes reports whether the change gives trust, or binds a folder or a chat anew.
func (c Change) NeedsYes() bool {
	held := group.Untrusted
	if c.Before != nil {
		held = c.Before.Tier
	}
	return c.Group.Tier > held || len(c.Displaced) > 0
}

// String is the change in one line. The name comes last, quoted and short,
// so that it can neither pass for the rest nor push it off the screen.
func (c Change) String() string {
	g := c.Group
	which := fmt.Sprintf("%s (chat %s)", g.Folder, printable.Quote(g.JID))
	var text string
	switch {
	case len(c.Displaced) > 0:
		var ended []string
		for _, other := range c.Displaced {
			ended = append(ended, fmt.Sprintf("%s (chat %s, %s)", other.Folder, printable.Quote(other.JID), other.Tier))
		}
		text = fmt.Sprintf("rebind as %s: %s, which removes the rules, tasks and files of %s", g.Tier, which, strings.Join(ended, " and "))
	case c.Before == nil:
		text = fmt.Sprintf("add as %s: %s", g.Tier, which)
	case g.Tier > c.Before.Tier:
		text = fmt.Sprintf("raise from %s to %s: %s", c.Before.Tier, g.Tier, which)
	case g.Tier < c.Before.Tier:
		text = fmt.Sprintf("lower from %s to %s: %s", c.Before.Tier, g.Tier, which)
	default:
		text = "update the name or host settings: " + which
	}
	return text + ", named " + printable.Quote(printable.Cut(g.Name, 48))
}

// Roster is the groups by folder.
type Roster map[string]group.Group

// After returns the groups as they stand once changes are made.
func After(current []group.Group, changes []Change) Roster {
	roster := Roster{}
	for _, g := range current {
		roster[g.Folder] = g
	}
	for _, folder := range Removals(changes) {
		delete(roster, folder)
	}
	for _, change := range changes {
		roster[change.Group.Folder] = change.Group
	}
	return roster
}

// Removals returns each folder that changes displace, once. They go before any
// group is added, since two groups may have swapped their chats.
func Removals(changes []Change) (folders []string) {
	for _, change := range changes {
		for _, other := range change.Displaced {
			folders = append(folders, other.Folder)
		}
	}
	slices.Sort(folders)
	return slices.Compact(folders)
}

// Holds reports whether t's folder is registered to t's chat.
func (r Roster) Holds(t *Task) bool {
	g, registered := r[t.Folder]
	return registered && g.JID == t.JID
}

// AuthorTier is how far t's text is trusted. The row's own claim can only lower
// the tier that the owner gave its group. Nobody is asked about a task that is
// not active, and a trusted agent may have planted it for main to resume, so
// such a task never counts as main's own.
func (r Roster) AuthorTier(t *Task) group.Tier {
	tier := min(t.AuthorTier, r[t.Folder].Tier)
	if !t.NeedsYes() {
		return min(tier, group.Trusted)
	}
	return tier
}

// NeedsYes reports whether the task would run.
func (t *Task) NeedsYes() bool { return t.Status == task.Active }

// NewChats returns those of wanted that are not among current as they are.
func NewChats(current, wanted []group.Chat) []group.Chat {
	known := map[group.Chat]bool{}
	for _, chat := range current {
		known[chat] = true
	}
	return slices.DeleteFunc(slices.Clone(wanted), func(chat group.Chat) bool { return known[chat] })
}
