package vehicle

import (
	"maps"
	"slices"
	"sync"
)

// doubts is the controls that wait for the owner's finding. The journal is
// searched for them once, when they are first asked for, so that neither a
// start nor a control slows down as it grows.
type doubts struct {
	searching sync.Mutex
	searched  bool

	mu      sync.Mutex
	sending string
	ids     map[string]bool
}

func (d *doubts) begin(id string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.sending = id
}

func (d *doubts) end(id string, uncertain bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.sending = ""
	if uncertain {
		d.ids[id] = true
	}
}

func (d *doubts) settle(id string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.ids, id)
}

func (d *doubts) isSending(id string) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.sending == id
}

// Unresolved returns the ids of the controls that may or may not have happened.
func (b *Broker) Unresolved() ([]string, error) {
	d := &b.doubts
	d.searching.Lock()
	defer d.searching.Unlock()
	var found []*Command
	if !d.searched {
		err := b.journal.Each(func(id string) {
			if entry, _ := b.journal.Read(id); entry.Receipt == nil {
				found = append(found, &Command{ID: id})
			}
		})
		if err != nil {
			return nil, err
		}
		if err := b.describe(found); err != nil {
			return nil, err
		}
		d.searched = true
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, c := range found {
		if c.inDoubt() {
			d.ids[c.ID] = true
		}
	}
	return slices.Sorted(maps.Keys(d.ids)), nil
}
