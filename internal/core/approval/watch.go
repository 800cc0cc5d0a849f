package approval

import (
	"context"
	"slices"
)

func (d *Desk) signalChange() {
	close(d.changed)
	d.changed = make(chan struct{})
}

// Pending returns the waiting questions, oldest first.
func (d *Desk) Pending() []*Question {
	d.mu.Lock()
	defer d.mu.Unlock()
	questions := make([]*Question, len(d.pending))
	for i, t := range d.pending {
		questions[i] = t.Question
	}
	return questions
}

// Watch tells of each pending question, then of each that arrives, and of how
// each of those ends. A slow watcher holds nothing up: it just never hears of a
// question that came and went meanwhile.
func (d *Desk) Watch(ctx context.Context, tell func(Status) error) error {
	var told []*ticket
	for {
		var news []Status
		d.mu.Lock()
		for _, t := range told {
			if t.State != Pending {
				news = append(news, t.Status)
			}
		}
		for _, t := range d.pending {
			if !slices.Contains(told, t) {
				news = append(news, t.Status)
			}
		}
		changed := d.changed
		told = slices.Clone(d.pending)
		d.mu.Unlock()
		for _, status := range news {
			if err := tell(status); err != nil {
				return err
			}
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Attend notes, until leave is called, that a channel shows questions to the owner.
func (d *Desk) Attend() (leave func()) {
	d.attendants.Add(1)
	return func() { d.attendants.Add(-1) }
}

// Attended reports whether any channel shows questions to the owner.
func (d *Desk) Attended() bool { return d.attendants.Load() > 0 }
