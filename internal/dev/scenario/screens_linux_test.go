package scenario_test

import (
	"strings"
	"testing"

	"github.com/host-authority/host-authority/internal/dev/expect"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

func TestRoutineRecordsStayOutOfTheDefaultLog(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.start()
	r.Run("mounts", family) // which refreshes the snapshots too
	counts := func(args ...string) [2]int {
		log := strings.ReplaceAll(r.Run(append([]string{"log"}, args...)...), `"`, " ")
		return [2]int{strings.Count(log, " plan "), strings.Count(log, " snapshot ")}
	}
	expect.Equal(t, counts(), [2]int{0, 0})
	expect.Equal(t, counts("--all"), [2]int{1, 1})
	expect.Equal(t, counts("--json"), [2]int{1, 1})
	expect.Equal(t, counts("--kind", "mount"), [2]int{1, 0})

	_, err := r.Agent.Snapshot(t.Context(), &pb.SnapshotRequest{Group: "nobody"})
	expect.Says(t, err.Error(), "group")
	expect.Equal(t, counts(), [2]int{0, 1})
}

func TestAnEmptyTableSaysWhatToDoNext(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.Serve()
	for list, next := range map[string]string{
		"group": "authority group add", "rules": "authority rules add", "tasks": "authority tasks add",
		"secret": "authority secret set", "notices": "authority telegram pair",
		"journal": "authority log", "approvals": "authority approvals",
	} {
		expect.Says(t, r.Run(list, "list"), next)
		expect.Equal(t, r.Run(list, "list", "--json"), "[]\n")
	}
}
