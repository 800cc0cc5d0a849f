// Package usage reads a harness's help once, and keeps it for agents to learn
// from. The help is the tool's own word: it is bounded, it stays text, and
// nothing is allowed because of it.
package usage

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/base/printable"
	"github.com/host-authority/host-authority/internal/power/harness/registry"
)

// Bounds on what is kept, in bytes.
const (
	maxText    = 4096
	maxSummary = 160
	maxFile    = 8 << 20
)

// Usage is what a harness's help says.
type Usage struct {
	// SHA256 is the pin of the program that said it.
	SHA256 string `json:"sha256"`
	// Flags is the global flags, named as an entry would list them.
	Flags []Topic `json:"flags"`
	// Commands is the subcommands that have none of their own.
	Commands []Topic `json:"commands"`
}

// Topic is one subcommand or flag.
type Topic struct {
	Name    string `json:"name"`
	Summary string `json:"summary,omitempty"`
	Text    string `json:"text,omitempty"`
}

func (t Topic) bounded() Topic {
	t.Summary = printable.Cut(printable.Line(t.Summary), maxSummary)
	t.Text = printable.Cut(printable.Text(t.Text), maxText)
	return t
}

// Names lists the topics' names.
func Names(topics []Topic) (names []string) {
	for _, topic := range topics {
		names = append(names, topic.Name)
	}
	return names
}

// About returns a topic for each name and no other, with what known says of it.
func About(names []string, known []Topic) []Topic {
	topics := make([]Topic, len(names))
	for i, name := range names {
		topics[i].Name = name
		for _, topic := range known {
			if topic.Name == name {
				topics[i] = topic.bounded() // check: usage-bounded-text
			}
		}
	}
	return topics
}

func fileName(harness string) string { return harness + ".json" }

// Load returns what was saved in dir for the entry's program, which may be nothing.
func Load(dir string, entry *registry.Entry) *Usage {
	var saved Usage
	text, _, err := heldfs.ReadPath(filepath.Join(dir, fileName(entry.Harness())), heldfs.Rule{MaxBytes: maxFile})
	if err != nil || json.Unmarshal(text, &saved) != nil || saved.SHA256 != entry.SHA256 {
		return &Usage{}
	}
	return &saved
}

// Save keeps the usage of the entry's program in dir.
func (u Usage) Save(dir string, entry *registry.Entry) error {
	u.SHA256, u.Commands = entry.SHA256, About(entry.Subcommands, u.Commands)
	text, err := json.Marshal(u, jsontext.WithIndent("  "))
	if err != nil {
		return err
	}
	held, err := heldfs.Ensure(dir)
	if err != nil {
		return err
	}
	defer held.Close()
	return held.Replace(fileName(entry.Harness()), text)
}

// Remove deletes what was saved in dir for the harness.
func Remove(dir, harness string) error {
	err := os.Remove(filepath.Join(dir, filepath.Base(fileName(harness))))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
