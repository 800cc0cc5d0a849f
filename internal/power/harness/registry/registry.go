// Package registry reads the owner's list of curated harnesses. It fails
// closed: a fault in the file empties the registry, and a fault in an entry
// drops that entry.
package registry

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"sync"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/base/jsondoc"
	"github.com/host-authority/host-authority/internal/core/settings"
	"github.com/host-authority/host-authority/internal/power/harness/program"
)

// Limits on the file.
const (
	MaxBytes     = 32 << 10
	maxHarnesses = 32
)

// ErrOff is why there is no registry while its path is not set.
var ErrOff = errors.New("harnesses are off; set TALOS_CLI_ANYTHING_REGISTRY to the registry's absolute path")

// Listing is one element of the file's harnesses, usable or not.
type Listing struct {
	// Name is as written, so in a dropped entry it may be anything.
	Name string
	// Entry is nil if the element breaks a rule of the format.
	Entry *Entry
	// Installation is nil until the entry's program has been looked for.
	Installation *program.Installation
	// Hidden is what the harness may not see, whatever it needs.
	Hidden []string
	// Dropped is why the entry cannot be used, or nil.
	Dropped error
	// Ignored lists the keys that mean nothing here.
	Ignored []string
	// Unusable is what is wrong with the keys that were left out for their values.
	Unusable error
	// Zone is the authority's time zone, if it has one of its own.
	Zone string
	// FileDigest is the SHA-256 of the file that Load or Find read, in lowercase hexadecimal.
	FileDigest string
}

// Parse reads a saved registry without looking at anything that it names.
func Parse(saved []byte) ([]Listing, error) {
	elements, err := elementsOf(saved)
	if err != nil {
		return nil, err
	}
	listings := make([]Listing, len(elements))
	var names []string
	for i, element := range elements {
		listing := parseEntry(element)
		switch {
		case listing.Dropped != nil:
		case slices.Contains(names, listing.Name):
			listing.Entry, listing.Dropped = nil, errors.New("an earlier entry has the same name")
		case len(names) == maxHarnesses:
			listing.Entry, listing.Dropped = nil, fmt.Errorf("a registry holds at most %d harnesses", maxHarnesses)
		default:
			names = append(names, listing.Name)
		}
		listings[i] = listing
	}
	return listings, nil
}

func elementsOf(saved []byte) ([]jsondoc.Node, error) {
	if len(saved) > MaxBytes {
		return nil, fmt.Errorf("%w: %d bytes, and the limit is %d", heldfs.ErrTooLarge, len(saved), MaxBytes)
	}
	root, err := jsondoc.ParseInParts(saved)
	if err != nil {
		return nil, err
	}
	members, _ := root.Members()
	if members != nil && (!members["version"].Present() || !members["harnesses"].Present()) {
		root.Faultf(`a registry has the keys "version" and "harnesses"`)
	}
	if version := string(members["version"].Raw()); version != "1" && version != "1.0" {
		members["version"].Faultf("must be 1")
	}
	elements, _ := members["harnesses"].Array()
	return elements, root.Err()
}

// File is the registry on disk. Every call reads it anew, so an edit applies at once.
type File struct {
	config *settings.Settings
	seen   func(digest string) error

	mu         sync.Mutex // keeps the calls of seen in the order of the reads
	lastDigest string     // the last that seen accepted
}

// At returns the registry that the settings name. Unless seen is nil, Load and
// Find call it with the file's SHA-256 whenever that differs from the last one
// it accepted, even if the file is invalid. An error from seen refuses the read.
func At(config *settings.Settings, seen func(digest string) error) *File {
	return &File{config: config, seen: seen}
}

// Load returns every entry with its installation, or with why it was dropped.
// An error is why the registry is empty.
func (f *File) Load() ([]Listing, error) {
	host := f.lookAtHost()
	listings, err := f.parse(host)
	for i := range listings {
		host.locate(&listings[i])
	}
	return listings, err
}

// Find returns the usable entry with that name, or why there is none.
func (f *File) Find(name string) (Listing, error) {
	host := f.lookAtHost()
	listings, err := f.parse(host)
	if err != nil {
		return Listing{}, fmt.Errorf("the registry is empty: %w", err)
	}
	err = fmt.Errorf("the registry has no harness %q", name)
	for _, listing := range listings {
		if listing.Name != name {
			continue
		}
		host.locate(&listing)
		if listing.Dropped == nil {
			return listing, nil
		}
		err = fmt.Errorf("the entry for %q was dropped: %w", name, listing.Dropped)
		if listing.Entry != nil {
			break // any later entry of this name is a repeat
		}
	}
	return Listing{}, err
}

// Parse is Load without a look at anything that the entries name.
func (f *File) Parse() ([]Listing, error) { return f.parse(f.lookAtHost()) }

func (f *File) parse(host *host) ([]Listing, error) {
	if err := host.checkRegistryPath(); err != nil {
		return nil, err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	saved, err := f.read()
	if err != nil {
		return nil, err
	}
	digest := fmt.Sprintf("%x", sha256.Sum256(saved))
	if f.seen != nil && digest != f.lastDigest {
		if err := f.seen(digest); err != nil {
			return nil, err
		}
		f.lastDigest = digest
	}
	listings, err := Parse(saved)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", f.config.HarnessRegistry, err)
	}
	for i := range listings {
		listings[i].FileDigest = digest
	}
	return listings, nil
}

// checkRegistryPath refuses a path at which no registry may be.
func (h *host) checkRegistryPath() error {
	path := h.config.HarnessRegistry
	if path == "" {
		return ErrOff
	}
	if !filepath.IsAbs(path) {
		return fmt.Errorf("TALOS_CLI_ANYTHING_REGISTRY is %q; it must be an absolute path", path)
	}
	return h.checkAgentsCannotWrite(h.stepsTo(path))
}

func (f *File) read() ([]byte, error) {
	path, rule := f.config.HarnessRegistry, heldfs.Rule{MaxBytes: MaxBytes}
	saved, info, err := heldfs.ReadPath(path, rule)
	if errors.Is(err, heldfs.ErrChanged) { // the owner has just saved an edit
		saved, info, err = heldfs.ReadPath(path, rule)
	}
	if err == nil && info.Mode&0o002 != 0 {
		return nil, fmt.Errorf("anyone may write %s; run chmod o-w on it", path)
	}
	return saved, err
}
