package task

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/dev/coretest"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/power/task/snapshot"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

func TestTheTaskSnapshotHasExactlyTheseFields(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		const head = `{"schema_version":3,"group_folder":"family","generated_at":"2000-01-01T00:00:00.000Z",` +
			`"capabilities":{"floating_once":true,"floating_cron":true},"tasks":[`
		expect.Equal(t, expect.ReadFile(r.t, r.path("family", ipc.TaskSnapshot)), head+"]}\n", "an empty snapshot")
		full := scheduling("b", "once", "2030-06-01T15:30:00", "local")
		full.Prompt, full.Script, full.Context = new("Zoë\n\"<\x00>"), new("true"), GroupContext
		r.do("family", daily("a"))
		r.do("family", full)
		want := head + `
{"schema_version":3,"id":"a","groupFolder":"family","prompt":"do a","script":null,"schedule_type":"cron","schedule_value":"0 9 * * *","schedule_timezone":null,"context_mode":"isolated","status":"active","next_run":"2000-01-01T09:00:00.000Z"},
{"schema_version":3,"id":"b","groupFolder":"family","prompt":"Zoë\n\"<\u0000>","script":"true","schedule_type":"once","schedule_value":"2030-06-01T15:30:00","schedule_timezone":"local","context_mode":"group","status":"active","next_run":"2030-06-01T15:30:00.000Z"}]}
`
		expect.Equal(t, expect.ReadFile(r.t, r.path("family", ipc.TaskSnapshot)), want, "the snapshot")
		r.restart()
		expect.Equal(t, expect.ReadFile(r.t, r.path("family", ipc.TaskSnapshot)), want, "the snapshot after a restart")
	})
}

func TestTheGroupSnapshotHasExactlyTheseFields(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		expect.Must(r.core.Groups.Update("garden", func(g *group.Group) {
			g.Name, g.ContainerConfig, g.RequiresTrigger = "Garden", `{"trusted": true}`, new(false)
		}))
		expect.OK(r.t, r.core.Groups.ReportChats([]group.Chat{
			{JID: coretest.JID("family"), Name: "Family", LastActivity: "1999-05-01T10:00:00+02:00"},
			{JID: "new", Name: "Book club", LastActivity: "1999-04-01T7:00:00Z"},
		}, false))
		expect.Equal(t, expect.ReadFile(r.t, r.path("main", ipc.GroupSnapshot)), `{"schema_version":1,"groups":[`+
			`{"schema_version":1,"jid":"family@chat.test","name":"Family","lastActivity":"1999-05-01T10:00:00+02:00","isRegistered":true,"folder":"family"},`+
			`{"schema_version":1,"jid":"garden@chat.test","name":"Garden","lastActivity":"2000-01-01T00:00:00.000Z","isRegistered":true,"folder":"garden","containerConfig":{"trusted":true},"requiresTrigger":false},`+
			`{"schema_version":1,"jid":"main@chat.test","name":"main","lastActivity":"2000-01-01T00:00:00.000Z","isRegistered":true,"folder":"main"},`+
			`{"schema_version":1,"jid":"open@chat.test","name":"open","lastActivity":"2000-01-01T00:00:00.000Z","isRegistered":true,"folder":"open"},`+
			`{"schema_version":1,"jid":"new","name":"Book club","lastActivity":"1999-04-01T07:00:00.000Z","isRegistered":false}`+
			`],"lastSync":"2000-01-01T00:00:00.000Z"}`+"\n", "main's")
		expect.Equal(t, expect.ReadFile(r.t, r.path("family", ipc.GroupSnapshot)), `{"schema_version":1,"groups":[],"lastSync":"2000-01-01T00:00:00.000Z"}`+"\n", "a trusted group's")
	})
}

