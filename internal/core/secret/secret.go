// Package secret keeps the owner's tokens in the authority's private store,
// which every mount plan and sandbox hides. No RPC writes or returns one.
package secret

import (
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/base/jsondoc"
	"github.com/host-authority/host-authority/internal/core/settings"
)

// Name says what a secret is for.
type Name string

// The names.
const (
	Tessie   Name = "tessie"
	Telegram Name = "telegram"
	Maps     Name = "maps"
	Calendar Name = "calendar"
	Gmail    Name = "gmail"
)

// Names lists every Name.
var Names = []Name{Tessie, Telegram, Maps, Calendar, Gmail}

// MaxBytes bounds a secret as it is given.
const MaxBytes = 16 << 10

// ErrNotSet is why Get has nothing to return.
var ErrNotSet = errors.New("is not set")

// ParseName quotes nothing, in case the owner put the secret itself in its place.
func ParseName(text string) (Name, error) {
	if !slices.Contains(Names, Name(text)) {
		return "", fmt.Errorf("a secret's name is one of %v, and its value is never an argument", Names)
	}
	return Name(text), nil
}

func (n Name) file() string { return "secret-" + string(n) }

// Store is the secrets in the authority's store. It needs no service, and reads
// afresh each time, so a new secret needs no restart.
type Store struct{ dir *heldfs.Dir }

// In returns the secrets in the authority's store dir.
func In(dir *heldfs.Dir) Store { return Store{dir: dir} }

// Get returns the secret, or an error that wraps ErrNotSet.
func (s Store) Get(name Name) (settings.Secret, error) {
	rule := heldfs.Rule{MaxBytes: MaxBytes, Private: true} // check: secret-is-private
	saved, _, err := s.dir.Read(name.file(), rule)
	if errors.Is(err, heldfs.ErrChanged) { // Set has just replaced it
		saved, _, err = s.dir.Read(name.file(), rule)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return "", fmt.Errorf("the secret %s %w; run authority secret set %s", name, ErrNotSet, name)
	}
	if err != nil {
		return "", err
	}
	return Parse(name, saved)
}

// draftFile holds a new secret until it is whole. Only a holder of draftLock touches it.
const draftFile, draftLock = "draft-secret", "draft-lock"

// withDraft runs use once the draft is its own, and empty.
func (s Store) withDraft(use func() error) error {
	lock, err := s.dir.LockWithin(draftLock, time.Minute) // check: secrets-are-set-in-turn
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := s.dir.RemoveAll(draftFile); err != nil { // check: secret-draft-removed
		return err
	}
	return use()
}

// RemoveDraft deletes the copy of a secret that an interrupted Set left, if there is one.
func (s Store) RemoveDraft() error {
	if _, err := s.dir.Lstat(draftFile); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return s.withDraft(s.dir.Sync)
}

// Set stores a secret that Parse returned, in place of any earlier one.
func (s Store) Set(name Name, value settings.Secret) error {
	return s.withDraft(func() error { return s.dir.ReplaceThrough(draftFile, name.file(), []byte(value)) })
}

// Remove deletes the secret, or fails with ErrNotSet.
func (s Store) Remove(name Name) error {
	err := s.dir.Remove(name.file())
	if heldfs.IgnoreMissing(err) != nil {
		return err
	}
	// An earlier Remove may have died before its sync, and "not set" must outlast a power cut too.
	// check: removal-takes-secret-draft, sync-secret-removal
	if err := errors.Join(s.RemoveDraft(), s.dir.Sync()); err != nil {
		return err
	}
	if err != nil {
		return fmt.Errorf("the secret %s %w", name, ErrNotSet)
	}
	return nil
}

// SetAt is when the secret was stored, or the zero time if it is not set.
func (s Store) SetAt(name Name) time.Time {
	info, _ := s.dir.Lstat(name.file())
	return info.Modified
}

var botToken = regexp.MustCompile(`^[0-9]+:[A-Za-z0-9_-]+$`)

// Parse reads a secret as an owner pastes or saves it. Its errors quote none of it.
func Parse(name Name, given []byte) (settings.Secret, error) {
	if len(given) > MaxBytes {
		return "", fmt.Errorf("the secret %s is over %d bytes, which is the limit", name, MaxBytes)
	}
	text, err := jsondoc.Text(given)
	token := strings.TrimSpace(string(text))
	switch {
	case err != nil:
		return "", fmt.Errorf("the secret %s is not text", name)
	case token == "":
		return "", fmt.Errorf("the secret %s is empty", name)
	case name == Calendar, name == Gmail:
		return parseAuthorizedUser(name, text)
	case strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' || r == '"' || r == '\'' }):
		return "", fmt.Errorf("the secret %s holds a space, a quote, a second line or a character outside ASCII; "+
			"give the token alone", name)
	case name == Telegram && !botToken.MatchString(token):
		return "", errors.New("a Telegram bot's token is digits, a colon and letters, as @BotFather gives it")
	}
	return settings.Secret(token), nil
}
