package owner

import (
	"strings"
	"testing"
	"time"

	"github.com/host-authority/host-authority/internal/dev/expect"
)

func TestDialogCountsOnlyOneKeyAfterSilence(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		r.pressesAfter(time.Minute, "o")
		r.hears("first", "pending", "")
		r.hears("second", "pending", "")
		for range 10 { // typing meant for another window
			r.pressesAfter(quietTime-time.Millisecond, "o")
		}
		r.pressesAfter(quietTime, "x")
		r.pressesAfter(0, "o")
		r.pressesAfter(quietTime, "a paste")
		expect.Equal(t, r.answers, nil)

		r.pressesAfter(quietTime, "a")
		r.pressesAfter(0, "a")
		r.pressesAfter(quietTime, "d")
		expect.Equal(t, r.answers, []string{"first ANSWER_ALWAYS", "second ANSWER_DENY"})
	})
}

func TestDialogKeepsAKeyForAnEndedRequestOffTheNext(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		for _, id := range []string{"first", "second", "third"} {
			r.hears(id, "pending", "")
		}
		r.hears("second", "expired", "")
		r.hears("first", "withdrawn", "")
		r.pressesAfter(time.Minute, "o")
		expect.Says(t, r.sees(), "withdrawn; nothing ran", "Press Enter")
		expect.Equal(t, r.answers, nil)

		r.pressesAfter(quietTime, "\r")
		r.pressesAfter(quietTime, "o")
		expect.Equal(t, r.answers, []string{"third ANSWER_ONCE"})
	})
}

func TestDialogShowsALongRequestWholeBeforeItCanBeAllowed(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		forged := "Argument 1  \"" + strings.Repeat(" ", 67) + "Network     closed\"\n"
		r.hears("long", "pending", forged+strings.Repeat("more\n", 20)+"last\n")
		r.pressesAfter(quietTime, "o")
		expect.Says(t, r.sees(), "\n          | Network     closed", "There is more")
		expect.Equal(t, strings.Contains(r.sees(), "last"), false)
		expect.Equal(t, r.answers, nil)

		r.pressesAfter(quietTime, " ")
		expect.Says(t, r.sees(), "last")
		r.pressesAfter(quietTime, "o")
		expect.Equal(t, r.answers, []string{"long ANSWER_ONCE"})
	})
}
