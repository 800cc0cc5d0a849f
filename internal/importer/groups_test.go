package importer_test

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/importer"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

func drawGroups(t *rapid.T) (groups []*pb.Group) {
	folders := rapid.SliceOfDistinct(rapid.SampledFrom([]string{"a", "A", "b", "c", "d"}), strings.ToLower).Draw(t, "folders")
	jids := rapid.Permutation([]string{"1", "2", "3", "4"}).Draw(t, "jids")
	for i, folder := range folders {
		groups = append(groups, &pb.Group{
			Folder: folder, Jid: jids[i], Tier: group.Tier(rapid.IntRange(0, 2).Draw(t, "tier")).String(),
			Name: rapid.SampledFrom([]string{"x", "y"}).Draw(t, "name"),
		})
	}
	return groups
}

func TestWithoutAYesNothingIsGainedOrLost(t *testing.T) {
	t.Parallel()
	expect.Property(t, func(t *rapid.T) {
		current := drawGroups(t)
		after := importer.GroupsAfter(current, slices.DeleteFunc(importer.ChangesFor(current, drawGroups(t)), importer.NeedsYes))
		for _, before := range current {
			if g := after[before.Folder]; g.GetJid() != before.Jid || importer.TierOf(g.Tier) > importer.TierOf(before.Tier) {
				t.Fatalf("%v became %v", before, g)
			}
			delete(after, before.Folder)
		}
		for _, g := range after {
			if g.Tier != "untrusted" || slices.ContainsFunc(current, func(before *pb.Group) bool { return before.Jid == g.Jid }) {
				t.Fatalf("%v was added", g)
			}
		}
	})
}

func TestASecondImportChangesNothing(t *testing.T) {
	t.Parallel()
	expect.Property(t, func(t *rapid.T) {
		current, wanted := drawGroups(t), drawGroups(t)
		after := importer.GroupsAfter(current, importer.ChangesFor(current, wanted))
		if again := importer.ChangesFor(slices.Collect(maps.Values(after)), wanted); len(again) > 0 {
			t.Fatalf("still to do: %v", again)
		}
	})
}
