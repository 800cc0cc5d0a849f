package task

import (
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/power/task/snapshot"
	"github.com/host-authority/host-authority/internal/wire/ipc"
)

// One batch may schedule, edit, cancel and schedule again the same id.
func TestEditedViewsEqualViewsReadAfresh(t *testing.T) {
	r, random := newRig(t), rand.New(rand.NewPCG(1, 2))
	groups := r.core.Groups.All()
	tasksOf := func(snapshot string) string {
		_, tasks, _ := strings.Cut(snapshot, `"tasks":`)
		return tasks
	}
	for range 60 {
		var requests []Request
		for range 1 + random.IntN(12) {
			id := "t" + strconv.Itoa(random.IntN(12))
			prompt := strings.Repeat(",\n"+`{"schema_version":3,"id":"t1","groupFolder":`, 1+random.IntN(3))
			ops := []Operation{
				daily(id), daily(id), {Verb: Update, TaskID: id, Prompt: &prompt},
				{Verb: Pause, TaskID: id}, {Verb: Resume, TaskID: id}, {Verb: Cancel, TaskID: id},
			}
			requests = append(requests, r.request(groups[random.IntN(len(groups))].Folder, ops[random.IntN(len(ops))]))
		}
		expect.Must(r.Change(requests...))

		published, afresh := expect.ReadFile(r.t, r.path("main", ipc.TaskSnapshot)), snapshot.NewWriter(r.core)
		expect.Equal(t, tasksOf(published), tasksOf(string(expect.Must(afresh.Refresh(r.core.Groups.ByFolder("main"))).Tasks)))
		usage, _, err := r.snapshots.Usage()
		wanted, _, wantedErr := afresh.Usage()
		expect.OK(t, err, wantedErr)
		expect.Equal(t, usage, wanted)
	}
	if r.sees("main") == "" {
		t.Error("no task is left, so nothing was compared")
	}
}
