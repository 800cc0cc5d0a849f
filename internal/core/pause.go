package core

import (
	"sync"
	"sync/atomic"

	"github.com/host-authority/host-authority/internal/core/approval"
	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/core/state"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// Pause is the owner's switch that stops every new control, harness run and dispatch.
type Pause struct {
	db     *state.DB
	desk   *approval.Desk
	paused atomic.Bool

	changing sync.Mutex
	onResume []func()
}

func openPause(db *state.DB, desk *approval.Desk) (*Pause, error) {
	p := &Pause{db: db, desk: desk}
	return p, db.Read(func(tx *state.Tx) error {
		stored, err := tx.Setting(state.PausedSetting)
		p.paused.Store(stored == "true")
		return err
	})
}

// Check refuses while the switch is on.
func (p *Pause) Check() error {
	if p.paused.Load() {
		return refusal.Paused.Errorf("the owner paused the authority")
	}
	return nil
}

// OnResume has resumed called when a pause ends. Call it only while the authority starts.
func (p *Pause) OnResume(resumed func()) { p.onResume = append(p.onResume, resumed) }

// Set turns the switch on or off. A pause takes hold before it is stored, and a
// resume only afterwards.
func (p *Pause) Set(paused bool) error { return p.SetVia(paused, "") }

// SetVia is Set for a channel other than the admin socket, which the log then names.
func (p *Pause) SetVia(paused bool, via string) error {
	p.changing.Lock()
	defer p.changing.Unlock()
	if paused {
		p.paused.Store(true)
		p.desk.VoidGrants() // check: pause-voids-late-yes
		return p.db.Revoke(state.Revocation{Kind: state.Pause, Event: audit.Event{Kind: audit.KindService, Action: "pause", Via: via}})
	}
	err := p.db.Change(func(tx *state.Tx) ([]audit.Event, error) {
		event := audit.Event{Kind: audit.KindService, Action: "resume", Effect: true, By: audit.ByOwner, Via: via}
		return []audit.Event{event}, tx.SetSetting(state.PausedSetting, "false")
	})
	if err != nil {
		return err
	}
	p.paused.Store(false)
	for _, resumed := range p.onResume {
		resumed()
	}
	return nil
}
