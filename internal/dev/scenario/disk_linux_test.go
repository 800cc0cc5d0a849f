package scenario_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/testbed"
	"github.com/host-authority/host-authority/internal/wire/ipc"
)

// A filler uses up a disk from inside dir, and keeps it full until stop returns.
type filler func(t *testing.T, dir string) (stop func())

func takeBlocks(dir string) {
	file, err := os.OpenFile(filepath.Join(dir, "blocks"), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return
	}
	defer file.Close()
	for block := make([]byte, 4096); err == nil; {
		_, err = file.Write(block)
	}
}

func takeInodes(dir string) {
	for os.Mkdir(filepath.Join(dir, ipc.NewID()), 0o700) == nil { //nolint:revive // the condition is the work
	}
}

func fillOnce(take func(dir string)) filler {
	return func(_ *testing.T, dir string) func() {
		take(dir)
		return func() {}
	}
}

// keepFilling takes at once whatever the authority gives back.
func keepFilling(t *testing.T, dir string) (stop func()) {
	takeBlocks(dir)
	takeInodes(dir)
	done := make(chan struct{})
	var writer sync.WaitGroup
	writer.Go(func() {
		for {
			select {
			case <-done:
				return
			case <-time.After(200 * time.Microsecond):
				takeBlocks(dir)
				takeInodes(dir)
			}
		}
	})
	stop = sync.OnceFunc(func() {
		close(done)
		writer.Wait()
	})
	t.Cleanup(stop)
	return stop
}

func TestRevocationsHoldOnAFullDisk(t *testing.T) {
	t.Parallel()
	fillers := map[string]filler{
		"no_blocks": fillOnce(takeBlocks), "no_inodes": fillOnce(takeInodes), "writer": keepFilling,
	}
	for name, fill := range fillers {
		for _, running := range []bool{true, false} {
			t.Run(fmt.Sprintf("%s_running_%t", name, running), func(t *testing.T) {
				t.Parallel()
				inNamespace(t, asMounter, func() { revokeOnFullDisk(t, fill, running) })
			})
		}
	}
}

// newRigOnSmallDisk needs a namespace in which the test may mount.
func newRigOnSmallDisk(t *testing.T) *rig {
	return newRig(t, func(h *testbed.Host) {
		expect.OK(t, os.Mkdir(h.DataDir, 0o700))
		expect.OK(t, syscall.Mount("tmpfs", h.DataDir, "tmpfs", 0, "size=4m,nr_inodes=200,mode=700"))
		t.Cleanup(func() { _ = syscall.Unmount(h.DataDir, syscall.MNT_DETACH) })
	})
}

func revokeOnFullDisk(t *testing.T, fill filler, running bool) {
	r := newRigOnSmallDisk(t)
	service := r.start()
	r.AddGroup("demoted", "trusted")
	r.AddGroup("removed", "trusted")
	expect.OK(t, r.schedule("removed", "kept", "first"))
	rule := r.grantEcho()
	r.PairPhone()
	if !running {
		expect.Equal(t, service.Stop(), 0)
	}
	junk := r.data("workspaces", family, "junk")
	expect.OK(t, os.Mkdir(junk, 0o700))
	stopFilling := fill(t, junk)
	expectFull := func() {
		t.Helper()
		expect.Says(t, os.WriteFile(filepath.Join(junk, ipc.NewID()), make([]byte, 1<<20), 0o600), "no space left")
	}
	expectFull()

	r.Run("policy", "revoke", family)
	expect.Says(t, r.Try("policy", "grant", family, "owner").Stderr, "no space left")
	r.Run("pause")
	r.Run("telegram", "unpair")
	r.Run("group", "set", "demoted", "--tier", "untrusted")
	r.Run("group", "remove", "removed")
	r.Run("rules", "revoke", rule)
	expectRevoked := func() {
		t.Helper()
		expect.Equal(t, r.isPaused(), true)
		expect.Equal(t, r.tiers(), map[string]string{family: "trusted", "demoted": "untrusted"})
		expect.Equal(t, len(r.rules()), 0)
		expect.Equal(t, strings.Contains(r.Run("policy", "show"), family), false)
		expect.Says(t, r.Run("telegram", "show"), "Nobody is paired")
		expect.Equal(t, len(expect.JSON[[]identified](t, r.Run("tasks", "list", "--json"))), 0)
	}
	expectRevoked()

	service.Kill()
	stopFilling()
	stopFilling = fill(t, junk) // the removal deleted two snapshots
	expectFull()
	expectRevoked()
	service = r.Serve()
	expectRevoked()
	if r.control(ipc.NewID(), "unlock") == nil || r.schedule("demoted", "late", "x") == nil {
		t.Fatal("a revoked request was carried out")
	}

	stopFilling()
	expect.OK(t, os.RemoveAll(junk))
	expect.Eventually(t, "the log has the last revocation", func() bool {
		return len(r.effects(audit.KindRule, "revoke")) > 0
	})
	expect.Equal(t, len(r.effects(audit.KindService, "pause")) > 0, true)
	expect.Equal(t, len(r.effects(audit.KindService, "unpair")) > 0, true)
	expect.Equal(t, r.effects(audit.KindGroup, "set")[0].Group, "demoted")
	expect.Equal(t, r.effects(audit.KindGroup, "remove")[0].Group, "removed")
	service.Kill()
	service = r.Serve()
	expectRevoked()
	expect.Equal(t, expect.Exists(r.data("workspaces", "removed")), false)
	expect.Equal(t, r.sim.Posts(), 0)

	// A revocation that has been stored does not come back to undo a later change.
	r.Run("resume")
	r.Run("policy", "grant", family, "owner")
	r.Run("group", "set", "demoted", "--tier", "trusted")
	service.Kill()
	r.Serve()
	expect.OK(t, r.control(ipc.NewID(), "unlock"), r.schedule("demoted", "later", "x"))
	r.Run("log", "verify")
}

// A read tries out the reserved revocations in a transaction, which must end even
// with no room to write. One left open would swallow every later commit.
func TestChangesAreDurableOnceAFullDiskHasRoom(t *testing.T) {
	t.Parallel()
	inNamespace(t, asMounter, func() {
		r := newRigOnSmallDisk(t)
		service, junk := r.start(), r.data("workspaces", family)
		takeBlocks(junk)
		r.Run("pause")
		expect.Equal(t, len(r.rules()), 0)
		expect.OK(t, os.Remove(filepath.Join(junk, "blocks")))
		r.Run("rules", "add", "deny", "--control", "unlock")
		r.Run("group", "set", family, "--tier", "untrusted")
		service.Kill()
		expect.Equal(t, []any{r.isPaused(), len(r.rules()), r.tiers()[family]}, []any{true, 1, "untrusted"})
	})
}

func TestALostReserveIsAllocatedAgain(t *testing.T) {
	t.Parallel()
	for name, running := range map[string]bool{"by_the_service": true, "by_a_command_that_only_reads": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			inNamespace(t, asMounter, func() {
				r := newRigOnSmallDisk(t)
				service, reserve := r.start(), r.data("authority", "reserve")
				if !running {
					expect.Equal(t, service.Stop(), 0)
				}
				expect.OK(t, os.Remove(reserve))
				r.Run("group", "list")
				expect.Eventually(t, "there is a reserve", func() bool { return expect.Exists(reserve) })
				takeBlocks(r.data("workspaces", family))
				r.Run("pause")
				service.Kill()
				expect.Equal(t, r.isPaused(), true)
			})
		})
	}
}
