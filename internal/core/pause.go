package core

import (
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/core/state"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

const pauseSetting = "paused"

// Pause is the owner's switch that stops every new control, harness run and dispatch.
type Pause struct {
	db     *state.DB
	log    *audit.Log
	paused atomic.Bool

	changing sync.Mutex
	onResume []func()
}

func openPause(db *state.DB, log *audit.Log) (*Pause, error) {
	p := &Pause{db: db, log: log}
	return p, db.Read(func(tx *state.Tx) error {
		stored, err := tx.Setting(pauseSetting)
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

// Set turns the switch on or off. A pause takes hold at once, even if it then
// cannot be stored; a resume takes hold only once it is.
func (p *Pause) Set(paused bool) error {
	p.changing.Lock()
	defer p.changing.Unlock()
	action := "resume"
	if paused {
		action = "pause"
		p.paused.Store(true)
	}
	err := p.log.Intend(audit.Event{Kind: audit.KindService, Action: action, By: audit.ByOwner})
	if err == nil {
		err = p.db.Write(func(tx *state.Tx) error { return tx.SetSetting(pauseSetting, strconv.FormatBool(paused)) })
	}
	if err != nil && paused {
		return fmt.Errorf("paused, but perhaps only until the authority stops: %w", err)
	}
	if err != nil || paused {
		return err
	}
	p.paused.Store(false)
	for _, resumed := range p.onResume {
		resumed()
	}
	return nil
}
