package registry

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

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

// element is one of the file's harnesses, as written and as read.
type element struct {
	Listing
	raw jsontext.Value
}

// Harness is the name of the harness that the listing is, or is a part of.
func (l *Listing) Harness() string {
	if l.Entry == nil {
		return l.Name
	}
	return l.Entry.Harness()
}

// Whole returns the harness with the subcommands of all its entries, even if its program is gone.
func (f *File) Whole(name string) (Listing, error) {
	listings, err := f.Parse()
	if err != nil {
		return Listing{}, err
	}
	parts := slices.DeleteFunc(slices.Clone(listings), func(l Listing) bool { return l.Harness() != name })
	if len(parts) == 0 {
		return Listing{}, noSuchHarness(listings, name)
	}
	whole := parts[0]
	if whole.Entry == nil {
		return Listing{}, fmt.Errorf("the entry for %s must be corrected in the file: %w", name, whole.Dropped)
	}
	whole.Entry.Name, whole.Entry.PartOf = name, ""
	for _, part := range parts[1:] {
		if part.Entry != nil {
			whole.Entry.Subcommands = append(whole.Entry.Subcommands, part.Entry.Subcommands...)
		}
	}
	return whole, nil
}

func noSuchHarness(listings []Listing, name string) error {
	for _, listing := range listings {
		if listing.Name == name {
			return fmt.Errorf("%s is a part of %s; name that", name, listing.Harness())
		}
	}
	return fmt.Errorf("the registry has no harness %q; see authority harness list", name)
}

// Split returns the entries that a whole harness takes, in order.
func Split(whole *Entry) (parts []*Entry) {
	for rest := whole.Subcommands; len(rest) > 0; {
		part, end := *whole, firstPartLength(rest)
		part.Subcommands, rest = rest[:end], rest[end:]
		if len(parts) > 0 {
			part.Name, part.PartOf = fmt.Sprintf("%s-%d", whole.Name, len(parts)+1), whole.Name
		}
		parts = append(parts, &part)
	}
	return parts
}

// firstPartLength keeps a group of subcommands, such as all of layer, in one entry if it fits.
func firstPartLength(subcommands []string) int {
	if len(subcommands) <= maxListed {
		return len(subcommands)
	}
	group := func(i int) string { return strings.Split(subcommands[i], " ")[0] }
	for end := maxListed; end > 0; end-- {
		if group(end) != group(end-1) {
			return end
		}
	}
	return maxListed
}

// MayBePartOf reports whether Split could give that name to an entry of the harness.
func MayBePartOf(name, harness string) bool {
	number, isLater := strings.CutPrefix(name, harness+"-")
	_, err := strconv.Atoi(number)
	return name == harness || isLater && err == nil
}

// Check returns the entry as the registry would list it, or why any of it could not be used.
func (f *File) Check(entry *Entry) (Listing, error) {
	host := f.lookAtHost()
	if err := host.checkRegistryPath(); err != nil {
		return Listing{}, err
	}
	encoded, err := json.Marshal(entry)
	if err != nil {
		return Listing{}, err
	}
	node, err := jsondoc.Parse(encoded)
	if err != nil {
		return Listing{}, err
	}
	listing := parseEntry(node)
	host.locate(&listing)
	if err := cmp.Or(listing.Dropped, listing.Unusable); err != nil {
		return Listing{}, fmt.Errorf("the entry could not be used: %w", withoutPositions(err))
	}
	return listing, nil
}

// Add writes a whole harness into the registry, which it makes if need be. It
// changes nothing unless each entry would then be usable, and only replaces a
// harness of the same name if told to. The owner's own keys in that one stay.
func (f *File) Add(whole *Entry, replace bool) error {
	if len(whole.Subcommands) == 0 {
		return errors.New("a harness needs at least one subcommand")
	}
	return f.edit(func(elements []element) ([]element, error) {
		isOld := func(e element) bool { return e.Harness() == whole.Name }
		index, old := len(elements), element{}
		if found := slices.IndexFunc(elements, isOld); found >= 0 && replace {
			index, old = found, elements[found]
			elements = slices.DeleteFunc(elements, isOld)
		}
		var added []element
		for _, part := range Split(whole) {
			if slices.ContainsFunc(elements, func(e element) bool { return e.Name == part.Name }) {
				return nil, fmt.Errorf("it already has a harness %s; change that with harness set, "+
					"or give --replace or another name", part.Name)
			}
			listing, err := f.Check(part)
			if err != nil {
				return nil, err
			}
			raw, err := withOwnKeys(part, old)
			if err != nil {
				return nil, err
			}
			added = append(added, element{listing, raw})
		}
		elements = slices.Insert(elements, index, added...)
		usable := slices.DeleteFunc(slices.Clone(elements), func(e element) bool { return e.Entry == nil })
		if len(usable) > maxHarnesses {
			return nil, fmt.Errorf("a registry holds at most %d entries", maxHarnesses)
		}
		return elements, nil
	})
}

// withOwnKeys encodes entry with the keys of old that mean nothing here.
func withOwnKeys(entry *Entry, old element) (jsontext.Value, error) {
	var own map[string]jsontext.Value
	_ = json.Unmarshal(old.raw, &own, jsondoc.Tolerant) // what is no object has no keys
	maps.DeleteFunc(own, func(key string, _ jsontext.Value) bool { return !slices.Contains(old.Ignored, key) })
	return json.Marshal(struct {
		*Entry
		Own map[string]jsontext.Value `json:",embed"`
	}{entry, own}, jsondoc.Tolerant, json.Deterministic(true))
}

// Remove takes out a whole harness, usable or not, and returns the names of its entries.
func (f *File) Remove(name string) (removed []string, err error) {
	err = f.edit(func(elements []element) (kept []element, _ error) {
		var listings []Listing
		for _, e := range elements {
			listings = append(listings, e.Listing)
			if e.Harness() == name {
				removed = append(removed, e.Name)
			} else {
				kept = append(kept, e)
			}
		}
		if len(removed) == 0 {
			return nil, noSuchHarness(listings, name)
		}
		return kept, nil
	})
	return removed, err
}

// edit replaces the file's harnesses by what change makes of them.
func (f *File) edit(change func([]element) ([]element, error)) error {
	if err := f.lookAtHost().checkRegistryPath(); err != nil {
		return err
	}
	path := hostpath.Real(f.config.HarnessRegistry)
	dir, err := heldfs.Ensure(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer dir.Close()
	// Without the lock, one of two simultaneous edits would be lost.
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
	edited, err := rewrite(saved, change)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return dir.Replace(filepath.Base(path), edited)
}

func rewrite(saved []byte, change func([]element) ([]element, error)) ([]byte, error) {
	listings, err := Parse(saved)
	if err != nil {
		return nil, err
	}
	text, err := jsondoc.Text(saved)
	if err != nil {
		return nil, err
	}
	var doc document
	if err := json.Unmarshal(text, &doc, jsondoc.Tolerant); err != nil {
		return nil, err
	}
	elements := make([]element, len(listings))
	for i, listing := range listings {
		elements[i] = element{listing, doc.Harnesses[i]}
	}
	if elements, err = change(elements); err != nil {
		return nil, err
	}
	doc.Harnesses = nil
	for _, e := range elements {
		doc.Harnesses = append(doc.Harnesses, e.raw)
	}
	edited, err := json.Marshal(&doc, jsondoc.Tolerant, jsontext.WithIndent("  "))
	edited = append(edited, '\n')
	if len(edited) > MaxBytes {
		return nil, fmt.Errorf("it would then be %d bytes, and the limit is %d", len(edited), MaxBytes)
	}
	return edited, err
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
