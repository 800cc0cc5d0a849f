package mount

import (
	"errors"
	"slices"

	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/core/protected"
	"github.com/host-authority/host-authority/internal/core/state"
)

const privateContentSetting = "private-content-retained"

var errPrivateContent = errors.New("this data directory has held private content, " +
	"which rules out unchecked mounts for good")

// checkOpaqueAllowed decides on an opaque mount: one whose path only the Docker
// daemon can see, because the authority itself runs in a container. Such a mount
// cannot be checked, so it is allowed only while there is nothing to protect.
func (d *draft) checkOpaqueAllowed() error {
	protects := func(kind protected.Kind) bool {
		return slices.ContainsFunc(d.protected, func(p protectedPath) bool { return p.Kind == kind })
	}
	switch {
	case d.Core.Settings.AnyPowerOn(): // check: no-opaque-mount-with-tessie
		return errors.New("with a power on, every mount must be checked")
	case protects(protected.Registry):
		return errors.New("with a harness registry, every mount must be checked")
	case protects(protected.KeyFile):
		return errors.New("with a gateway key file, every mount must be checked")
	case d.Core.Secrets.AnySet(): // check: no-opaque-mount-with-secret
		return errors.New("with a stored secret, every mount must be checked")
	case d.heldPrivateContent: // check: no-opaque-mount-after-private-content
		return errPrivateContent
	}
	// What a power did is kept in the database and the log, which are private too.
	effects := audit.NewReader(d.Core.Stores.Authority, audit.Filter{EffectsOnly: true})
	return effects.Read(func(r *audit.Record) error {
		if r.Kind == audit.KindGroup || r.Kind == audit.KindService {
			return nil
		}
		return errors.Join(errPrivateContent, d.storePrivateContentFlag())
	})
}

// notePrivateContent reports whether the data directory has ever been seen to
// hold private content, and stores the fact if the Tessie store is the first sign.
func (p Planner) notePrivateContent() (held bool, err error) {
	err = p.Core.DB.Read(func(tx *state.Tx) error {
		flag, err := tx.Setting(privateContentSetting)
		held = flag != ""
		return err
	})
	if err != nil || held {
		return held, err
	}
	err = p.Core.Stores.Tessie.Scan(func(name string) bool {
		held = name != state.MaskDir
		return !held
	})
	if err != nil || !held {
		return false, err
	}
	return true, p.storePrivateContentFlag()
}

func (p Planner) storePrivateContentFlag() error {
	return p.Core.DB.Write(func(tx *state.Tx) error { return tx.SetSetting(privateContentSetting, "true") })
}
