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
	"github.com/host-authority/host-authority/internal/power/task/snapshot"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

func TestTheTaskSnapshotHasExactlyTheseFields(t *testing.T) {
	onFakeClock(t, func(t *testing.T, f *fixture) {
		const head = `{"schema_version":3,"group_folder":"family","generated_at":"2000-01-01T00:00:00.000Z",` +
			`"capabilities":{"floating_once":true,"floating_cron":true},"tasks":[`
		equal(t, "an empty snapshot", f.file("family", ipc.TaskSnapshot), head+"]}\n")
		full := scheduling("b", "once", "2030-06-01T15:30:00", "local")
		full.Prompt, full.Script, full.Context = new("Zoë\n\"<\x00>"), new("true"), GroupContext
		f.do("family", daily("a"))
		f.do("family", full)
		want := head + `
{"schema_version":3,"id":"a","groupFolder":"family","prompt":"do a","script":null,"schedule_type":"cron","schedule_value":"0 9 * * *","schedule_timezone":null,"context_mode":"isolated","status":"active","next_run":"2000-01-01T09:00:00.000Z"},
{"schema_version":3,"id":"b","groupFolder":"family","prompt":"Zoë\n\"<\u0000>","script":"true","schedule_type":"once","schedule_value":"2030-06-01T15:30:00","schedule_timezone":"local","context_mode":"group","status":"active","next_run":"2030-06-01T15:30:00.000Z"}]}
`
		equal(t, "the snapshot", f.file("family", ipc.TaskSnapshot), want)
		f.restart()
		equal(t, "the snapshot after a restart", f.file("family", ipc.TaskSnapshot), want)
	})
}

func TestTheGroupSnapshotHasExactlyTheseFields(t *testing.T) {
	onFakeClock(t, func(t *testing.T, f *fixture) {
		must(f.core.Groups.Update("garden", func(g *group.Group) {
			g.Name, g.ContainerConfig, g.RequiresTrigger = "Garden", `{"trusted": true}`, new(false)
		}))
		f.ok(f.core.Groups.ReportChats([]group.Chat{
			{JID: coretest.JID("family"), Name: "Family", LastActivity: "1999-05-01T10:00:00+02:00"},
			{JID: "new", Name: "Book club", LastActivity: "1999-04-01T7:00:00Z"},
		}, false))
		equal(t, "main's", f.file("main", ipc.GroupSnapshot), `{"schema_version":1,"groups":[`+
			`{"schema_version":1,"jid":"family@chat.test","name":"Family","lastActivity":"1999-05-01T10:00:00+02:00","isRegistered":true,"folder":"family"},`+
			`{"schema_version":1,"jid":"garden@chat.test","name":"Garden","lastActivity":"2000-01-01T00:00:00.000Z","isRegistered":true,"folder":"garden","containerConfig":{"trusted":true},"requiresTrigger":false},`+
			`{"schema_version":1,"jid":"main@chat.test","name":"main","lastActivity":"2000-01-01T00:00:00.000Z","isRegistered":true,"folder":"main"},`+
			`{"schema_version":1,"jid":"open@chat.test","name":"open","lastActivity":"2000-01-01T00:00:00.000Z","isRegistered":true,"folder":"open"},`+
			`{"schema_version":1,"jid":"new","name":"Book club","lastActivity":"1999-04-01T07:00:00.000Z","isRegistered":false}`+
			`],"lastSync":"2000-01-01T00:00:00.000Z"}`+"\n")
		equal(t, "a trusted group's", f.file("family", ipc.GroupSnapshot), `{"schema_version":1,"groups":[],"lastSync":"2000-01-01T00:00:00.000Z"}`+"\n")
	})
}

