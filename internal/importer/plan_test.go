package importer_test

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/importer"
)

func drawGroups(t *rapid.T) (groups []group.Group) {
	folders := rapid.SliceOfDistinct(rapid.SampledFrom([]string{"a", "A", "b", "c", "d"}), strings.ToLower).Draw(t, "folders")
	jids := rapid.Permutation([]string{"1", "2", "3", "4"}).Draw(t, "jids")
	for i, folder := range folders {
		groups = append(groups, group.Group{
			Folder: folder, JID: jids[i], Tier: group.Tier(rapid.IntRange(0, 2).Draw(t, "tier")), Name: rapid.SampledFrom([]string{"x", "y"}).Draw(t, "name"),
		})
	}
	return groups
}

func TestWithoutAYesNothingIsGainedOrLost(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		current := drawGroups(t)
		after := importer.After(current, slices.DeleteFunc(importer.Changes(current, drawGroups(t)), importer.Change.NeedsYes))
		for _, before := range current {
			if g := after[before.Folder]; g.JID != before.JID || g.Tier > before.Tier {
				t.Fatalf("%v became %v", before, g)
			}
			delete(after, before.Folder)
		}
		for _, g := range after {
			if g.Tier != group.Untrusted || slices.ContainsFunc(current, func(before group.Group) bool { return before.JID == g.JID }) {
				t.Fatalf("%v was added", g)
			}
		}
	})
}

func TestASecondImportChangesNothing(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		current, wanted := drawGroups(t), drawGroups(t)
		after := importer.After(current, importer.Changes(current, wanted))
		if again := importer.Changes(slices.Collect(maps.Values(after)), wanted); len(again) > 0 {
			t.Fatalf("still to do: %v", again)
		}
	})
}