func TestVisibilityFollowsTheTier(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		for _, folder := range []string{"main", "family", "garden", "open"} {
			op := daily(folder)
			op.TargetJID = coretest.JID(folder)
			r.do("main", op)
		}
		hasNone := func(folder string) {
			t.Helper()
			expect.Equal(t, expect.Exists(r.path(folder, ipc.TaskSnapshot)) || expect.Exists(r.path(folder, ipc.GroupSnapshot)), false, "whether "+folder+" has a file")
		}
		expect.Equal(t, r.sees("main"), "family garden main open ", "main's snapshot")
		expect.Equal(t, r.sees("family"), "family ", "family's snapshot")
		hasNone("open")
		_, err := r.Snapshot("open")
		expect.Equal(t, refusal.CodeOf(err), refusal.Denied, "an untrusted group's call")
		for _, folder := range []string{"main", "family"} {
			time.Sleep(time.Second)
			contents, err := r.Snapshot(folder)
			expect.OK(r.t, err)
			expect.Equal(t, string(contents.Tasks)+string(contents.Groups), expect.ReadFile(r.t, r.path(folder, ipc.TaskSnapshot))+expect.ReadFile(r.t, r.path(folder, ipc.GroupSnapshot)), "the call's snapshot")
		}

		r.setTier("open", group.Trusted)
		expect.Equal(t, r.sees("open"), "open ", "the snapshot after a promotion")
		r.setTier("main", group.Trusted)
		expect.Equal(t, r.sees("main"), "main ", "the snapshot after a demotion")
		expect.Equal(t, strings.Contains(expect.ReadFile(r.t, r.path("main", ipc.GroupSnapshot)), "jid"), false, "the groups after it")
		r.setTier("family", group.Untrusted)
		hasNone("family")
		expect.OK(r.t, r.core.Groups.Remove("garden"))
		aside := expect.Must(os.ReadDir(r.path(group.RemovedDir, "")))[0].Name()
		hasNone(filepath.Join(group.RemovedDir, aside))
	})
}

func TestOnlyTouchedViewsAreWrittenAndAreFresh(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		written := func(folder string, op Operation) (files []string) {
			time.Sleep(time.Second)
			r.try(folder, op)
			for _, folder := range []string{"main", "family", "garden"} {
				for _, name := range []string{ipc.TaskSnapshot, ipc.GroupSnapshot} {
					if info := expect.Must(os.Stat(r.path(folder, name))); info.ModTime().Equal(time.Now()) {
						expect.Equal(t, r.snapshot(folder).GeneratedAt.Equal(time.Now()), true, "generated_at")
						files = append(files, folder+"/"+name[:7])
					}
				}
			}
			return files
		}
		for _, c := range []struct {
			folder string
			op     Operation
			want   string
		}{
			{"family", daily("a"), "main/current family/current"},
			{"main", Operation{Verb: Pause, TaskID: "a"}, "main/current family/current"},
			{"family", Operation{Verb: Pause, TaskID: "a"}, "family/current"},
			{"garden", Operation{Verb: Cancel, TaskID: "absent"}, "garden/current"},
			{"garden", scheduling("b", "cron", "never", ""), "garden/current"},
		} {
			expect.Equal(t, strings.Join(written(c.folder, c.op), " "), c.want, "the files written by "+string(c.op.Verb))
		}
	})
}

func TestSnapshotsAreReplacedWholeAndPrivate(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		owner := os.Geteuid()
		if owner == 0 {
			owner = 1000
			expect.OK(r.t, os.Chown(r.path("family", ""), owner, owner))
		}
		held := r.path("family", "held")
		expect.OK(r.t, os.Link(r.path("family", ipc.TaskSnapshot), held))
		before := expect.ReadFile(r.t, r.path("family", "held"))
		r.do("family", daily("a"))
		expect.Equal(t, expect.ReadFile(r.t, r.path("family", "held")), before, "the file that a reader holds")
		info := expect.Must(os.Lstat(r.path("family", ipc.TaskSnapshot)))
		expect.Equal(t, info.Mode(), 0o600, "the mode")
		expect.Equal(t, int(info.Sys().(*syscall.Stat_t).Uid), owner, "the owner")
	})
}

func TestASpoiltDirectoryStopsNothing(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		elsewhere := filepath.Join(filepath.Dir(r.config.DataDir), "elsewhere")
		expect.OK(r.t, os.Rename(r.path("family", ""), elsewhere))
		expect.OK(r.t, os.Symlink(elsewhere, r.path("family", "")))
		expect.OK(r.t, os.Remove(r.path("garden", ipc.TaskSnapshot)))
		expect.OK(r.t, os.Symlink(filepath.Join(elsewhere, ipc.TaskSnapshot), r.path("garden", ipc.TaskSnapshot)))
		expect.OK(r.t, os.Remove(r.path("main", ipc.TaskSnapshot)))
		expect.OK(r.t, os.MkdirAll(r.path("main", ipc.TaskSnapshot+"/nested"), 0o700))

		r.do("family", daily("a"))
		r.do("garden", daily("b"))
		expect.Equal(t, r.sees("family"), "", "what went through the links")
		expect.Equal(t, r.sees("garden")+r.sees("main"), "b a b ", "the other snapshots")

		expect.OK(r.t, os.Remove(r.path("family", "")))
		expect.OK(r.t, os.Rename(elsewhere, r.path("family", "")))
		awaitUpkeep()
		expect.Equal(t, r.sees("family"), "a ", "the mended directory")
	})
}

