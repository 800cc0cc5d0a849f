package registry

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/sys/unix"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/base/hostpath"
	"github.com/host-authority/host-authority/internal/base/jsondoc"
)

// document is the file with everything in it kept as the owner wrote it.
type document struct {
	Version   jsontext.Value   `json:"version"`
	Harnesses []jsontext.Value `json:"harnesses"`
	Others    jsontext.Value   `json:",embed"`
}

// Add writes entry into the registry, which it makes if need be. It changes
// nothing unless the entry would then be usable, and only replaces an entry of
// the same name if told to.
func (f *File) Add(entry *Entry, replace bool) error {
	if err := f.checkPath(); err != nil {
		return err
	}
	path := hostpath.Real(f.config.HarnessRegistry)
	dir, err := heldfs.Ensure(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer dir.Close()
	// Without the lock, one of two simultaneous additions would be lost.
	if err := dir.Control("lock", func(fd int) error { return unix.Flock(fd, unix.LOCK_EX) }); err != nil {
		return err
	}
	saved, err := f.read()
	if errors.Is(err, fs.ErrNotExist) {
		saved, err = []byte(`{"version":1,"harnesses":[]}`), nil
	}
	if err != nil {
		return err
	}
	edited, index, err := insertEntry(saved, entry, replace)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	listings, err := Parse(edited)
	if err != nil {
		return fmt.Errorf("with this entry the registry would be %w", err)
	}
	added := &listings[index]
	f.locate(added)
	if added.Dropped != nil {
		return fmt.Errorf("the entry would be dropped: %w", withoutPositions(added.Dropped))
	}
	return dir.Replace(filepath.Base(path), edited)
}

// insertEntry returns the saved registry with entry in it, and its index there.
func insertEntry(saved []byte, entry *Entry, replace bool) (edited []byte, index int, err error) {
	listings, err := Parse(saved)
	if err != nil {
		return nil, 0, err
	}
	text, err := jsondoc.Text(saved)
	if err != nil {
		return nil, 0, err
	}
	var doc document
	if err := json.Unmarshal(text, &doc); err != nil {
		return nil, 0, err
	}
	encoded, err := json.Marshal(entry)
	if err != nil {
		return nil, 0, err
	}
	index = slices.IndexFunc(listings, func(l Listing) bool { return l.Name == entry.Name })
	switch {
	case index < 0:
		index, doc.Harnesses = len(listings), append(doc.Harnesses, encoded)
	case replace:
		doc.Harnesses[index] = encoded
	default:
		return nil, 0, fmt.Errorf("it already has a harness %s; give --replace, or another name", entry.Name)
	}
	edited, err = json.Marshal(&doc, jsontext.WithIndent("  "))
	return append(edited, '\n'), index, err
}

// withoutPositions drops lines and columns, which mean nothing for an entry that is in no file yet.
func withoutPositions(err error) error {
	faults, ok := errors.AsType[jsondoc.Faults](err)
	if !ok {
		return err
	}
	var plain []error
	for _, fault := range faults {
		plain = append(plain, fmt.Errorf("%s: %s", fault.Field, fault.Problem))
	}
	return errors.Join(plain...)
}
