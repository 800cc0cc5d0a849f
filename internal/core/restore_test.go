package core_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/host-authority/host-authority/internal/core"
	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/core/settings"
	"github.com/host-authority/host-authority/internal/core/state"
	"github.com/host-authority/host-authority/internal/dev/coretest"
	"github.com/host-authority/host-authority/internal/dev/expect"
)

// stores is a data directory that has a group, and that nothing has open.
type stores struct {
	*settings.Settings
	t *testing.T
}

func newStores(t *testing.T) stores {
	t.Parallel()
	s := stores{coretest.Settings(t), t}
	s.use(core.Changing, func(c *core.Core) { coretest.AddGroup(t, c, "a", group.Trusted) })
	return s
}

func (s stores) use(purpose core.Purpose, work func(*core.Core)) {
	s.t.Helper()
	c, err := core.Open(s.Settings, purpose)
	expect.OK(s.t, err)
	work(c)
	expect.OK(s.t, c.Close())
}

func (s stores) write(c *core.Core) {
	expect.OK(s.t, c.DB.Write(func(tx *state.Tx) error { return tx.SetSetting("k", time.Now().String()) }))
}

// shell runs a line in the directory that holds data, once the kernel's coarse clock has moved on.
func (s stores) shell(line string) {
	s.t.Helper()
	time.Sleep(50 * time.Millisecond)
	cmd := exec.Command("sh", "-ec", line)
	cmd.Dir = filepath.Dir(s.DataDir)
	if output, err := cmd.CombinedOutput(); err != nil {
		s.t.Fatalf("%s: %v: %s", line, err, output)
	}
}

// expectRestored checks that reading shows what changing then stores.
func (s stores) expectRestored(want bool) {
	s.t.Helper()
	for _, purpose := range []core.Purpose{core.Reading, core.Changing, core.Serving} {
		s.use(purpose, func(c *core.Core) {
			s.t.Helper()
			expect.Equal(s.t, []bool{c.DB.Restore().IsNew, c.Pause.Check() != nil}, []bool{want, want})
		})
	}
}

func (s stores) resume() {
	s.use(core.Changing, func(c *core.Core) { expect.OK(s.t, c.Pause.Set(false)) })
}

// unmark leaves the stores with no mark, as release 0.1 did.
func (s stores) unmark() {
	s.use(core.Changing, func(c *core.Core) {
		expect.OK(s.t, c.Log.Record(audit.Event{Kind: audit.KindService, Action: "start"}))
		expect.OK(s.t, c.DB.Write(func(tx *state.Tx) error {
			_, err := tx.Exec("DELETE FROM settings WHERE name = 'mark'")
			return err
		}))
	})
	s.shell("rm data/authority/mark-*")
}

const backUp = "cp -a data backup; tar -C data -cf backup.tar authority tessie-authority workspaces"

var restores = map[string]string{
	"tar":            "rm -rf data; mkdir -m 700 data; tar -C data -xpf backup.tar",
	"tar over":       "tar -C data -xpf backup.tar",
	"cp":             "rm -rf data; cp -a backup data",
	"cp, new dates":  "rm -rf data; cp -R backup data",
	"cp over":        "cp -a backup/. data",
	"database":       "rm data/authority/state.db*; tar -C data -xpf backup.tar authority/state.db",
	"journal":        "rm -rf data/tessie-authority; tar -C data -xpf backup.tar tessie-authority",
	"database, over": "cp -p backup/authority/state.db data/authority",
}

func TestEachWayOfRestoringIsNoticedEachTime(t *testing.T) {
	for _, unmarked := range []string{"neither", "backup", "both"} {
		for name, restore := range restores {
			t.Run(fmt.Sprintf("%s, %s unmarked", name, unmarked), func(t *testing.T) {
				s := newStores(t)
				if unmarked != "neither" {
					s.unmark()
				}
				s.shell(backUp)
				s.use(core.Changing, s.write)
				if unmarked == "both" {
					s.unmark()
				}
				for range 2 {
					s.shell(restore)
					began := time.Now()
					s.expectRestored(true)
					s.resume()
					s.expectRestored(false)
					s.use(core.Reading, func(c *core.Core) {
						expect.Equal(t, []bool{c.DB.PredatesRestore(began), c.DB.PredatesRestore(time.Now())},
							[]bool{true, false})
					})
				}
			})
		}
	}
}

func TestAnUnmarkedDatabaseBesideAMarkIsNoticedWhateverItsDates(t *testing.T) {
	s := newStores(t)
	s.unmark()
	s.shell(backUp)
	s.use(core.Changing, s.write)
	s.shell("cp backup/authority/state.db data/authority")
	s.expectRestored(true)
}

