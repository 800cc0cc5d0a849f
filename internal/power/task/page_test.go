package task

import (
	"fmt"
	"strings"
	"testing"

	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/dev/coretest"
	"github.com/host-authority/host-authority/internal/dev/expect"
)

func TestPagesHoldWholeGroupsAndEachTaskOnce(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	coretest.AddGroup(t, r.core, "Hall", group.Trusted)
	for i, folder := range []string{"main", "family", "Hall", "family", "garden", "family"} {
		expect.Must(r.Add(folder, daily(fmt.Sprint("t", i))))
	}
	for size, want := range map[int]string{0: "t1 t3 t5 t4 t2 t0", 2: "t1 t3 t5|t4 t2|t0", 4: "t1 t3 t5 t4|t2 t0"} {
		var pages []string
		for from, more := "", true; more; more = from != "" {
			tasks, next, err := r.Page(from, size)
			expect.OK(r.t, err)
			var ids []string
			for _, task := range tasks {
				ids = append(ids, task.ID)
			}
			pages, from = append(pages, strings.Join(ids, " ")), next
		}
		expect.Equal(t, strings.Join(pages, "|"), want, fmt.Sprint("the pages of ", size))
	}
}
