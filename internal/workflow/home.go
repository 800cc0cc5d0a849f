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
		event := audit.Event{
			Kind: audit.KindService, Action: homeZoneSetting, Effect: true, Subject: name, By: audit.ByOwner,
		}
		return []audit.Event{event}, tx.SetSetting(homeZoneSetting, name)
	})
}

// HourOf is the instant at which the clock in t's zone first shows hour, on the
// day that is days after t's. If the clock skips that hour, it is the instant of the skip.
func HourOf(t time.Time, days, hour int) time.Time {
	year, month, day := t.Date()
	at := time.Date(year, month, day+days, hour, 0, 0, 0, t.Location())
	wanted := time.Date(year, month, day+days, hour, 0, 0, 0, time.UTC)
	start, end := at.ZoneBounds()
	_, offset := at.Zone()
	_, earlierOffset := start.Add(-time.Second).Zone()
	switch earlier := wanted.Add(-time.Duration(earlierOffset) * time.Second).In(t.Location()); {
	case at.Unix()+int64(offset) < wanted.Unix():
		return end
	case at.Unix()+int64(offset) > wanted.Unix():
		return start
	case earlier.Before(start): // the clock was set back, and showed the hour before that too
		return earlier
	}
	return at
}
