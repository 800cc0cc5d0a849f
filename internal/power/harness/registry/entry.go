package registry

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"math"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/go-json-experiment/json"

	"github.com/host-authority/host-authority/internal/base/jsondoc"
	"github.com/host-authority/host-authority/internal/base/printable"
	"github.com/host-authority/host-authority/internal/power/harness/program"
)

// Limits on an entry.
const (
	DefaultTimeout = 60 // seconds
	MaxTimeout     = 120
	maxListed      = 32
	maxPathRunes   = 400

	maxNameRunes, maxPackageRunes = 31, 128
	// maxWordRunes bounds a version, a flag and a subcommand.
	maxWordRunes = 64

	minMemoryMiB, maxMemoryMiB = 16, 1 << 20
	minProcesses, maxProcesses = 4, 1 << 14
)

// Entry is one curated harness. An Entry from this package is valid and is never modified.
type Entry struct {
	Name    string `json:"name"`
	Package string `json:"package"`
	Version string `json:"version"`
	SHA256  string `json:"sha256"`
	// Wheel is where the archive with that hash is kept, if the entry says.
	Wheel string `json:"wheel,omitempty"`
	// Files is the file or directory with that digest, for a program that has no wheel.
	Files string `json:"files,omitempty"`
	// InstalledSHA256 is the digest of the whole environment when it was added.
	InstalledSHA256 string   `json:"installed_sha256,omitempty"`
	Command         string   `json:"command"`
	Subcommands     []string `json:"subcommands"`
	GlobalFlags     []string `json:"global_flags,omitempty"`
	ReadPaths       []string `json:"read_paths,omitempty"`
	Network         bool     `json:"network"`
	TimeoutSeconds  int      `json:"timeout"`
	// Path is where the harness looks for programs first.
	Path []string `json:"path,omitempty"`
	// MemoryMiB and Processes are zero for the sandbox's defaults.
	MemoryMiB int `json:"memory_mib,omitzero"`
	Processes int `json:"processes,omitzero"`
	// PartOf names the entry that this one continues with more subcommands.
	PartOf string `json:"part_of,omitempty"`
}

// Harness is the name of the first of the entries that make up one harness.
func (e *Entry) Harness() string { return cmp.Or(e.PartOf, e.Name) }

// Locate finds the entry's installation. On an error it still returns what it found.
func (e *Entry) Locate() (*program.Installation, error) {
	readPaths := e.ReadPaths
	if e.Files != "" {
		readPaths = slices.Concat(readPaths, []string{e.Files})
	}
	return program.Locate(e.Command, readPaths, e.Path...)
}

// Timeout is how long a run may take.
func (e *Entry) Timeout() time.Duration { return time.Duration(e.TimeoutSeconds) * time.Second }

// Digest changes with any field of the entry, and not with how the file is laid out.
// Rules store it, so a new field must be left out while it is empty.
func (e *Entry) Digest() [sha256.Size]byte {
	encoded, _ := json.Marshal(e) // it was decoded from JSON
	return sha256.Sum256(encoded)
}

// Allows says why the entry does not list this call, if it does not.
func (e *Entry) Allows(subcommand string, globalFlags []string) error {
	if !slices.Contains(e.Subcommands, subcommand) {
		return fmt.Errorf("harness %s does not list the subcommand %q", e.Name, subcommand)
	}
	for _, flag := range globalFlags {
		listed := flag
		if name, _, hasValue := strings.Cut(flag, "="); hasValue {
			listed = name + "="
		}
		if !slices.Contains(e.GlobalFlags, listed) {
			return fmt.Errorf("harness %s does not list the global flag %q", e.Name, listed)
		}
	}
	return nil
}

// A form is what a string must look like.
type form struct {
	pattern  *regexp.Regexp
	maxRunes int
	wants    string // completes "must be"
}

func newForm(pattern string, maxRunes int, wants string) form {
	return form{regexp.MustCompile(pattern), maxRunes, wants}
}

const subcommandWord = `[A-Za-z0-9][A-Za-z0-9:._-]*`

var (
	nameForm = newForm(`^[a-z0-9][a-z0-9-]*$`, maxNameRunes,
		fmt.Sprintf("1 to %d lowercase letters, digits or -, not starting with -", maxNameRunes))
	packageForm = newForm(`(?s).`, maxPackageRunes, fmt.Sprintf("1 to %d characters", maxPackageRunes))
	versionForm = newForm(`(?s).`, maxWordRunes, fmt.Sprintf("1 to %d characters", maxWordRunes))
	pathForm    = newForm(`^/[^\x00]*$`, maxPathRunes,
		fmt.Sprintf("an absolute path of at most %d characters", maxPathRunes))
	flagForm = newForm(`^--?[A-Za-z0-9][A-Za-z0-9_-]*=?$`, maxWordRunes,
		"a switch such as --json, or a name and = such as --project=")
	subcommandForm = newForm(`^`+subcommandWord+`( `+subcommandWord+`){0,2}$`, maxWordRunes,
		fmt.Sprintf("one to three words of letters, digits and :._- with one space between them, %d characters at most",
			maxWordRunes))
	digestForm = newForm(`^[0-9a-f]{64}$`, 64, "64 lowercase hexadecimal digits")
)

