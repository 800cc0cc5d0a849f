// Package registry reads the owner's list of curated harnesses. It fails
// closed: a fault in the file empties the registry, and a fault in an entry
// costs that entry.
package registry

import (
	"bytes"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"sync/atomic"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/base/hostpath"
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
	root, err := jsondoc.Parse(saved)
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
	last   atomic.Pointer[parsed]
}

type parsed struct {
	saved    []byte
	listings []Listing
	err      error
}

// At returns the registry that the settings name.
func At(config *settings.Settings) *File { return &File{config: config} }

// Load returns every entry with its installation, or with why it was dropped.
// An error is why the registry is empty.
func (f *File) Load() ([]Listing, error) {
	places := placesOf(f.config)
	listings, err := f.read(places)
	listings = slices.Clone(listings)
	for i := range listings {
		places.locate(&listings[i])
	}
	return listings, err
}

// Find returns the usable entry with that name, or why there is none.
func (f *File) Find(name string) (Listing, error) {
	places := placesOf(f.config)
	listings, err := f.read(places)
	if err != nil {
		return Listing{}, fmt.Errorf("the registry is empty: %w", err)
	}
	err = fmt.Errorf("the registry has no harness %q", name)
	for _, listing := range listings {
		if listing.Name != name {
			continue
		}
		if places.locate(&listing); listing.Dropped == nil {
			return listing, nil
		}
		if err = fmt.Errorf("the entry for %q was dropped: %w", name, listing.Dropped); listing.Entry != nil {
			break
		}
	}
	return Listing{}, err
}

func (f *File) read(places places) ([]Listing, error) {
	if err := f.checkPath(places); err != nil {
		return nil, err
	}
	saved, err := f.saved()
	if err != nil {
		return nil, err
	}
	last := f.last.Load()
	if last == nil || !bytes.Equal(last.saved, saved) {
		last = &parsed{saved: saved}
		if last.listings, err = Parse(saved); err != nil {
			last.err = fmt.Errorf("%s: %w", f.config.HarnessRegistry, err)
		}
		f.last.Store(last)
	}
	return last.listings, last.err
}

// checkPath refuses a path at which no registry may be.
func (f *File) checkPath(places places) error {
	switch path := f.config.HarnessRegistry; {
	case path == "":
		return ErrOff
	case !filepath.IsAbs(path):
		return fmt.Errorf("TALOS_CLI_ANYTHING_REGISTRY is %q; it must be an absolute path", path)
	default:
		return places.refuseWritable(hostpath.Places(path))
	}
}

func (f *File) saved() ([]byte, error) {
	path, rule := f.config.HarnessRegistry, heldfs.Rule{MaxBytes: MaxBytes}
	saved, info, err := heldfs.ReadPath(path, rule)
	if errors.Is(err, heldfs.ErrChanged) { // an edit must not cost a request for another entry
		saved, info, err = heldfs.ReadPath(path, rule)
	}
	if err == nil && info.Mode&0o002 != 0 {
		return nil, fmt.Errorf("anyone may write %s; run chmod o-w on it", path)
	}
	return saved, err
}

// Protected lists the paths that agents must never be able to write: the
// registry, and each entry's program, installation and wheel, under every name
// and link that leads to them. Some may not exist yet.
func Protected(config *settings.Settings) []string {
	if !filepath.IsAbs(config.HarnessRegistry) {
		return nil
	}
	paths := hostpath.Places(config.HarnessRegistry)
	listings, _ := At(config).Load() // an empty registry runs nothing
	for _, listing := range listings {
		if listing.Entry != nil {
			paths = append(paths, listing.route()...)
		}
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}
