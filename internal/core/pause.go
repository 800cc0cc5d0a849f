package core

import (
	"sync"
	"sync/atomic"
	"time"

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
	// lastPaused is no earlier than the latest pause. The stores do not say when that was.
	lastPaused time.Time
}

func openPause(db *state.DB, desk *approval.Desk) (*Pause, error) {
	p := &Pause{db: db, desk: desk, lastPaused: time.Now()}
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
		p.lastPaused = time.Now()
		p.desk.VoidLateYeses() // check: pause-voids-late-yes
		event := audit.Event{Kind: audit.KindService, Action: "pause", Via: via}
		return p.db.Revoke(state.Revocation{Kind: state.Pause, Event: event})
	}
	return p.resume(via, false)
}

// ResumeAfterMove also takes back a restore that was noticed, because the owner only moved the data directory.
func (p *Pause) ResumeAfterMove() error {
	p.changing.Lock()
	defer p.changing.Unlock()
	return p.resume("", true)
}

// ResumeAsOf is for a resume that was queued on its way, and is dated to the
// second. It does not end a pause that may have come after it. Nor does it end the
// pause after a restore, which may have brought back a pairing that the owner had ended.
func (p *Pause) ResumeAsOf(sent time.Time, via string) error {
	p.changing.Lock()
	defer p.changing.Unlock()
	if p.db.Restore().IsNew { // check: phone-cannot-end-restore-pause
		return refusal.Denied.Errorf("the stores were restored, so only authority resume on the host ends this pause")
	}
	if p.paused.Load() && sent.Unix() < p.lastPaused.Unix() { // check: resume-after-its-pause
		return refusal.Expired.Errorf("it was sent before the latest pause, or before the authority started")
	}
	return p.resume(via, false)
}

func (p *Pause) resume(via string, onlyMoved bool) error {
	event := audit.Event{Kind: audit.KindService, Action: "resume", Effect: true, By: audit.ByOwner, Via: via}
	if err := p.db.Resume(event, onlyMoved); err != nil {
		return err
	}
	p.paused.Store(false)
	for _, resumed := range p.onResume {
		resumed()
	}
	return nil
}
