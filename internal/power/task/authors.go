package task

import (
	"fmt"
	"slices"
	"strings"

	"github.com/host-authority/host-authority/internal/core/group"
)

// signature names one registration, which a folder alone does not.
func signature(g *group.Group) string { return fmt.Sprintf("%s#%d", g.Folder, g.ID) }

func (t *Task) writtenBy(author *group.Group) {
	t.AuthorTier = min(t.AuthorTier, author.Tier)
	if signed := signature(author); !slices.Contains(t.authors, signed) {
		t.authors = append(t.authors, signed)
	}
}

// discountAuthors lowers the task's tier if the owner now trusts one of its
// authors less than when it wrote. One that was removed is not trusted at all.
func (s *Scheduler) discountAuthors(t *Task) {
	for _, signed := range t.authors {
		folder, _, _ := strings.Cut(signed, "#")
		tier := group.Untrusted
		if author := s.core.Groups.ByFolder(folder); author != nil && signature(author) == signed {
			tier = author.Tier
		}
		t.AuthorTier = min(t.AuthorTier, tier)
	}
}
