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
func (h *host) sizes() map[string]int64 {
	h.t.Helper()
	sizes := map[string]int64{}
	expect.OK(h.t, filepath.Walk(h.DataDir, func(path string, info fs.FileInfo, err error) error {
		sizes[path] = 0
		if err == nil && !info.IsDir() {
			sizes[path] = info.Size()
		}
		return err
	}))
	return sizes
}

func (h *host) moveAway(name string) error {
	return os.Rename(h.data(name), filepath.Join(h.Root, filepath.Base(name)+".moved"))
}

func TestALostStoreIsNotMadeAnew(t *testing.T) {
	t.Parallel()
	const database, journal = "authority/state.db", "tessie-authority"
	emptied := func(name string) func(*host) error {
		return func(h *host) error {
			expect.OK(h.t, h.moveAway(name))
			return os.Mkdir(h.data(name), 0o700)
		}
	}
	for name, lose := range map[string]func(*host) error{
		"database_cut":      func(h *host) error { return os.Truncate(h.data(database), 0) },
		"database_deleted":  func(h *host) error { return os.Remove(h.data(database)) },
		"authority_moved":   func(h *host) error { return h.moveAway("authority") },
		"authority_emptied": emptied("authority"),
		"journal_moved":     func(h *host) error { return h.moveAway(journal) },
		"journal_emptied":   emptied(journal),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h := newHost(t)
			service, id := h.start(), ipc.NewID()
			expect.OK(t, h.control(id, "unlock"))
			left := h.leaveFiles()
			service.Kill()
			expect.OK(t, lose(h))
			h.expectEveryCommandRefused()

			h.Run("init", "--accept-loss")
			h.InstallPolicy(testbed.Policy)
			h.Serve()
			expect.Equal(t, h.isPaused(), true)
			if !strings.HasPrefix(name, "journal") {
				h.expectNextChatInheritsNothing(left)
				h.Run("group", "remove", family)
				h.AddGroup(family, "trusted")
			}
			h.Run("resume")
			_ = h.control(id, "unlock") // a receipt if the journal survived, and otherwise uncertain
			expect.Equal(t, h.sim.Posts(), 1)
			expect.OK(t, h.control(ipc.NewID(), "lock"))
		})
	}
}

// expectEveryCommandRefused checks that each says how to recover, and changes nothing.
func (h *host) expectEveryCommandRefused() {
	h.t.Helper()
	policy := filepath.Join(h.Root, "policy.json")
	expect.OK(h.t, os.WriteFile(policy, []byte(testbed.Policy), 0o600))
	before := h.sizes()
	for _, line := range []string{
		"init", "serve", "resume", "status", "doctor", "group add next --jid next@chat.test --tier main", "journal list",
		"policy install " + policy, "exec " + family + " -- true",
	} {
		command := h.Start(h.Command("authority", strings.Fields(line)...))
		if h.awaitExit(command) == 0 {
			h.t.Fatalf("authority %s succeeded: %s", line, command.Output())
		}
		expect.Says(h.t, command.Output(), "restore it from a backup", "init --accept-loss")
	}
	for _, line := range []string{"log", "log verify", "policy check", "harness list"} {
		h.Try(strings.Fields(line)...) // these may not need the lost store
	}
	expect.Equal(h.t, h.sizes(), before)
}

func TestALossCannotBeAcceptedUnderARunningService(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	service := h.start()
	expect.OK(t, h.moveAway("tessie-authority"))
	h.expectRefused(h.control(ipc.NewID(), "unlock"), refusal.Storage)
	expect.Says(t, h.Try("init", "--accept-loss").Stderr, "stop the authority")
	service.Kill()
	h.expectEveryCommandRefused()
}

func TestADeletedJournalFileAllowsNoSecondPost(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	service, id := h.start(), ipc.NewID()
	expect.OK(t, h.control(id, "unlock"))
	expect.OK(t, os.Remove(glob(t, h.data("tessie-authority", "command-*.json"))[0]))
	h.expectRefused(h.control(id, "unlock"), refusal.Uncertain)
	service.Kill()
	h.Serve()
	h.expectRefused(h.control(id, "unlock"), refusal.Uncertain)
	expect.Equal(t, h.sim.Posts(), 1)
	expect.Says(t, h.Run("journal", "list"), "unlock", "unreadable")
}

func TestAnUnfinishedAcceptanceOfALossLetsNothingStart(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	expect.Equal(t, h.start().Stop(), 0)
	expect.OK(t, h.moveAway("tessie-authority"))
	// With the lock taken, the command ends after it has made the store and before it has paused.
	store, err := heldfs.Open(h.data("authority"))
	expect.OK(t, err)
	defer store.Close()
	lock, err := store.Lock("lock")
	expect.OK(t, err)
	expect.Says(t, h.Try("init", "--accept-loss").Stderr, "another authority is using")
	expect.OK(t, lock.Close())

	for _, name := range []string{"serve", "init", "resume"} {
		command := h.Start(h.Command("authority", name))
		expect.Equal(t, h.awaitExit(command), 1)
		expect.Says(t, command.Output(), "init --accept-loss did not finish")
	}
	h.Run("init", "--accept-loss")
	h.Serve()
	h.expectRefused(h.echo(ipc.NewID()), refusal.Paused)
}
