package task

import (
	"testing"
	"time"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

func TestARestoreThatASlowClockDatedRepeatsNoTask(t *testing.T) {
	onFakeClock(t, func(t *testing.T, r *rig) {
		r.do("family", scheduling("allowed", "once", "2000-01-01T00:30:00Z", ""))
		r.do("family", scheduling("forgotten", "once", "2000-01-01T02:00:00Z", ""))
		r.do("family", scheduling("later", "once", "2000-01-01T09:00:00Z", ""))
		time.Sleep(time.Hour)
		expect.OK(t, r.core.DB.DeclareRestore("a test"))
		r.restart()
		expect.Must(r.SetPaused("allowed", false))
		time.Sleep(2 * time.Hour) // the clock is put right
		expect.OK(t, r.core.Pause.Set(false))

		statuses := map[string]string{}
		for _, shown := range r.snapshot("family").Tasks {
			statuses[shown.ID] = shown.Status
		}
		expect.Equal(t, statuses, map[string]string{"allowed": "active", "forgotten": "paused", "later": "active"})
		r.refused("family", Operation{Verb: Resume, TaskID: "forgotten"}, refusal.Denied)
		runner := r.connect(3)
		expect.Equal(t, []string{r.next(runner).Task.ID, r.next(runner).Task.ID}, []string{"allowed", "later"})
	})
}
