package importer

import (
	"fmt"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/host-authority/host-authority/internal/base/printable"
	"github.com/host-authority/host-authority/internal/core/group"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

// change brings one of the database's groups over.
type change struct {
	group     *pb.Group
	before    *pb.Group   // the registration of the same folder and chat, or nil
	displaced []*pb.Group // the registrations that end, because they hold only its folder or only its chat
}

// changesFor returns what would give each of wanted its place among the current
// groups. A group that the database lacks is left as it is.
func changesFor(current, wanted []*pb.Group) (changes []change) {
	byFolder, byJID := map[string]*pb.Group{}, map[string]*pb.Group{}
	for _, g := range current {
		byFolder[strings.ToLower(g.Folder)], byJID[g.Jid] = g, g
	}
	for _, g := range wanted {
		c := change{group: g}
		sameFolder, sameChat := byFolder[strings.ToLower(g.Folder)], byJID[g.Jid]
		if sameChat.GetFolder() == g.Folder {
			c.before = sameChat
			g.AddedAt = sameChat.AddedAt // the one field that the database does not supply
		} else if sameChat != nil {
			c.displaced = append(c.displaced, sameChat)
		}
		if sameFolder != nil && sameFolder != sameChat {
			c.displaced = append(c.displaced, sameFolder)
		}
		if !proto.Equal(c.before, g) {
			changes = append(changes, c)
		}
	}
	return changes
}

// groupsAfter returns the groups by folder, as they stand once changes are made.
func groupsAfter(current []*pb.Group, changes []change) map[string]*pb.Group {
	groups := map[string]*pb.Group{}
	for _, g := range current {
		groups[g.Folder] = g
	}
	for _, c := range changes {
		for _, other := range c.displaced {
			if groups[other.Folder] == other { // an earlier change may have taken its folder
				delete(groups, other.Folder)
			}
		}
		groups[c.group.Folder] = c.group
	}
	return groups
}

// tierOf puts the names of tiers in order. What names no tier counts as untrusted.
func tierOf(name string) group.Tier {
	tier, _ := group.ParseTier(name)
	return tier
}

// needsYes reports whether the change gives trust, or binds a folder or a chat anew.
func (c change) needsYes() bool {
	return tierOf(c.group.Tier) > tierOf(c.before.GetTier()) || len(c.displaced) > 0
}

// String is the change in one line. The name comes last, quoted and short,
// so that it can neither pass for the rest nor push it off the screen.
func (c change) String() string {
	g := c.group
	which := fmt.Sprintf("%s (chat %s)", g.Folder, printable.Quote(g.Jid))
	text := "update the name or host settings: " + which
	switch {
	case len(c.displaced) > 0:
		var ended []string
		for _, other := range c.displaced {
			ended = append(ended, fmt.Sprintf("%s (chat %s, %s)", other.Folder, printable.Quote(other.Jid), other.Tier))
		}
		text = fmt.Sprintf("rebind as %s: %s, which removes the rules, tasks and files of %s",
			g.Tier, which, strings.Join(ended, " and "))
	case c.before == nil:
		text = fmt.Sprintf("add as %s: %s", g.Tier, which)
	case c.needsYes():
		text = fmt.Sprintf("raise from %s to %s: %s", c.before.Tier, g.Tier, which)
	case g.Tier != c.before.Tier:
		text = fmt.Sprintf("lower from %s to %s: %s", c.before.Tier, g.Tier, which)
	}
	return text + ", named " + printable.Quote(printable.Cut(g.Name, 48))
}
