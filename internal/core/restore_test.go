package core_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/host-authority/host-authority/internal/core"
	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/core/state"
	"github.com/host-authority/host-authority/internal/dev/coretest"
	"github.com/host-authority/host-authority/internal/dev/expect"
)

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
				r := newRig(t)
				if unmarked != "neither" {
					r.unmark()
				}
				r.shell(backUp)
				r.use(core.Changing, r.write)
				if unmarked == "both" {
					r.unmark()
				}
				for range 2 {
					r.shell(restore)
					began := time.Now()
					r.expectRestored(true)
					r.resume()
					r.expectRestored(false)
					r.use(core.Reading, func(c *core.Core) {
						expect.Equal(t, []bool{c.DB.PredatesRestore(began), c.DB.PredatesRestore(time.Now())},
							[]bool{true, false})
					})
				}
			})
		}
	}
}

func TestAnUnmarkedDatabaseBesideAMarkIsNoticedWhateverItsDates(t *testing.T) {
	r := newRig(t)
	r.unmark()
	r.shell(backUp)
	r.use(core.Changing, r.write)
	r.shell("cp backup/authority/state.db data/authority")
	r.expectRestored(true)
}

func TestWhatIsNoRestoreIsNotTakenForOne(t *testing.T) {
	for name, line := range map[string]string{
		"a backup":               backUp,
		"a rename":               "mv data elsewhere; mv elsewhere data",
		"an empty log's removal": "rm data/authority/state.db-wal",
		"an unfinished renewal":  "cd data/authority; now=$(echo mark-*); touch mark-0 mark-$((${now#mark-} + 1))",
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.shell(line)
			r.expectRestored(false)
			marks, err := filepath.Glob(filepath.Join(r.DataDir, state.AuthorityDir, state.MarkPrefix+"*"))
			expect.OK(t, err)
			expect.Equal(t, len(marks), 1)
		})
	}
	t.Run("an upgrade", func(t *testing.T) {
		r := newRig(t)
		r.unmark()
		r.shell(backUp)
		r.expectRestored(false)
	})
	t.Run("an upgrade of what was moved and then used", func(t *testing.T) {
		r := newRig(t)
		r.shell(backUp + ";" + restores["tar"])
		r.resume()
		r.unmark()
		r.expectRestored(false)
	})
}

func TestACopyOfARunningServiceIsNoticedThoughItsMarkIsLeftInPlace(t *testing.T) {
	r := newRig(t)
	r.use(core.Serving, func(c *core.Core) {
		r.write(c)
		r.shell(backUp)
		r.write(c)
	})
	r.shell("cp backup/authority/state.db* data/authority")
	r.expectRestored(true)
}

func TestALostWriteAheadLogIsNoticed(t *testing.T) {
	for _, folded := range []bool{false, true} {
		t.Run(fmt.Sprint("after a checkpoint: ", folded), func(t *testing.T) {
			r := newRig(t)
			r.use(core.Changing, func(c *core.Core) {
				if r.write(c); folded {
					time.Sleep(50 * time.Millisecond)
					large := strings.Repeat("x", 5<<20) // more than SQLite lets the log hold
					expect.OK(t, c.DB.Write(func(tx *state.Tx) error { return tx.SetSetting("large", large) }))
				}
				r.write(c)
				r.shell("cp data/authority/state.db killed.db")
			})
			r.shell("cp killed.db data/authority/state.db; rm data/authority/state.db-wal")
			r.expectRestored(true)
		})
	}
}

func TestARevocationOutdatesABackup(t *testing.T) {
	r := newRig(t)
	r.shell(backUp)
	r.use(core.Changing, func(c *core.Core) { expect.OK(t, c.Groups.Remove("a")) })
	r.shell(restores["cp over"])
	r.expectRestored(true)
}

