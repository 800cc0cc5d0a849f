package agent

import (
	"slices"
	"testing"

	"github.com/host-authority/host-authority/internal/agent/taskproof"
)

func TestOnlyTheNextPageComesFromTheSameReading(t *testing.T) {
	var listing taskListing
	stored := 250
	find := func(taskQuery) ([]taskproof.Task, error) {
		stored++
		return make([]taskproof.Task, stored), nil
	}
	var totals []int
	for _, query := range []taskQuery{
		{}, {Offset: 100}, {Offset: 200}, // one listing
		{Offset: 200}, {}, {}, {Offset: 100, Group: "other"},
	} {
		page, err := listing.page(query, find)
		if err != nil {
			t.Fatal(err)
		}
		totals = append(totals, page.Total)
	}
	if want := []int{251, 251, 251, 252, 253, 254, 255}; !slices.Equal(totals, want) {
		t.Errorf("the totals are %v, not %v", totals, want)
	}
}
