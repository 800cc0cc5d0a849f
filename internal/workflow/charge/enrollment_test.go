package charge

import (
	"fmt"
	"testing"
	"time"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/simulator"
)

func (r *rig) enrollAgain(oldNew ...string) { r.Install(append(oldNew, "0123", "4567")...) }

func TestANewEnrollmentPutsBackALimitThatWasRaised(t *testing.T) {
	lose := func(r *rig, want string) {
		r.onPost(&simulator.Fault{Drop: true})
		r.expect(want)
		r.Tessie.Intercept(nil)
		r.trip("a", mill)
		r.enrollAgain()
	}
	for name, c := range map[string]struct {
		arrange func(*rig)
		daily   int
	}{
		"the same figures":    {func(r *rig) { r.enrollAgain() }, 80},
		"no daily limit":      {func(r *rig) { r.enrollAgain(`percent":80`, `percent":null`) }, 80},
		"another daily limit": {func(r *rig) { r.enrollAgain(`percent":80`, `percent":70`) }, 70},
		"another car":         {func(r *rig) { r.enrollAgain(`"Red"`, `"Blue"`) }, 80},
		"another car's lower": {func(r *rig) { r.enrollAgain(`"Red"`, `"Blue"`, `percent":80`, `percent":70`) }, 80},
		"another car's equal": {func(r *rig) { r.enrollAgain(`"Red"`, `"Blue"`, `percent":80`, `percent":90`) }, 80},
		"another zone":        {func(r *rig) { r.SetHome("Asia/Seoul"); r.enrollAgain("Tokyo", "Seoul") }, 80},
		"a second raise lost": {func(r *rig) { r.trip("a", lake); lose(r, "uncertain 90") }, 80},
		"a restoration lost":  {func(r *rig) { r.cancel("a"); lose(r, "uncertain 90") }, 80},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRaised(t)
			c.arrange(r)
			r.expect("active 90")
			r.Until(8)
			r.expect("active 90")
			r.Until(16)
			r.expect(fmt.Sprint("restored ", c.daily))
			expect.Equal(t, r.state(), "")
			expect.Equal(t, len(r.notices()), 1)
		})
	}
}

func TestANewEnrollmentTakesOverARaiseThatWasUncertain(t *testing.T) {
	r := newRig(t)
	r.trip("a", mill)
	r.onPost(&simulator.Fault{Drop: true, Act: true})
	r.expect("uncertain 90")
	r.Tessie.Intercept(nil)
	r.enrollAgain()
	r.expect("active 90")
	r.cancel("a")
	r.expect("restored 80")
}

func TestANewEnrollmentLeavesTheOwnersOwnLimit(t *testing.T) {
	for name, c := range map[string]struct {
		arrange func(*rig)
		want    string
	}{
		"it is now the daily one": {func(r *rig) { r.enrollAgain(`percent":80`, `percent":90`) }, "unchanged 90"},
		"changed unseen, and back later": {func(r *rig) {
			r.setInApp(95)
			r.enrollAgain()
			r.expect("not_daily_limit 95")
			r.setInApp(90)
		}, "not_daily_limit 90"},
		"changed and changed back": {func(r *rig) {
			r.setInApp(85)
			r.poll()
			r.setInApp(90)
			r.enrollAgain()
		}, "not_daily_limit 90"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRaised(t)
			c.arrange(r)
			r.cancel("a")
			r.expect(c.want)
			expect.Equal(t, r.Tessie.Posts(), 1)
		})
	}
}

func TestAnEarlierRaiseIsKeptUntilItIsTakenOver(t *testing.T) {
	r := newRaised(t)
	r.enrollAgain()
	old := r.Now().Add(-time.Hour)
	r.edit(func(c *car, l *life) { c.Updated, l.Offline = old, true })
	r.expect("no_evidence 90")
	r.edit(func(_ *car, l *life) { l.Offline = false })
	r.expect("active 90")
}

func TestANewEnrollmentEndsTheWaitForALostDrive(t *testing.T) {
	r := newRaised(t)
	r.Google.Purge("a-out")
	allDay := simulator.DriveBlock("a-back", "meeting_return", "a", mill, home, r.Today(24), r.Today(48))
	allDay.AllDay = true
	r.Google.Put(allDay)
	r.Until(8)
	r.expect("no_evidence 90")
	r.enrollAgain()
	r.expect("restored 80")
}
