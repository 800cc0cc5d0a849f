package agent

import (
	"testing"
	"time"
)

func TestEveryReplyRaisesAnEvent(t *testing.T) {
	h := newHostEnd(t)
	m, err := openMailbox(h.path)
	if err != nil {
		t.Fatal(err)
	}
	defer m.replies.Close()
	for _, id := range []string{"first", "second", "third"} {
		event := m.nextEvent()
		if err := h.tasks.Create(id, nil); err != nil {
			t.Fatal(err)
		}
		// The bridge moves replies in from another directory.
		if err := h.tasks.Rename(id, h.replies, id); err != nil {
			t.Fatal(err)
		}
		select {
		case <-event:
		case <-time.After(30 * time.Second):
			t.Fatalf("the %s reply raised no event", id)
		}
	}
}
