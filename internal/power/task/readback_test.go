package task

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/host-authority/host-authority/internal/agent/taskproof"
	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/dev/coretest"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/wire/ipc"
)

var (
	anyFolder = rapid.SampledFrom([]string{"main", "family", "garden", "open"})
	anyID     = rapid.SampledFrom([]string{"a", "b", "c", `"\`, "cadence::é"})
	anyZone   = rapid.SampledFrom([]string{"", "", "", "local", "Asia/Kolkata", "Nowhere"})
	anyTime   = rapid.StringMatching(`(0000|1999|2031|9998)-(01|02|12)-(01|29|31)([T ](9|00|23):59(:07([.,]\d{1,12})?)?(Z|[+-](00|23|24):30)?)?`)
	anyValue  = map[string]*rapid.Generator[string]{
		"cron":     rapid.StringMatching(`@daily|(\*/7 )?(5|\*) (\*|2-4) (\*|L|30) (\*|feb) (\?|5L|1#5)`),
		"interval": rapid.StringMatching(`[ +]?[0-9]{1,17}(\.5|ms)?|90000`),
		"once":     anyTime,
	}
)

func drawSchedule(t *rapid.T) (kind, value, zone string) {
	kind = rapid.SampledFrom([]string{"cron", "interval", "once"}).Draw(t, "type")
	return kind, anyValue[kind].Draw(t, "value"), anyZone.Draw(t, "zone")
}

func TestTheReaderAcceptsWhateverIsPublished(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.sql("PRAGMA synchronous = OFF")
	expect.Property(t, func(t *rapid.T) {
		for _, left := range expect.Must(r.List("")) {
			expect.OK(r.t, r.Remove(left.ID))
		}
		for range 5 {
			r.changeSomething(t)
			r.checkViews(t)
		}
	})
}

func (r *rig) changeSomething(t *rapid.T) {
	kind, value, zone := drawSchedule(t)
	folder := anyFolder.Draw(t, "folder")
	op := scheduling(anyID.Draw(t, "id"), kind, value, zone)
	op.Prompt, op.Script = new(rapid.String().Draw(t, "prompt")), new(rapid.String().Draw(t, "script"))
	switch step := rapid.SampledFrom([]string{"schedule", "schedule", "schedule", "import", "import", "import", "update", "pause", "resume", "cancel", "dispatch", "zone", "tier", "chat"}).Draw(t, "step"); step {
	case "import":
		row := foreign(fmt.Sprint("imported", r.ids.Add(1)), kind, value, zone,
			rapid.SampledFrom([]Status{Active, Paused, Completed, Cancelled}).Draw(t, "status"),
			rapid.OneOf(rapid.Just(""), rapid.Just("2001-01-01T00:00:00+05:30"), anyTime).Draw(t, "next run"))
		row.Folder, row.Prompt = folder, *op.Prompt
		// A held row is kept as it is, and may make the reader hold, as the contract wants.
		if expect.Must(r.Import([]Foreign{row}, ImportOptions{DryRun: true}))[0].Held == nil {
			expect.Must(r.Import([]Foreign{row}, ImportOptions{}))
		}
	case "dispatch":
		runner := r.connect(MaxRunning)
		_, _, err := runner.takeDue(t.Context())
		expect.OK(r.t, err)
		runner.Close()
	case "zone":
		expect.Must(r.SetZone(rapid.SampledFrom([]string{"Pacific/Kiritimati", "America/Denver"}).Draw(t, "owner's zone")))
	case "tier":
		r.setTier(folder, group.Tier(rapid.IntRange(0, int(group.Main)).Draw(t, "tier")))
	case "chat":
		chat := group.Chat{JID: coretest.JID(folder + zone), Name: *op.Prompt, LastActivity: anyTime.Draw(t, "activity")}
		if chat.Check() == nil {
			expect.OK(r.t, r.core.Groups.ReportChats([]group.Chat{chat}, true))
		}
	default:
		op.Verb = Verb(step)
		r.try(folder, op)
	}
}

// checkViews compares what the reader makes of each file with the database.
func (r *rig) checkViews(t *rapid.T) {
	stored := expect.Must(r.List(""))
	for _, g := range r.core.Groups.All() {
		if g.Tier == group.Untrusted {
			if expect.Exists(r.path(g.Folder, ipc.TaskSnapshot)) || expect.Exists(r.path(g.Folder, ipc.GroupSnapshot)) {
				t.Fatalf("untrusted %s has a snapshot", g.Folder)
			}
			continue
		}
		parsed, err := taskproof.Parse([]byte(expect.ReadFile(r.t, r.path(g.Folder, ipc.TaskSnapshot))))
		if err != nil {
			t.Fatal(err)
		}
		var got, want []string
		for _, row := range parsed.Tasks {
			got = append(got, strings.Join([]string{row.ID, row.Folder, row.Prompt, row.Script, row.ScheduleType, row.ScheduleValue, row.Timezone, row.ContextMode, row.Status, row.NextRun}, "|"))
		}
		for _, task := range stored {
			if g.Tier == group.Main || task.Group.ID == g.ID {
				want = append(want, strings.Join([]string{task.ID, task.Group.Folder, task.Prompt, task.Script, task.Type, task.Value, task.Zone, task.Context, string(task.Status), task.NextRun}, "|"))
			}
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Fatalf("%s: %s", g.Folder, diff)
		}
		groups, err := taskproof.ParseGroups([]byte(expect.ReadFile(r.t, r.path(g.Folder, ipc.GroupSnapshot))))
		if err != nil || slices.ContainsFunc(groups, func(g taskproof.Group) bool { return g.Registered }) != (g.Tier == group.Main) {
			t.Fatalf("%s sees the groups %v: %v", g.Folder, groups, err)
		}
	}
}

func TestTheGroupSnapshotStaysWithinWhatAReaderTakes(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	chats := make([]group.Chat, 3000)
	for i := range chats {
		// Each of these bytes takes six in JSON.
		chats[i] = group.Chat{JID: fmt.Sprint(i), Name: strings.Repeat("\x01", 1024), LastActivity: time.Unix(int64(i), 0).UTC().Format(time.RFC3339)}
	}
	expect.OK(r.t, r.core.Groups.ReportChats(chats, true))
	file := expect.ReadFile(r.t, r.path("main", ipc.GroupSnapshot))
	expect.Equal(t, len(file) <= 16<<20, true, "whether it fits")
	expect.Equal(t, strings.Contains(file, `"folder":"open"`) && strings.Contains(file, `"jid":"2999"`), true, "whether it has the groups and the latest chat")
}
