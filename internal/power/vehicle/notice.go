package vehicle

import (
	"cmp"
	"fmt"
	"time"

	"github.com/host-authority/host-authority/internal/core/notice"
)

// noticeAfterStop is how old a control may be for a starting service to tell of it.
const noticeAfterStop = 7 * 24 * time.Hour

// noticeUncertain tells the owner of each uncertain control that the constant
// condition selects. The outbox makes no second notice for one.
func (b *Broker) noticeUncertain(condition string, arg any) {
	commands, _ := b.history.find("WHERE state = 'uncertain' AND "+condition, arg) // Health reports a fault
	for _, c := range commands {
		if c.State != Uncertain || b.core.DB.PredatesRestore(c.Time) { // check: restore-repeats-no-uncertain-notice
			continue
		}
		vehicle := cmp.Or(c.VIN, "a vehicle")
		if current, err := b.policies.Current(); err == nil {
			if listed, ok := current.Listed(c.VIN); ok {
				vehicle = listed.Alias
			}
		}
		b.core.Notices.Post(notice.Message{
			Kind: notice.UncertainControl, Folder: c.Folder, Ref: c.ID,
			Text: fmt.Sprintf("Uncertain: %s may or may not have reached %s.\n"+
				"Asked by %s, %s. It will not be sent again.\n"+
				"Look at the car, then run: authority journal list --unresolved",
				cmp.Or(c.Action, "a control"), vehicle, cmp.Or(c.Folder, "a group"), c.Time.Format("Mon 15:04 MST")),
		})
	}
}