func TestARestoreThatCannotBeStoredHoldsAndIsNoticedAgain(t *testing.T) {
	r := newRig(t)
	r.shell(backUp + ";" + restores["tar"] + "; echo damaged >>data/authority/events-000000000001.jsonl")
	r.use(core.Changing, func(c *core.Core) { expect.Says(t, c.Pause.Set(false), "cannot be written") })
	r.shell("rm data/authority/events-*")
	r.expectRestored(true)
	expect.Equal(t, coretest.Events(t, r.Settings, audit.Filter{})[0].Action, "restore")
}

func TestTheOwnerDeclaresARestoreOrTakesOneBack(t *testing.T) {
	r := newRig(t)
	r.use(core.Restored, func(*core.Core) {})
	r.expectRestored(true)
	r.resume()
	var declared time.Time
	r.use(core.Reading, func(c *core.Core) { declared = c.DB.Restore().At })

	r.shell(backUp + ";" + restores["cp"])
	r.use(core.Changing, func(c *core.Core) {
		expect.Equal(t, c.DB.Restore().At.After(declared), true)
		expect.OK(t, c.Pause.ResumeAfterMove(), c.Pause.ResumeAfterMove())
		expect.Equal(t, c.DB.Restore().At.Equal(declared) && !declared.IsZero(), true)
	})
	r.expectRestored(false)
}

func TestAMoveTakesBackNoEarlierRestore(t *testing.T) {
	r := newRig(t)
	before := time.Now()
	r.use(core.Restored, func(*core.Core) {})
	r.shell(backUp + ";" + restores["cp"])
	between := time.Now()
	r.use(core.Changing, func(c *core.Core) {
		expect.OK(t, c.Pause.ResumeAfterMove(), c.DB.CheckRemembered(between))
		expect.Equal(t, c.DB.PredatesRestore(before), true)
	})
}

func TestThePhoneCannotEndThePauseAfterARestore(t *testing.T) {
	r := newRig(t)
	r.use(core.Restored, func(c *core.Core) {
		expect.Says(t, c.Pause.ResumeAsOf(time.Now(), "phone"), "authority resume")
		expect.Says(t, c.Pause.Check(), "paused")
		expect.OK(t, c.Pause.Set(false), c.Pause.Set(true), c.Pause.ResumeAsOf(time.Now(), "phone"), c.Pause.Check())
	})
}

func TestAResumeRedatesARestoreThatAWrongClockDated(t *testing.T) {
	for _, wrong := range []struct {
		setting string
		by      time.Duration
	}{{"new_restore", -time.Hour}, {"new_restore", time.Hour}, {"last_restore", time.Hour}} {
		t.Run(fmt.Sprint(wrong), func(t *testing.T) {
			r := newRig(t)
			date := time.Now().Add(wrong.by).Format(time.RFC3339)
			r.use(core.Changing, func(c *core.Core) {
				expect.OK(t, c.DB.Write(func(tx *state.Tx) error { return tx.SetSetting(wrong.setting, date) }))
			})
			before := time.Now()
			r.resume()
			r.use(core.Reading, func(c *core.Core) {
				expect.Says(t, c.DB.CheckRemembered(before), "may have been done")
				expect.OK(t, c.DB.CheckRemembered(time.Now()))
			})
		})
	}
}

func TestAPauseHoldsThoughTheDatabaseCannotBeOpened(t *testing.T) {
	r := newRig(t)
	database := filepath.Join(r.DataDir, state.AuthorityDir, state.DatabaseFile)
	expect.OK(t, os.Chmod(database, 0o644))
	_, err := core.Open(r.Settings, core.Pausing)
	expect.Says(t, err, core.ErrPauseDeferred.Error())
	expect.OK(t, os.Chmod(database, 0o600))
	for _, purpose := range []core.Purpose{core.Reading, core.Serving} {
		r.use(purpose, func(c *core.Core) { expect.Says(t, c.Pause.Check(), "paused") })
	}
	r.resume()
	r.expectRestored(false)
}
