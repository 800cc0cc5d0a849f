package mount

import (
	"errors"
	"slices"

	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/core/protected"
	"github.com/host-authority/host-authority/internal/core/state"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// An opaque mount names a path that only the Docker daemon can see, because the
// authority itself runs in a container. No guard can check it, so it is allowed
// only while there is nothing to guard.

const retainedSetting = "private-content-retained"

var errRetained = errors.New("this data directory has held private content, which rules out unchecked mounts for good")

// checkOpaque says why the exception is closed, if it is.
func (d *draft) checkOpaque() error {
	config := d.Core.Settings
	protects := func(kind protected.Kind) bool {
		return slices.ContainsFunc(d.protected, func(p protectedPath) bool { return p.Kind == kind })
	}
	switch {
	case config.TessieEnabled:
		return errors.New("with Tessie on, every mount must be checked")
	case config.TasksEnabled:
		return errors.New("with tasks on, every mount must be checked")
	case protects(protected.Registry):
		return errors.New("with a harness registry, every mount must be checked")
	case protects(protected.KeyFile):
		return errors.New("with a gateway key file, every mount must be checked")
	}
	if err := d.checkNothingRetained(); err != nil {
		return err
	}
	// What a power did is kept in the database and the log, which are private too.
	err := audit.NewReader(d.Core.Stores.Authority, audit.Filter{EffectsOnly: true}).Read(func(r *audit.Record) error {
		if r.Kind == audit.KindGroup || r.Kind == audit.KindService {
			return nil
		}
		return errRetained
	})
	if errors.Is(err, errRetained) {
		return errors.Join(err, d.rememberRetention())
	}
	return err
}

func (p Planner) checkNothingRetained() error {
	return p.Core.DB.Read(func(tx *state.Tx) error {
		retained, err := tx.Setting(retainedSetting)
		if err == nil && retained != "" {
			return errRetained
		}
		return err
	})
}

// notePrivateContent closes the exception if the Tessie store holds more than its mask.
func (p Planner) notePrivateContent() error {
	if err := p.checkNothingRetained(); err != nil {
		if errors.Is(err, errRetained) {
			return nil
		}
		return err
	}
	empty := true
	err := p.Core.Stores.Tessie.Scan(func(name string) bool {
		empty = name == state.MaskDir
		return empty
	})
	if err != nil || empty {
		return refusal.Storage.Wrap(err)
	}
	return p.rememberRetention()
}

func (p Planner) rememberRetention() error {
	return p.Core.DB.Write(func(tx *state.Tx) error { return tx.SetSetting(retainedSetting, "true") })
}