func TestWhatIsNoRestoreIsNotTakenForOne(t *testing.T) {
	for name, line := range map[string]string{
		"a backup":               backUp,
		"a rename":               "mv data elsewhere; mv elsewhere data",
		"an empty log's removal": "rm data/authority/state.db-wal",
		"an unfinished renewal":  "cd data/authority; now=$(echo mark-*); touch mark-0 mark-$((${now#mark-} + 1))",
	} {
		t.Run(name, func(t *testing.T) {
			s := newStores(t)
			s.shell(line)
			s.expectRestored(false)
			marks, err := filepath.Glob(filepath.Join(s.DataDir, state.AuthorityDir, state.MarkPrefix+"*"))
			expect.OK(t, err)
			expect.Equal(t, len(marks), 1)
		})
	}
	t.Run("an upgrade", func(t *testing.T) {
		s := newStores(t)
		s.unmark()
		s.shell(backUp)
		s.expectRestored(false)
	})
	t.Run("an upgrade of what was moved and then used", func(t *testing.T) {
		s := newStores(t)
		s.shell(backUp + ";" + restores["tar"])
		s.resume()
		s.unmark()
		s.expectRestored(false)
	})
}

func TestACopyOfARunningServiceIsNoticedThoughItsMarkIsLeftInPlace(t *testing.T) {
	s := newStores(t)
	s.use(core.Serving, func(c *core.Core) {
		s.write(c)
		s.shell(backUp)
		s.write(c)
	})
	s.shell("cp backup/authority/state.db* data/authority")
	s.expectRestored(true)
}

func TestALostWriteAheadLogIsNoticed(t *testing.T) {
	for _, folded := range []bool{false, true} {
		t.Run(fmt.Sprint("after a checkpoint: ", folded), func(t *testing.T) {
			s := newStores(t)
			s.use(core.Changing, func(c *core.Core) {
				if s.write(c); folded {
					time.Sleep(50 * time.Millisecond)
					large := strings.Repeat("x", 5<<20) // more than SQLite lets the log hold
					expect.OK(t, c.DB.Write(func(tx *state.Tx) error { return tx.SetSetting("large", large) }))
				}
				s.write(c)
				s.shell("cp data/authority/state.db killed.db")
			})
			s.shell("cp killed.db data/authority/state.db; rm data/authority/state.db-wal")
			s.expectRestored(true)
		})
	}
}

func TestARevocationOutdatesABackup(t *testing.T) {
	s := newStores(t)
	s.shell(backUp)
	s.use(core.Changing, func(c *core.Core) { expect.OK(t, c.Groups.Remove("a")) })
	s.shell(restores["cp over"])
	s.expectRestored(true)
}

func TestARestoreThatCannotBeStoredHoldsAndIsNoticedAgain(t *testing.T) {
	s := newStores(t)
	s.shell(backUp + ";" + restores["tar"] + "; echo damaged >>data/authority/events-000000000001.jsonl")
	s.use(core.Changing, func(c *core.Core) { expect.Says(t, c.Pause.Set(false), "cannot be written") })
	s.shell("rm data/authority/events-*")
	s.expectRestored(true)
	expect.Equal(t, coretest.Events(t, s.Settings, audit.Filter{})[0].Action, "restore")
}

func TestTheOwnerDeclaresARestoreOrTakesOneBack(t *testing.T) {
	s := newStores(t)
	s.use(core.Restored, func(*core.Core) {})
	s.expectRestored(true)
	s.resume()
	var declared time.Time
	s.use(core.Reading, func(c *core.Core) { declared = c.DB.Restore().At })

	s.shell(backUp + ";" + restores["cp"])
	s.use(core.Changing, func(c *core.Core) {
		expect.Equal(t, c.DB.Restore().At.After(declared), true)
		expect.OK(t, c.Pause.ResumeAfterMove(), c.Pause.ResumeAfterMove())
		expect.Equal(t, c.DB.Restore().At.Equal(declared) && !declared.IsZero(), true)
	})
	s.expectRestored(false)
}

func TestAPauseHoldsThoughTheDatabaseCannotBeOpened(t *testing.T) {
	s := newStores(t)
	database := filepath.Join(s.DataDir, state.AuthorityDir, state.DatabaseFile)
	expect.OK(t, os.Chmod(database, 0o644))
	_, err := core.Open(s.Settings, core.Pausing)
	expect.Says(t, err, core.ErrPauseDeferred.Error())
	expect.OK(t, os.Chmod(database, 0o600))
	for _, purpose := range []core.Purpose{core.Reading, core.Serving} {
		s.use(purpose, func(c *core.Core) { expect.Says(t, c.Pause.Check(), "paused") })
	}
	s.resume()
	s.expectRestored(false)
}
