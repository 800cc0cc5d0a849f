package owner

import (
	"context"
	"fmt"
	"io"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/host-authority/host-authority/internal/dev/expect"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

// seat is the owner's side of a dialog of 24 rows, on a fake clock.
type seat struct {
	*dialog
	keyboard io.Writer
	answers  []string

	mu      sync.Mutex
	written strings.Builder
}

func (s *seat) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.written.Write(p)
}

func (s *seat) sees() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.written.String()
}

func withDialog(t *testing.T, test func(*testing.T, *seat)) {
	synctest.Test(t, func(t *testing.T) {
		ctx, end := context.WithCancel(t.Context())
		defer end()
		typed, keyboard := io.Pipe()
		defer keyboard.Close()
		s := &seat{keyboard: keyboard}
		s.dialog = &dialog{
			ctx: ctx, screen: s, size: func() (int, int) { return 80, 24 }, keys: make(chan byte, 1), news: make(chan *pb.Approval),
			answer: func(id string, answer pb.Answer) (*pb.Approval, error) {
				s.answers = append(s.answers, fmt.Sprint(id, " ", answer))
				return &pb.Approval{Id: id}, nil
			},
		}
		go s.readKeys(typed) //nolint:errcheck // it ends with the keyboard
		go func() {
			for err := error(nil); err == nil; {
				err = s.next()
			}
		}()
		test(t, s)
	})
}

func (s *seat) hears(id, state, text string) {
	s.news <- &pb.Approval{Id: id, State: state, Text: text, Ending: state + "; nothing ran."}
	synctest.Wait()
}

func (s *seat) pressesAfter(pause time.Duration, keys string) {
	time.Sleep(pause)
	synctest.Wait()
	_, _ = io.WriteString(s.keyboard, keys)
	synctest.Wait()
}

func TestDialogCountsOnlyOneKeyAfterSilence(t *testing.T) {
	withDialog(t, func(t *testing.T, s *seat) {
		s.pressesAfter(time.Minute, "o")
		s.hears("first", "pending", "")
		s.hears("second", "pending", "")
		for range 10 { // typing meant for another window
			s.pressesAfter(quietTime-time.Millisecond, "o")
		}
		s.pressesAfter(quietTime, "x")
		s.pressesAfter(0, "o")
		s.pressesAfter(quietTime, "a paste")
		expect.Equal(t, s.answers, nil)

		s.pressesAfter(quietTime, "a")
		s.pressesAfter(0, "a")
		s.pressesAfter(quietTime, "d")
		expect.Equal(t, s.answers, []string{"first ANSWER_ALWAYS", "second ANSWER_DENY"})
	})
}

func TestDialogKeepsAKeyForAnEndedRequestOffTheNext(t *testing.T) {
	withDialog(t, func(t *testing.T, s *seat) {
		for _, id := range []string{"first", "second", "third"} {
			s.hears(id, "pending", "")
		}
		s.hears("second", "expired", "")
		s.hears("first", "withdrawn", "")
		s.pressesAfter(time.Minute, "o")
		expect.Says(t, s.sees(), "withdrawn; nothing ran", "Press Enter")
		expect.Equal(t, s.answers, nil)

		s.pressesAfter(quietTime, "\r")
		s.pressesAfter(quietTime, "o")
		expect.Equal(t, s.answers, []string{"third ANSWER_ONCE"})
	})
}

func TestDialogShowsALongRequestWholeBeforeItCanBeAllowed(t *testing.T) {
	withDialog(t, func(t *testing.T, s *seat) {
		forged := "Argument 1  \"" + strings.Repeat(" ", 67) + "Network     closed\"\n"
		s.hears("long", "pending", forged+strings.Repeat("more\n", 20)+"last\n")
		s.pressesAfter(quietTime, "o")
		expect.Says(t, s.sees(), "\n          | Network     closed", "There is more")
		expect.Equal(t, strings.Contains(s.sees(), "last"), false)
		expect.Equal(t, s.answers, nil)

		s.pressesAfter(quietTime, " ")
		expect.Says(t, s.sees(), "last")
		s.pressesAfter(quietTime, "o")
		expect.Equal(t, s.answers, []string{"long ANSWER_ONCE"})
	})
}
