package core_test

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/core"
	"github.com/host-authority/host-authority/internal/core/approval"
	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/core/secret"
	"github.com/host-authority/host-authority/internal/core/state"
	"github.com/host-authority/host-authority/internal/dev/coretest"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// breakLog takes the event log's file away, so that a revocation can be kept only in the reserve.
func breakLog(t *testing.T, c *core.Core) {
	expect.OK(t, c.Stores.Authority.Remove("events-000000000001.jsonl"))
}

func TestARevocationInTheReserveHoldsAndNoWriteOvertakesIt(t *testing.T) {
	c, _ := coretest.Open(t, coretest.Settings(t))
	g := coretest.AddGroup(t, c, "a", group.Trusted)
	_, err := c.Rules.Add("", approval.Rule{Verdict: approval.Allow, Group: g.ID, Control: "unlock"})
	expect.OK(t, err)
	breakLog(t, c)
	_, err = c.Rules.Revoke("1")
	rules, listErr := c.Rules.All()
	expect.OK(t, err, listErr)
	expect.Equal(t, len(rules), 0)
	expect.Refused(t, c.DB.Write(func(tx *state.Tx) error { return tx.SetSetting("k", "v") }), refusal.Storage)
}

func TestAStoredRevocationIsNotAppliedAgain(t *testing.T) {
	config := coretest.Settings(t)
	c, shut := coretest.Open(t, config)
	expect.OK(t, c.Pause.Set(true), c.Pause.Set(false))
	shut()
	c, _ = coretest.Open(t, config)
	expect.OK(t, c.Pause.Check())
}

func TestATornLineInTheReserveRevokesNothing(t *testing.T) {
	config := coretest.Settings(t)
	c, shut := coretest.Open(t, config)
	coretest.AddGroup(t, c, "a", group.Trusted)
	coretest.AddGroup(t, c, "b", group.Trusted)
	breakLog(t, c)
	expect.OK(t, c.Groups.Remove("a"))
	path := c.Stores.Authority.Join("reserve")
	shut()

	// A line is written over an older one, so a power cut can leave a mix that is still JSON.
	saved, err := os.ReadFile(path)
	expect.Says(t, string(saved), `"target":1`)
	expect.OK(t, err, os.WriteFile(path, bytes.Replace(saved, []byte(`"target":1`), []byte(`"target":2`), 1), 0o600))
	c, _ = coretest.Open(t, config)
	_, err = c.Groups.Find("b")
	expect.OK(t, err)
}

func TestAStartNoticesALostStore(t *testing.T) {
	for _, lost := range []string{state.AuthorityDir + "/" + state.DatabaseFile, state.TessieDir} {
		config := coretest.Settings(t)
		c, shut := coretest.Open(t, config)
		coretest.AddGroup(t, c, "a", group.Trusted)
		shut()
		path := filepath.Join(config.DataDir, lost)
		expect.OK(t, os.Rename(path, filepath.Join(config.DataDir, "moved")))
		_, err := core.Open(config, core.Changing)
		expect.Says(t, err, lost, state.ErrLost.Error())
		_, err = os.Lstat(path)
		expect.Equal(t, errors.Is(err, os.ErrNotExist), true)
	}
}

func TestASecretThatOthersMayReadIsRefused(t *testing.T) {
	c, _ := coretest.Open(t, coretest.Settings(t))
	expect.OK(t, c.Secrets.Set(secret.Tessie, "token"), c.Stores.Authority.Chmod("secret-tessie", 0o644))
	_, err := c.Secrets.Get(secret.Tessie)
	expect.Equal(t, errors.Is(err, heldfs.ErrUnsafe), true)
}