func TestVisibilityFollowsTheTier(t *testing.T) {
	onFakeClock(t, func(t *testing.T, f *fixture) {
		for _, folder := range []string{"main", "family", "garden", "open"} {
			op := daily(folder)
			op.TargetJID = coretest.JID(folder)
			f.do("main", op)
		}
		hasNone := func(folder string) {
			t.Helper()
			equal(t, "whether "+folder+" has a file", f.exists(folder, ipc.TaskSnapshot) || f.exists(folder, ipc.GroupSnapshot), false)
		}
		equal(t, "main's snapshot", f.sees("main"), "family garden main open ")
		equal(t, "family's snapshot", f.sees("family"), "family ")
		hasNone("open")
		_, err := f.Snapshot("open")
		equal(t, "an untrusted group's call", refusal.CodeOf(err), refusal.Denied)
		for _, folder := range []string{"main", "family"} {
			time.Sleep(time.Second)
			contents, err := f.Snapshot(folder)
			f.ok(err)
			equal(t, "the call's snapshot", string(contents.Tasks)+string(contents.Groups), f.file(folder, ipc.TaskSnapshot)+f.file(folder, ipc.GroupSnapshot))
		}

		f.setTier("open", group.Trusted)
		equal(t, "the snapshot after a promotion", f.sees("open"), "open ")
		f.setTier("main", group.Trusted)
		equal(t, "the snapshot after a demotion", f.sees("main"), "main ")
		equal(t, "the groups after it", strings.Contains(f.file("main", ipc.GroupSnapshot), "jid"), false)
		f.setTier("family", group.Untrusted)
		hasNone("family")
		f.ok(f.core.Groups.Remove("garden"))
		aside := must(os.ReadDir(f.path(group.RemovedDir, "")))[0].Name()
		hasNone(filepath.Join(group.RemovedDir, aside))
	})
}