func TestWhileTasksAreOffTheFilesAreTheHosts(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		r.do("family", daily("a"))
		r.config.TasksEnabled = false
		for _, name := range []string{ipc.TaskSnapshot, ipc.GroupSnapshot, ".tmp-crashed"} {
			expect.OK(r.t, os.WriteFile(r.path("family", name), []byte("[]"), 0o600))
		}
		r.restart()
		r.refused("family", daily("b"), refusal.Disabled)
		_, err := r.Snapshot("family")
		expect.Equal(t, refusal.CodeOf(err), refusal.Disabled, "Snapshot")
		_, err = r.Connect(1, nil)
		expect.Equal(t, refusal.CodeOf(err), refusal.Disabled, "a runner")
		expect.OK(r.t, r.Remove("a"))
		r.setTier("family", group.Untrusted)
		expect.Equal(t, expect.ReadFile(r.t, r.path("family", ipc.TaskSnapshot))+expect.ReadFile(r.t, r.path("family", ipc.GroupSnapshot)), "[][]", "the files")

		r.config.TasksEnabled = true
		r.restart()
		expect.Equal(t, expect.Exists(r.path("family", ipc.TaskSnapshot)) || expect.Exists(r.path("family", ".tmp-crashed")), false, "whether one is left once tasks are on")
		expect.Equal(t, r.sees("main"), "", "main's snapshot")
	})
}

func TestOwnerCommandsPublishWithoutAStart(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		r.do("family", daily("a"))
		r.do("garden", daily("b"))
		r.shut()
		r.open()
		expect.OK(r.t, r.core.Groups.Remove("garden"))
		expect.Equal(t, r.sees("main"), "a ", "main's snapshot")

		r.shut()
		r.config.Zone = "EST+5"
		r.open()
		expect.Equal(t, refusal.CodeOf(r.Start(context.Background())), refusal.InvalidTimezone, "a start with a nameless zone")
	})
}

func TestAViewThatCannotBeWrittenIsWithdrawn(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		r.sql("ALTER TABLE chats RENAME TO hidden")
		expect.OK(r.t, r.core.Groups.Remove("garden"))
		expect.Equal(t, expect.Exists(r.path("main", ipc.TaskSnapshot)) || expect.Exists(r.path("main", ipc.GroupSnapshot)), false, "whether an outdated file is left")
		r.sql("ALTER TABLE hidden RENAME TO chats")
		awaitUpkeep()
		expect.Equal(t, expect.Exists(r.path("main", ipc.TaskSnapshot)) && expect.Exists(r.path("main", ipc.GroupSnapshot)), true, "whether both are back")
	})
}

func TestAQuietGroupsViewIsKeptFresh(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		time.Sleep(snapshot.MaxAge - 2*upkeepInterval)
		awaitUpkeep()
		expect.Equal(t, time.Since(r.snapshot("family").GeneratedAt), snapshot.MaxAge-upkeepInterval, "the age before it is old")
		expect.OK(r.t, r.core.Groups.ReportChats(nil, true)) // which rewrites only main's other file
		awaitUpkeep()
		expect.Equal(t, time.Since(r.snapshot("family").GeneratedAt)+time.Since(r.snapshot("main").GeneratedAt), 0, "the ages after")
	})
}

func TestARemovalWithdrawsSnapshotsEvenWhileTasksAreOff(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		r.config.TasksEnabled = false
		r.restart()
		expect.Equal(t, expect.Exists(r.path("garden", ipc.TaskSnapshot)), true, "whether it has one before")
		expect.OK(r.t, r.core.Groups.Remove("garden"))
		expect.Equal(t, len(expect.Must(filepath.Glob(r.path(group.RemovedDir, "*/*.json")))), 0, "the files left")
	})
}
