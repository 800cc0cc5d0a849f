// Package workflow holds what the workflows share.
package workflow

import (
	"time"

	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/core/state"
	"github.com/host-authority/host-authority/internal/wire/refusal"
	"github.com/host-authority/host-authority/internal/wire/schedule"
)

const homeZoneSetting = "home_timezone"

// HomeZone is the zone whose days and evenings the workflows keep. It is nil if
// the owner has set none that this host knows, and nothing stands in for it.
func HomeZone(db *state.DB) (zone *time.Location, err error) {
	err = db.Read(func(tx *state.Tx) error {
		name, err := tx.Setting(homeZoneSetting)
		zone, _ = schedule.LoadZone(name)
		return err
	})
	return zone, refusal.Storage.Wrap(err)
}

// SetHomeZone stores the IANA zone with that name.
func SetHomeZone(db *state.DB, name string) error {
	if _, err := schedule.LoadZone(name); err != nil {
		return err
	}
	return db.Change(func(tx *state.Tx) ([]audit.Event, error) {
		event := audit.Event{Kind: audit.KindService, Action: homeZoneSetting, Effect: true, Subject: name, By: audit.ByOwner}
		return []audit.Event{event}, tx.SetSetting(homeZoneSetting, name)
	})
}
