package approval

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/dev/coretest"
	"github.com/host-authority/host-authority/internal/power/harness/registry"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

func question(g *group.Group, id string) *Question {
	return &Question{Group: g, RequestID: id, Subcommand: "shape add", Entry: &registry.Entry{Name: "drawio", Package: "cli-anything-drawio", Version: "1.0"}}
}

func TestTextShowsEachArgumentWholeAndEscaped(t *testing.T) {
	q := question(&group.Group{Folder: "family", JID: "tg:1", Tier: group.Trusted}, "a")
	q.Entry.Network, q.GlobalFlags = true, []string{"--project=a\nNetwork     closed"}
	q.Args = []string{"a\rb", "\x1b[2J", "\u202Etxt.exe", "a\u200Bb", `a\u200bb`, "", "é "}
	const want = `Group       family (tg:1, trusted)
Harness     drawio (cli-anything-drawio 1.0)
Pin         matches the wheel
Network     OPEN
Flag 1      "--project=a\nNetwork     closed"
Subcommand  shape add
Argument 1  "a\rb"
Argument 2  "\x1b[2J"
Argument 3  "\u202etxt.exe"
Argument 4  "a\u200bb"
Argument 5  "a\\u200bb"
Argument 6  ""
Argument 7  "é "
`
	if diff := cmp.Diff(want, q.Text()); diff != "" {
		t.Error(diff)
	}
}

// withDesk runs test on a fake clock. ask returns once the question waits or is refused.
func withDesk(t *testing.T, test func(t *testing.T, d *Desk, ask func(id string) (*Question, <-chan error))) {
	c, _ := coretest.Open(t, coretest.Settings(t))
	g := coretest.AddGroup(t, c, "family", group.Trusted)
	synctest.Test(t, func(t *testing.T) {
		d := NewDesk(c.Log, NewRules(c.DB), 5*time.Minute)
		test(t, d, func(id string) (*Question, <-chan error) {
			q, verdict := question(g, id), make(chan error, 1)
			go func() { verdict <- d.Ask(t.Context(), q, func() error { return nil }) }()
			synctest.Wait()
			return q, verdict
		})
	})
}

func TestWatcherHearsOfEachQuestionAndItsEnd(t *testing.T) {
	withDesk(t, func(t *testing.T, d *Desk, ask func(string) (*Question, <-chan error)) {
		early, _ := ask("early")
		var heard []string
		ctx, stop := context.WithCancel(t.Context())
		var watching sync.WaitGroup
		watching.Go(func() {
			_ = d.Watch(ctx, func(q *Question, state State) error {
				heard = append(heard, fmt.Sprint(q.RequestID, " ", state))
				return nil
			})
		})
		_, verdict := ask("late")
		time.Sleep(5*time.Minute - time.Second)
		if _, err := d.Answer(early.ID, Denied); err != nil {
			t.Error(err)
		}
		if err := <-verdict; refusal.CodeOf(err) != refusal.ApprovalExpired {
			t.Errorf("the unanswered one: %v", err)
		}
		synctest.Wait()
		stop()
		watching.Wait()
		if want := []string{"early pending", "late pending", "early denied", "late expired"}; !slices.Equal(heard, want) {
			t.Errorf("heard %q", heard)
		}
	})
}

func TestOneOfManyAnswersCounts(t *testing.T) {
	withDesk(t, func(t *testing.T, d *Desk, ask func(string) (*Question, <-chan error)) {
		q, verdict := ask("a")
		for _, none := range []State{"", Pending, Expired} {
			if _, err := d.Answer(q.ID, none); err == nil {
				t.Errorf("%q counted as an answer", none)
			}
		}
		var counted atomic.Int32
		var answering sync.WaitGroup
		for range 8 {
			answering.Go(func() {
				if _, err := d.Answer(q.ID, Once); err == nil {
					counted.Add(1)
				}
			})
		}
		if answering.Wait(); counted.Load() != 1 || <-verdict != nil {
			t.Errorf("%d answers counted", counted.Load())
		}
	})
}

func TestAnswerPastTheDeadlineIsRefusedThoughNoTimerFired(t *testing.T) {
	withDesk(t, func(t *testing.T, d *Desk, ask func(string) (*Question, <-chan error)) {
		q, verdict := ask("a")
		q.ExpiresAt = time.Now() // as after the machine slept
		if _, err := d.Answer(q.ID, Once); err == nil || refusal.CodeOf(<-verdict) != refusal.ApprovalExpired {
			t.Error("the answer counted")
		}
	})
}

func TestDeskHoldsItsBoundAndItsRecheck(t *testing.T) {
	withDesk(t, func(t *testing.T, d *Desk, ask func(string) (*Question, <-chan error)) {
		q, _ := ask("first")
		err := d.Ask(t.Context(), question(q.Group, "a"), func() error { return refusal.Denied.Errorf("demoted") })
		if refusal.CodeOf(err) != refusal.Denied {
			t.Errorf("after a failed recheck: %v", err)
		}
		for range MaxPending - 1 {
			ask("more")
		}
		if _, verdict := ask("too-many"); refusal.CodeOf(<-verdict) != refusal.Busy || len(d.Pending()) != MaxPending {
			t.Errorf("%d are pending", len(d.Pending()))
		}
	})
}
