package core_test

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/host-authority/host-authority/internal/core"
	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/core/state"
	"github.com/host-authority/host-authority/internal/dev/coretest"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

var spoilers = map[string]func(path string) error{
	"loosened": func(path string) error { return os.Chmod(path, 0o750) },
	"linked": func(path string) error {
		return errors.Join(os.Rename(path, path+".real"), os.Symlink(path+".real", path))
	},
}

func TestAnUnsafeStoreRefusesWhileEveryPowerIsOff(t *testing.T) {
	for how, spoil := range spoilers {
		for _, store := range []string{state.TessieDir, state.AuthorityDir} {
			t.Run(how+" "+store, func(t *testing.T) {
				config := coretest.Settings(t)
				c, shut := coretest.Open(t, config)
				coretest.AddGroup(t, c, "a", group.Main)
				expect.OK(t, spoil(filepath.Join(config.DataDir, store)))
				_, err := c.Groups.Identify("a")
				expect.Refused(t, err, refusal.Storage)
				_, err = c.Groups.Add(group.Group{Folder: "b", JID: "b"})
				expect.Refused(t, err, refusal.Storage)
				shut()
				_, err = core.Open(config, core.Changing)
				expect.Says(t, err, store, "unsafe")
			})
		}
	}
}

func TestAnUnsafeFileRefusesAStart(t *testing.T) {
	mask := state.TessieDir + "/" + state.MaskDir
	for how, spoil := range spoilers {
		for _, name := range []string{mask, "authority/state.db", "authority/lock", "authority/events-000000000001.jsonl"} {
			t.Run(how+" "+name, func(t *testing.T) {
				config := coretest.Settings(t)
				_, shut := coretest.Open(t, config)
				shut()
				expect.OK(t, spoil(filepath.Join(config.DataDir, name)))
				_, err := core.Open(config, core.Changing)
				expect.Says(t, err, name, "unsafe")
			})
		}
	}
}

func TestTheMaskMustBeEmpty(t *testing.T) {
	c, _ := coretest.Open(t, coretest.Settings(t))
	mask := c.Stores.Mask
	expect.OK(t, c.Stores.VerifyMask(), os.Chmod(mask.Path(), 0o755), mask.Create("planted", nil), os.Chmod(mask.Path(), 0o555))
	expect.Says(t, c.Stores.VerifyMask(), "must be empty")
	expect.OK(t, os.Chmod(mask.Path(), 0o755))
}

func TestTheIPCDirectoryMayNotHoldTheStores(t *testing.T) {
	config := coretest.Settings(t)
	config.IPCDir = config.DataDir
	_, err := core.Open(config, core.Changing)
	expect.Says(t, err, "overlaps", "AUTHORITY_IPC_DIR")
}

func TestAPauseSurvivesARestart(t *testing.T) {
	config := coretest.Settings(t)
	c, shut := coretest.Open(t, config)
	expect.OK(t, c.Pause.Check(), c.Pause.Set(true))
	shut()
	c, _ = coretest.Open(t, config)
	expect.Refused(t, c.Pause.Check(), refusal.Paused)
	resumes := 0
	c.Pause.OnResume(func() { resumes++ })
	expect.OK(t, c.Pause.Set(false), c.Pause.Check())
	expect.Equal(t, resumes, 1)
}

func TestAPauseIsKeptEvenIfTheLogCannotBeWritten(t *testing.T) {
	config := coretest.Settings(t)
	c, shut := coretest.Open(t, config)
	expect.OK(t, c.Stores.Authority.Remove("events-000000000001.jsonl"), c.Pause.Set(true))
	expect.Refused(t, c.Pause.Set(false), refusal.Storage)
	expect.Refused(t, c.Pause.Check(), refusal.Paused)
	shut()
	c, _ = coretest.Open(t, config)
	expect.Refused(t, c.Pause.Check(), refusal.Paused)
	expect.Equal(t, coretest.Events(t, config, audit.Filter{})[0].Action, "pause")
}

func TestAPauseHoldsEvenIfItCanBeStoredNowhere(t *testing.T) {
	c, _ := coretest.Open(t, coretest.Settings(t))
	expect.OK(t, c.Stores.Authority.Remove("events-000000000001.jsonl"), c.Stores.Authority.Remove("reserve"))
	expect.Says(t, c.Pause.Set(true), "in force, but perhaps only until the authority stops")
	expect.Refused(t, c.Pause.Check(), refusal.Paused)
}

func TestADatabaseOfNoOrALaterVersionIsRefused(t *testing.T) {
	for version, cause := range map[string]string{"0": state.ErrLost.Error(), "999": "newer release"} {
		config := coretest.Settings(t)
		c, shut := coretest.Open(t, config)
		coretest.AddGroup(t, c, "a", group.Trusted)
		expect.OK(t, c.DB.Write(func(tx *state.Tx) error {
			_, err := tx.Exec("PRAGMA user_version = " + version)
			return err
		}))
		shut()
		_, err := core.Open(config, core.Changing)
		expect.Says(t, err, cause)
	}
}

func TestAFailedWriteChangesNothing(t *testing.T) {
	c, _ := coretest.Open(t, coretest.Settings(t))
	expect.Says(t, c.DB.Write(func(tx *state.Tx) error { return errors.Join(tx.SetSetting("k", "v"), errors.New("late")) }), "late")
	expect.OK(t, c.DB.Read(func(tx *state.Tx) error {
		value, err := tx.Setting("k")
		expect.Equal(t, value, "")
		return err
	}))

	expect.OK(t, c.Stores.Authority.Replace(state.DatabaseFile, nil))
	expect.Says(t, c.DB.Write(func(tx *state.Tx) error { return tx.SetSetting("k", "v") }), "moved or replaced")
}
