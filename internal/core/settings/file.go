package settings

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"unicode/utf8"

	"al.essio.dev/pkg/shellescape"
	"github.com/hashicorp/go-envparse"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/base/hostpath"
	"github.com/host-authority/host-authority/internal/base/jsondoc"
)

const (
	// fileName is the settings file beneath $XDG_CONFIG_HOME.
	fileName     = "host-authority/env"
	maxFileBytes = 64 << 10
)

// pathVariables must be absolute in the file, which no shell expands and which
// is read from any working directory.
var pathVariables = []string{
	"DATA_DIR", "AUTHORITY_IPC_DIR", "AUTHORITY_RUN_DIR",
	"MOUNT_ALLOWLIST_PATH", "ONECLI_API_KEY_FILE", "SSL_CERT_FILE",
}

// unusedVariables draw no warning, since owners set them along with HTTPS_PROXY.
var unusedVariables = []string{"HTTP_PROXY", "http_proxy", "ALL_PROXY", "all_proxy"}

// lineEnds keeps a comment that ends in a lone CR from hiding the rest of the file.
var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// cutValue matches a setting whose unquoted # is likely part of its value, as in
// a password or "Mill Rd #4". The parser would drop the rest as a comment.
var cutValue = regexp.MustCompile(`(?m)^([^#=\n]*)=[^#'"\n]*([^#'" \n]#|#\d)`)

// File is the settings file as it was read. One that does not exist is empty.
type File struct {
	path   string
	text   []byte
	values map[string]string
}

// ReadFile reads the settings file at path. Its errors quote no value.
func ReadFile(path string) (*File, error) {
	f := &File{path: path}
	saved, _, err := heldfs.ReadPath(path, heldfs.Rule{MaxBytes: maxFileBytes})
	if path == "" || errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return f, nil
	}
	if err == nil {
		f.text, err = jsondoc.Text(saved)
	}
	if err == nil {
		f.values, err = parse(string(f.text))
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read the settings in %s: %w", path, err)
	}
	return f, nil
}

func parse(text string) (map[string]string, error) {
	text = lineEnds.Replace(text)
	values, err := envparse.Parse(strings.NewReader(text))
	if err != nil {
		return nil, err
	}
	if cut := cutValue.FindStringSubmatch(text); cut != nil { // check: cut-setting-refused
		return nil, fmt.Errorf("%s has a # in its value; put the value in quotes, or spaces around the # of a comment",
			strings.TrimSpace(cut[1]))
	}
	for name, value := range values {
		// The parser cuts the last byte off a value that ends outside ASCII just before a comment.
		if !utf8.ValidString(value) { // check: cut-character-refused
			return nil, fmt.Errorf("%s is not UTF-8, or needs its comment on a line of its own", name)
		}
	}
	return values, nil
}

// Has reports whether the file gives the variable a value.
func (f *File) Has(variable string) bool { return lookUp(variable, f.get) != "" }

func (f *File) get(name string) string { return f.values[name] }

// strays lists the names that are no setting.
func (f *File) strays() []string {
	known := slices.Concat(
		slices.Collect(maps.Values(variables)), slices.Collect(maps.Keys(new(Settings).flagless())),
		slices.Collect(maps.Values(otherSpelling)), unusedVariables)
	return slices.DeleteFunc(slices.Sorted(maps.Keys(f.values)), func(name string) bool {
		return slices.Contains(known, name)
	})
}

// Save writes the file with each of values in the place of its earlier line, or
// else at the end. Every other line stays as it is.
func (f *File) Save(values map[string]string) error {
	text := string(f.text)
	if text == "" {
		text = "# Settings of authority and ipc-bridge. Restart both after a change.\n"
	}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		line := name + "=" + shellescape.Quote(values[name])
		earlier := regexp.MustCompile(`(?m)^[ \t]*(export )?` + name + `[ \t]*=[^\r\n]*`)
		if earlier.MatchString(text) {
			text = earlier.ReplaceAllLiteralString(text, line)
		} else {
			text = strings.TrimSuffix(text, "\n") + "\n" + line + "\n"
		}
	}
	read, err := parse(text)
	if err != nil {
		return fmt.Errorf("a setting cannot be written to %s: %w", f.path, err)
	}
	for name, value := range values {
		if read[name] != value { // check: saved-setting-in-force
			return fmt.Errorf("a later line of %s would override %s; remove that line", f.path, name)
		}
	}
	path := hostpath.Real(f.path) // a link into the owner's dotfiles stays a link
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	dir, err := heldfs.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Replace(filepath.Base(path), []byte(text))
}