func TestOnlyTouchedViewsAreWrittenAndAreFresh(t *testing.T) {
	onFakeClock(t, func(t *testing.T, f *fixture) {
		written := func(folder string, op Operation) (files []string) {
			time.Sleep(time.Second)
			f.try(folder, op)
			for _, folder := range []string{"main", "family", "garden"} {
				for _, name := range []string{ipc.TaskSnapshot, ipc.GroupSnapshot} {
					if info := must(os.Stat(f.path(folder, name))); info.ModTime().Equal(time.Now()) {
						equal(t, "generated_at", f.snapshot(folder).GeneratedAt.Equal(time.Now()), true)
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
			equal(t, "the files written by "+string(c.op.Verb), strings.Join(written(c.folder, c.op), " "), c.want)
		}
	})
}

func TestSnapshotsAreReplacedWholeAndPrivate(t *testing.T) {
	onFakeClock(t, func(t *testing.T, f *fixture) {
		owner := os.Geteuid()
		if owner == 0 {
			owner = 1000
			f.ok(os.Chown(f.path("family", ""), owner, owner))
		}
		held := f.path("family", "held")
		f.ok(os.Link(f.path("family", ipc.TaskSnapshot), held))
		before := f.file("family", "held")
		f.do("family", daily("a"))
		equal(t, "the file that a reader holds", f.file("family", "held"), before)
		info := must(os.Lstat(f.path("family", ipc.TaskSnapshot)))
		equal(t, "the mode", info.Mode(), 0o600)
		equal(t, "the owner", int(info.Sys().(*syscall.Stat_t).Uid), owner)
	})
}

func TestASpoiltDirectoryStopsNothing(t *testing.T) {
	onFakeClock(t, func(t *testing.T, f *fixture) {
		elsewhere := filepath.Join(filepath.Dir(f.config.DataDir), "elsewhere")
		f.ok(os.Rename(f.path("family", ""), elsewhere))
		f.ok(os.Symlink(elsewhere, f.path("family", "")))
		f.ok(os.Remove(f.path("garden", ipc.TaskSnapshot)))
		f.ok(os.Symlink(filepath.Join(elsewhere, ipc.TaskSnapshot), f.path("garden", ipc.TaskSnapshot)))
		f.ok(os.Remove(f.path("main", ipc.TaskSnapshot)))
		f.ok(os.MkdirAll(f.path("main", ipc.TaskSnapshot+"/nested"), 0o700))

		f.do("family", daily("a"))
		f.do("garden", daily("b"))
		equal(t, "what went through the links", f.sees("family"), "")
		equal(t, "the other snapshots", f.sees("garden")+f.sees("main"), "b a b ")

		f.ok(os.Remove(f.path("family", "")))
		f.ok(os.Rename(elsewhere, f.path("family", "")))
		awaitUpkeep()
		equal(t, "the mended directory", f.sees("family"), "a ")
	})
}

func TestWhileTasksAreOffTheFilesAreTheHosts(t *testing.T) {
	onFakeClock(t, func(t *testing.T, f *fixture) {
		f.do("family", daily("a"))
		f.config.TasksEnabled = false
		for _, name := range []string{ipc.TaskSnapshot, ipc.GroupSnapshot, ".tmp-crashed"} {
			f.ok(os.WriteFile(f.path("family", name), []byte("[]"), 0o600))
		}
		f.restart()
		f.refused("family", daily("b"), refusal.Disabled)
		_, err := f.Snapshot("family")
		equal(t, "Snapshot", refusal.CodeOf(err), refusal.Disabled)
		_, err = f.Connect(1, nil)
		equal(t, "a runner", refusal.CodeOf(err), refusal.Disabled)
		f.ok(f.Remove("a"))
		f.setTier("family", group.Untrusted)
		equal(t, "the files", f.file("family", ipc.TaskSnapshot)+f.file("family", ipc.GroupSnapshot), "[][]")

		f.config.TasksEnabled = true
		f.restart()
		equal(t, "whether one is left once tasks are on", f.exists("family", ipc.TaskSnapshot) || f.exists("family", ".tmp-crashed"), false)
		equal(t, "main's snapshot", f.sees("main"), "")
	})
}

func TestOwnerCommandsPublishWithoutAStart(t *testing.T) {
	onFakeClock(t, func(t *testing.T, f *fixture) {
		f.do("family", daily("a"))
		f.do("garden", daily("b"))
		f.shut()
		f.open()
		f.ok(f.core.Groups.Remove("garden"))
		equal(t, "main's snapshot", f.sees("main"), "a ")

		f.shut()
		f.config.Zone = "EST+5"
		f.open()
		equal(t, "a start with a nameless zone", refusal.CodeOf(f.Start(context.Background())), refusal.InvalidTimezone)
	})
}

func TestAViewThatCannotBeWrittenIsWithdrawn(t *testing.T) {
	onFakeClock(t, func(t *testing.T, f *fixture) {
		f.sql("ALTER TABLE chats RENAME TO hidden")
		f.ok(f.core.Groups.Remove("garden"))
		equal(t, "whether an outdated file is left", f.exists("main", ipc.TaskSnapshot) || f.exists("main", ipc.GroupSnapshot), false)
		f.sql("ALTER TABLE hidden RENAME TO chats")
		awaitUpkeep()
		equal(t, "whether both are back", f.exists("main", ipc.TaskSnapshot) && f.exists("main", ipc.GroupSnapshot), true)
	})
}

func TestAQuietGroupsViewIsKeptFresh(t *testing.T) {
	onFakeClock(t, func(t *testing.T, f *fixture) {
		time.Sleep(snapshot.MaxAge - 2*upkeepInterval)
		awaitUpkeep()
		equal(t, "the age before it is old", time.Since(f.snapshot("family").GeneratedAt), snapshot.MaxAge-upkeepInterval)
		f.ok(f.core.Groups.ReportChats(nil, true)) // which rewrites only main's other file
		awaitUpkeep()
		equal(t, "the ages after", time.Since(f.snapshot("family").GeneratedAt)+time.Since(f.snapshot("main").GeneratedAt), 0)
	})
}

func TestARemovalWithdrawsSnapshotsEvenWhileTasksAreOff(t *testing.T) {
	onFakeClock(t, func(t *testing.T, f *fixture) {
		f.config.TasksEnabled = false
		f.restart()
		equal(t, "whether it has one before", f.exists("garden", ipc.TaskSnapshot), true)
		f.ok(f.core.Groups.Remove("garden"))
		equal(t, "the files left", len(must(filepath.Glob(f.path(group.RemovedDir, "*/*.json")))), 0)
	})
}
