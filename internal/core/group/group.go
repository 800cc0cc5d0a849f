// Package group knows who is asking: which chat each folder is registered to,
// and how far the owner trusts it.
package group

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/host-authority/host-authority/internal/base/printable"
	"github.com/host-authority/host-authority/internal/wire/ipc"
)

// Limits on what the owner or a host plugin registers.
const (
	maxJIDBytes    = 256
	maxNameBytes   = 1024
	maxConfigBytes = 64 << 10
	// A config that only just parses would not once it is nested in main's snapshot.
	maxConfigDepth = 32
)

// Tier is how far a group is trusted. Greater is more; the zero value is least.
type Tier int

// The tiers.
const (
	Untrusted Tier = iota
	Trusted
	Main
)

func (t Tier) String() string { return [...]string{"untrusted", "trusted", "main"}[t] }

// ParseTier is the inverse of String.
func ParseTier(name string) (Tier, error) {
	for tier := range Main + 1 {
		if tier.String() == name {
			return tier, nil
		}
	}
	return Untrusted, fmt.Errorf("tier %q is not main, trusted or untrusted", name)
}

// ID names one registration. A folder that is removed and added again gets a
// new one, so what belongs to an ID is never inherited.
type ID int64

// Group is one registration. A *Group from the Registry is never modified.
type Group struct {
	ID      ID
	Folder  string
	JID     string
	Tier    Tier
	Name    string
	AddedAt time.Time

	// These two are the host's own, and only pass through to main's snapshot.
	ContainerConfig string // a JSON object, or empty
	RequiresTrigger *bool

	// vacatedAt is when the folder's previous registration ended, if it had one.
	vacatedAt time.Time
}

// WasRegisteredAt is false for a time when the folder belonged to an earlier registration.
func (g *Group) WasRegisteredAt(t time.Time) bool {
	return g.vacatedAt.UnixNano() == 0 || t.After(g.vacatedAt)
}

// Check says what keeps g from being registered, whatever else is.
func (g *Group) Check() error {
	if err := ipc.CheckFolder(g.Folder); err != nil {
		return fmt.Errorf("folder %q: %w", g.Folder, err)
	}
	return errors.Join(CheckJID(g.JID), checkName(g.Name), CheckConfig(g.ContainerConfig))
}

// CheckConfig says why text cannot be a container config, if it cannot.
func CheckConfig(text string) error {
	config := jsontext.Value(text)
	valid := text == "" || len(text) <= maxConfigBytes && config.Kind() == jsontext.KindBeginObject && config.IsValid()
	for decoder := jsontext.NewDecoder(strings.NewReader(text)); valid; valid = decoder.StackDepth() <= maxConfigDepth {
		if _, err := decoder.ReadToken(); errors.Is(err, io.EOF) {
			return nil
		}
	}
	return fmt.Errorf("the container config must be a JSON object of at most %d bytes and %d levels",
		maxConfigBytes, maxConfigDepth)
}

// CheckJID says why jid cannot name a chat, if it cannot.
func CheckJID(jid string) error {
	if jid == "" || len(jid) > maxJIDBytes || jid != strings.TrimSpace(jid) || jid != printable.Line(jid) {
		return fmt.Errorf("a JID is 1 to %d bytes of visible text with no space around it", maxJIDBytes)
	}
	return nil
}

func checkName(name string) error {
	if len(name) > maxNameBytes || name != strings.ToValidUTF8(name, "") {
		return fmt.Errorf("a name is at most %d bytes of UTF-8", maxNameBytes)
	}
	return nil
}
