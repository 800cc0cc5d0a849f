package scenario_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/testbed"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// sizes returns every path in the data directory, with its size if it is a file.
func (r *rig) sizes() map[string]int64 {
	r.t.Helper()
	sizes := map[string]int64{}
	expect.OK(r.t, filepath.Walk(r.DataDir, func(path string, info fs.FileInfo, err error) error {
		sizes[path] = 0
		if err == nil && !info.IsDir() {
			sizes[path] = info.Size()
		}
		return err
	}))
	return sizes
}

func (r *rig) moveAway(name string) error {
	return os.Rename(r.data(name), filepath.Join(r.Root, filepath.Base(name)+".moved"))
}

func TestALostStoreIsNotMadeAnew(t *testing.T) {
	t.Parallel()
	const database, journal = "authority/state.db", "tessie-authority"
	emptied := func(name string) func(*rig) error {
		return func(r *rig) error {
			expect.OK(r.t, r.moveAway(name))
			return os.Mkdir(r.data(name), 0o700)
		}
	}
	for name, lose := range map[string]func(*rig) error{
		"database_cut":      func(r *rig) error { return os.Truncate(r.data(database), 0) },
		"database_deleted":  func(r *rig) error { return os.Remove(r.data(database)) },
		"authority_moved":   func(r *rig) error { return r.moveAway("authority") },
		"authority_emptied": emptied("authority"),
		"journal_moved":     func(r *rig) error { return r.moveAway(journal) },
		"journal_emptied":   emptied(journal),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			service, id := r.start(), ipc.NewID()
			expect.OK(t, r.control(id, "unlock"))
			left := r.leaveFiles()
			service.Kill()
			expect.OK(t, lose(r))
			r.expectEveryCommandRefused()

			r.Run("init", "--accept-loss")
			r.InstallPolicy(testbed.Policy)
			r.Serve()
			expect.Equal(t, r.isPaused(), true)
			if !strings.HasPrefix(name, "journal") {
				r.expectNextChatInheritsNothing(left)
				r.Run("group", "remove", family)
				r.AddGroup(family, "trusted")
			}
			r.Run("resume")
			_ = r.control(id, "unlock") // a receipt if the journal survived, and otherwise uncertain
			expect.Equal(t, r.sim.Posts(), 1)
			expect.OK(t, r.control(ipc.NewID(), "lock"))
		})
	}
}

// expectEveryCommandRefused checks that each says how to recover, and changes nothing.
func (r *rig) expectEveryCommandRefused() {
	r.t.Helper()
	policy := filepath.Join(r.Root, "policy.json")
	expect.OK(r.t, os.WriteFile(policy, []byte(testbed.Policy), 0o600))
	before := r.sizes()
	for _, line := range []string{
		"init", "serve", "resume", "status", "doctor", "group add next --jid next@chat.test --tier main", "journal list",
		"policy install " + policy, "exec " + family + " -- true",
	} {
		command := r.Start(r.Command("authority", strings.Fields(line)...))
		if r.awaitExit(command) == 0 {
			r.t.Fatalf("authority %s succeeded: %s", line, command.Output())
		}
		expect.Says(r.t, command.Output(), "restore it from a backup", "init --accept-loss")
	}
	for _, line := range []string{"log", "log verify", "policy check", "harness list"} {
		r.Try(strings.Fields(line)...) // these may not need the lost store
	}
	expect.Equal(r.t, r.sizes(), before)
}

func TestALossCannotBeAcceptedUnderARunningService(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	service := r.start()
	expect.OK(t, r.moveAway("tessie-authority"))
	r.expectRefused(r.control(ipc.NewID(), "unlock"), refusal.Storage)
	expect.Says(t, r.Try("init", "--accept-loss").Stderr, "stop the authority")
	service.Kill()
	r.expectEveryCommandRefused()
}

func TestADeletedJournalFileAllowsNoSecondPost(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	service, id := r.start(), ipc.NewID()
	expect.OK(t, r.control(id, "unlock"))
	expect.OK(t, os.Remove(expect.Must(filepath.Glob(r.data("tessie-authority", "command-*.json")))[0]))
	r.expectRefused(r.control(id, "unlock"), refusal.Uncertain)
	service.Kill()
	r.Serve()
	r.expectRefused(r.control(id, "unlock"), refusal.Uncertain)
	expect.Equal(t, r.sim.Posts(), 1)
	expect.Says(t, r.Run("journal", "list"), "unlock", "unreadable")
}

func TestAnUnfinishedAcceptanceOfALossLetsNothingStart(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	expect.Equal(t, r.start().Stop(), 0)
	expect.OK(t, r.moveAway("tessie-authority"))
	// With the lock taken, the command ends after it has made the store and before it has paused.
	store, err := heldfs.Open(r.data("authority"))
	expect.OK(t, err)
	defer store.Close()
	lock, err := store.Lock("lock")
	expect.OK(t, err)
	expect.Says(t, r.Try("init", "--accept-loss").Stderr, "another authority is using")
	expect.OK(t, lock.Close())

	for _, name := range []string{"serve", "init", "resume"} {
		command := r.Start(r.Command("authority", name))
		expect.Equal(t, r.awaitExit(command), 1)
		expect.Says(t, command.Output(), "init --accept-loss did not finish")
	}
	r.Run("init", "--accept-loss")
	r.Serve()
	r.expectRefused(r.echo(ipc.NewID()), refusal.Paused)
}
