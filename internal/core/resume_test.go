package core_test

import (
	"testing"
	"time"

	"github.com/host-authority/host-authority/internal/dev/coretest"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

func TestAQueuedResumeEndsNoLaterPause(t *testing.T) {
	c, _ := coretest.Open(t, coretest.Settings(t))
	expect.OK(t, c.Pause.Set(true))
	expect.Refused(t, c.Pause.ResumeAsOf(time.Now().Add(-time.Minute), "test"), refusal.Expired)
	expect.Refused(t, c.Pause.Check(), refusal.Paused)
	expect.OK(t, c.Pause.ResumeAsOf(time.Now(), "test"), c.Pause.Check())
}