func (f form) fits(value string) bool {
	return utf8.RuneCountInString(value) <= f.maxRunes && f.pattern.MatchString(value)
}

func (f form) one(node jsondoc.Node) string {
	value, ok := node.String()
	if ok && !f.fits(value) {
		node.Faultf("%s must be %s", printable.Quote(printable.Cut(value, 80)), f.wants)
	}
	return value
}

func (f form) list(node jsondoc.Node, least int) (values []string) {
	elements, ok := node.Array()
	if ok && (len(elements) < least || len(elements) > maxListed) {
		node.Faultf("lists %d, and must list %d to %d", len(elements), least, maxListed)
		return nil
	}
	for _, element := range elements {
		if value := f.one(element); !slices.Contains(values, value) {
			values = append(values, value)
		}
	}
	return values
}

// The contract's keys. A fault in one of them costs the entry.
var (
	requiredKeys = []string{"name", "package", "version", "sha256", "command", "subcommands"}
	optionalKeys = []string{"network", "timeout", "env"}
)

// parseEntry reads one element of harnesses. A key that it does not know is
// ignored, as the contract has it, but is reported in case it is misspelt.
func parseEntry(node jsondoc.Node) Listing {
	node = node.Isolate()
	members, ok := node.Members(requiredKeys...)
	if !ok {
		return Listing{Dropped: node.Err()}
	}
	members["env"].Faultf("is forbidden: a harness gets the sandbox's fixed environment and no credentials")
	entry := &Entry{
		Name:           nameForm.one(members["name"]),
		Package:        packageForm.one(members["package"]),
		Version:        versionForm.one(members["version"]),
		SHA256:         digestForm.one(members["sha256"]),
		Command:        pathForm.one(members["command"]),
		Subcommands:    subcommandForm.list(members["subcommands"], 1),
		TimeoutSeconds: timeoutOf(members["timeout"]),
	}
	entry.Network, _ = members["network"].Bool()
	listing := Listing{Name: entry.Name, Dropped: node.Err()}
	if listing.Dropped == nil {
		listing.Entry = entry
	}
	for _, key := range slices.Sorted(maps.Keys(members)) {
		if slices.Contains(requiredKeys, key) || slices.Contains(optionalKeys, key) {
			continue
		}
		// The contract knows none of our keys, so a fault in one costs only that key.
		value, extended := members[key].Isolate(), *entry
		if !extended.extend(key, value) {
			listing.Ignored = append(listing.Ignored, key)
		} else if err := value.Err(); err != nil {
			listing.Unusable = errors.Join(listing.Unusable, err)
		} else {
			*entry = extended
		}
	}
	if members["installed_sha256"].Present() && entry.InstalledSHA256 == "" {
		entry.Wheel = "" // or else the pin would pass with less checked than the entry asks
	}
	return listing
}

// extend reads one of the keys that we add to the contract's, and reports whether key is one.
func (e *Entry) extend(key string, value jsondoc.Node) bool {
	switch key {
	case "wheel":
		e.Wheel = pathForm.one(value)
	case "files":
		e.Files = pathForm.one(value)
	case "installed_sha256":
		e.InstalledSHA256 = digestForm.one(value)
	case "global_flags":
		e.GlobalFlags = flagForm.list(value, 0)
	case "read_paths":
		e.ReadPaths = pathsOf(value)
	case "path":
		e.Path = pathsOf(value)
	case "memory_mib":
		e.MemoryMiB, _ = value.Int(minMemoryMiB, maxMemoryMiB)
	case "processes":
		e.Processes, _ = value.Int(minProcesses, maxProcesses)
	case "part_of":
		e.PartOf = nameForm.one(value)
	default:
		return false
	}
	return true
}

func pathsOf(node jsondoc.Node) []string {
	paths := pathForm.list(node, 0)
	for i, path := range paths {
		paths[i] = filepath.Clean(path)
	}
	return paths
}

// IsSubcommand reports whether an entry could list words.
func IsSubcommand(words string) bool { return subcommandForm.fits(words) }

func timeoutOf(node jsondoc.Node) int {
	if !node.Present() {
		return DefaultTimeout
	}
	var seconds float64
	if node.IsNull() || json.Unmarshal(node.Raw(), &seconds) != nil || seconds != math.Trunc(seconds) {
		node.Faultf("must be a whole number of seconds")
	}
	return int(min(max(seconds, 1), MaxTimeout))
}
