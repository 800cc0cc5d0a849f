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

	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

// rig is the owner's side of a dialog of 24 rows, on a fake clock.
type rig struct {
	*dialog
	keyboard io.Writer
	answers  []string

	mu      sync.Mutex
	written strings.Builder
}

func (r *rig) Write(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.written.Write(p)
}

func (r *rig) sees() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.written.String()
}

func withRig(t *testing.T, test func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) {
		ctx, end := context.WithCancel(t.Context())
		defer end()
		typed, keyboard := io.Pipe()
		defer keyboard.Close()
		r := &rig{keyboard: keyboard}
		r.dialog = &dialog{
			ctx: ctx, screen: r, size: func() (int, int) { return 80, 24 }, keys: make(chan byte, 1), news: make(chan *pb.Approval),
			answer: func(id string, answer pb.Answer) (*pb.Approval, error) {
				r.answers = append(r.answers, fmt.Sprint(id, " ", answer))
				return &pb.Approval{Id: id}, nil
			},
		}
		go r.readKeys(typed) //nolint:errcheck // it ends with the keyboard
		go func() {
			for err := error(nil); err == nil; {
				err = r.next()
			}
		}()
		test(t, r)
	})
}

func (r *rig) hears(id, state, text string) {
	r.news <- &pb.Approval{Id: id, State: state, Text: text, Ending: state + "; nothing ran."}
	synctest.Wait()
}

func (r *rig) pressesAfter(pause time.Duration, keys string) {
	time.Sleep(pause)
	synctest.Wait()
	_, _ = io.WriteString(r.keyboard, keys)
	synctest.Wait()
}
