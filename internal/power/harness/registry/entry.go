package registry

import (
	"crypto/sha256"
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
)

// Limits on an entry.
const (
	DefaultTimeout = 60 // seconds
	MaxTimeout     = 120
	maxListed      = 32
)

// Entry is one curated harness. An Entry from this package is valid and is never modified.
type Entry struct {
	Name    string `json:"name"`
	Package string `json:"package"`
	Version string `json:"version"`
	SHA256  string `json:"sha256"`
	// Wheel is where the archive with that hash is kept, if the entry says.
	Wheel string `json:"wheel,omitempty"`
	// InstalledSHA256 is the digest of the whole environment when it was added.
	InstalledSHA256 string   `json:"installed_sha256,omitempty"`
	Command         string   `json:"command"`
	Subcommands     []string `json:"subcommands"`
	GlobalFlags     []string `json:"global_flags,omitempty"`
	ReadPaths       []string `json:"read_paths,omitempty"`
	Network         bool     `json:"network"`
	TimeoutSeconds  int      `json:"timeout"`
}

// Timeout is how long a run may take.
func (e *Entry) Timeout() time.Duration { return time.Duration(e.TimeoutSeconds) * time.Second }

// Digest changes with any field of the entry, and not with how the file is laid out.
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
	nameForm    = newForm(`^[a-z0-9][a-z0-9-]*$`, 31, "1 to 31 lowercase letters, digits or -, not starting with -")
	packageForm = newForm(`(?s).`, 128, "1 to 128 characters")
	versionForm = newForm(`(?s).`, 64, "1 to 64 characters")
	pathForm    = newForm(`^/[^\x00]*$`, 400, "an absolute path of at most 400 characters")
	flagForm    = newForm(`^--?[A-Za-z0-9][A-Za-z0-9_-]*=?$`, 64,
		"a switch such as --json, or a name and = such as --project=")
	subcommandForm = newForm(`^`+subcommandWord+`( `+subcommandWord+`){0,2}$`, 64,
		"one to three words of letters, digits and :._- with one space between them, 64 characters at most")
	digestForm = newForm(`^[0-9a-f]{64}$`, 64, "64 lowercase hexadecimal digits")
)

func (f form) one(node jsondoc.Node) string {
	value, ok := node.String()
	if ok && (utf8.RuneCountInString(value) > f.maxRunes || !f.pattern.MatchString(value)) {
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

var (
	requiredKeys = []string{"name", "package", "version", "sha256", "command", "subcommands"}
	optionalKeys = []string{"wheel", "installed_sha256", "global_flags", "read_paths", "network", "timeout"}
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
		Name:            nameForm.one(members["name"]),
		Package:         packageForm.one(members["package"]),
		Version:         versionForm.one(members["version"]),
		SHA256:          digestForm.one(members["sha256"]),
		Wheel:           pathForm.one(members["wheel"]),
		InstalledSHA256: digestForm.one(members["installed_sha256"]),
		Command:         pathForm.one(members["command"]),
		Subcommands:     subcommandForm.list(members["subcommands"], 1),
		GlobalFlags:     flagForm.list(members["global_flags"], 0),
		ReadPaths:       pathForm.list(members["read_paths"], 0),
		TimeoutSeconds:  timeoutOf(members["timeout"]),
	}
	entry.Network, _ = members["network"].Bool()
	for i, path := range entry.ReadPaths {
		entry.ReadPaths[i] = filepath.Clean(path)
	}
	listing := Listing{Name: entry.Name, Dropped: node.Err()}
	if listing.Dropped == nil {
		listing.Entry = entry
	}
	for _, key := range slices.Sorted(maps.Keys(members)) {
		if key != "env" && !slices.Contains(requiredKeys, key) && !slices.Contains(optionalKeys, key) {
			listing.Ignored = append(listing.Ignored, key)
		}
	}
	return listing
}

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
