package pin

import (
	"archive/zip"
	"bufio"
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/host-authority/host-authority/internal/power/harness/program"
	"github.com/host-authority/host-authority/internal/power/harness/registry"
)

// maxShown is how many differences an error spells out.
const maxShown = 10

// ErrNoWheel is why an entry that does not say where its wheel is cannot be verified.
var ErrNoWheel = errors.New("the entry names no wheel")

// Fill pins an entry that has its Command: to its Wheel, once the installed files
// match that, or else to its files. A missing name is taken from the package's.
func Fill(entry *registry.Entry) error {
	if entry.Wheel == "" {
		return fillFromFiles(entry)
	}
	w, err := openWheel(entry.Wheel)
	if err != nil {
		return err
	}
	defer w.file.Close()
	entry.Package, entry.Version, entry.SHA256 = w.name, w.version, w.sha256
	entry.Name = cmp.Or(entry.Name, defaultName(w.name))
	installation, err := entry.Locate()
	if err != nil {
		return err
	}
	if installation.Environment == "" && program.HoldsHome(installation.Prefix()) {
		return fmt.Errorf("%s was installed for the user, where a sandbox's Python does not look; "+
			"install it in a virtual environment", entry.Command)
	}
	if err := w.compare(installation); err != nil {
		return err
	}
	entry.InstalledSHA256, err = digestOf(installation)
	return err
}

// Verify checks the entry's wheel against its hash, the installed files against
// the wheel, and the rest of the environment against its digest in the entry. For
// a program with no wheel, it checks the files against their digest.
func Verify(entry *registry.Entry, installation *program.Installation) error {
	if entry.Wheel == "" && entry.Files != "" {
		return verifyFiles(entry, installation)
	}
	if entry.Wheel == "" {
		return ErrNoWheel
	}
	w, err := openWheel(entry.Wheel)
	if err != nil {
		return err
	}
	defer w.file.Close()
	switch {
	case w.sha256 != entry.SHA256:
		return fmt.Errorf("%s has sha256 %s, not the pinned %s", entry.Wheel, w.sha256, entry.SHA256)
	case normalizedName(w.name) != normalizedName(entry.Package) || w.version != entry.Version:
		return fmt.Errorf("the wheel holds %s %s, not %s %s", w.name, w.version, entry.Package, entry.Version)
	}
	if err := w.compare(installation); err != nil || entry.InstalledSHA256 == "" {
		return err
	}
	digest, err := digestOf(installation)
	if err == nil && digest != entry.InstalledSHA256 {
		return errors.New("the wheel's files match, but a dependency, a compiled file or something else " +
			"in the environment has changed since it was added; " + adviseRepin(entry))
	}
	return err
}

func defaultName(packageName string) string {
	return strings.TrimPrefix(normalizedName(filepath.Base(packageName)), "cli-anything-")
}

// digestOf is empty for a program that has no environment of its own.
func digestOf(installation *program.Installation) (string, error) {
	if installation.Environment == "" {
		return "", nil
	}
	digest, err := program.DigestTree(installation.Environment)
	return fmt.Sprintf("%x", digest[:]), err
}

// compare says how the installation differs from the wheel, if it does.
func (w *wheel) compare(installation *program.Installation) error {
	sites := installation.SitePackages()
	found := slices.IndexFunc(sites, func(site string) bool {
		_, err := os.Stat(filepath.Join(site, w.distInfo))
		return err == nil
	})
	if found < 0 {
		return fmt.Errorf("%s %s is not installed under %s; "+
			"install this wheel in a virtual environment and name the command in its bin",
			w.name, w.version, installation.Prefix())
	}
	site := sites[found]

	var differences []string
	installed, packages := map[string]bool{}, map[string]bool{} // the wheel's files and package directories
	for _, member := range w.members {
		if strings.HasPrefix(member.Name, w.distInfo+"/RECORD") {
			continue // installers rewrite it
		}
		path, scheme := w.destination(member.Name, site, installation.Prefix())
		if path == "" {
			continue
		}
		installed[path] = true
		dir := filepath.Dir(path)
		if scheme == "purelib" && dir != site && !strings.HasPrefix(member.Name, w.distInfo) {
			packages[dir] = true
		}
		if err := compareMember(member, path, scheme == "scripts"); err != nil {
			differences = append(differences, err.Error())
		}
	}
	// A stray file can shadow a module, as x.so and x/__init__.py do x.py.
	for _, dir := range slices.Sorted(maps.Keys(packages)) {
		entries, _ := os.ReadDir(dir) // its members were reported above
		for _, entry := range entries {
			path := filepath.Join(dir, entry.Name())
			if !installed[path] && (!entry.IsDir() || installed[path+".py"] && !packages[path]) {
				differences = append(differences, path+" is not in the wheel")
			}
		}
	}
	if command := installation.Executable; !installed[command] {
		if err := compareLauncher(command, site, w.distInfo); err != nil {
			differences = append(differences, err.Error())
		}
	}
	if extra := len(differences) - maxShown; extra > 0 {
		differences = append(differences[:maxShown], fmt.Sprintf("and %d more", extra))
	}
	if len(differences) > 0 {
		return fmt.Errorf("the installation does not match the wheel: %s", strings.Join(differences, "; "))
	}
	return nil
}

// destination is where an installer puts the member, or empty for a C header.
func (w *wheel) destination(member, site, prefix string) (path, scheme string) {
	rest, isData := strings.CutPrefix(member, strings.TrimSuffix(w.distInfo, ".dist-info")+".data/")
	if !isData {
		return filepath.Join(site, member), "purelib"
	}
	scheme, rest, _ = strings.Cut(rest, "/")
	switch scheme {
	case "purelib", "platlib":
		return filepath.Join(site, rest), "purelib"
	case "scripts":
		return filepath.Join(prefix, "bin", rest), scheme
	case "data":
		return filepath.Join(prefix, rest), scheme
	}
	return "", scheme
}

func compareMember(member *zip.File, path string, script bool) error {
	contents, err := member.Open()
	if err != nil {
		return fmt.Errorf("the wheel's %s: %w", member.Name, err)
	}
	defer contents.Close()
	packed := bufio.NewReader(contents)
	// An installer points a script that starts like this at the environment's Python.
	const placeholder = "#!python"
	start, _ := packed.Peek(len(placeholder))
	rewritten := script && string(start) == placeholder
	want, err := hashContents(packed, rewritten)
	if err != nil {
		return fmt.Errorf("the wheel's %s: %w", member.Name, err)
	}
	got, err := hashFile(path, rewritten)
	if err == nil && !bytes.Equal(got, want) {
		return fmt.Errorf("%s differs", path)
	}
	return err
}

// compareLauncher checks a command that the installer generated against the
// installer's record of it.
func compareLauncher(command, site, distInfo string) error {
	record, err := os.ReadFile(filepath.Join(site, distInfo, "RECORD"))
	if err != nil {
		return err
	}
	rows, err := csv.NewReader(bytes.NewReader(record)).ReadAll()
	if err != nil {
		return fmt.Errorf("%s/RECORD: %w", distInfo, err)
	}
	row := slices.IndexFunc(rows, func(row []string) bool {
		return len(row) > 1 && (row[0] == command || filepath.Join(site, row[0]) == command)
	})
	if row < 0 {
		return fmt.Errorf("%s is not a command of this package", command)
	}
	got, err := hashFile(command, false)
	if err == nil && "sha256="+base64.RawURLEncoding.EncodeToString(got) != rows[row][1] {
		return fmt.Errorf("%s differs from what the installer wrote", command)
	}
	return err
}

func hashFile(path string, skipFirstLine bool) ([]byte, error) {
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) || err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is missing", path)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return hashContents(bufio.NewReader(file), skipFirstLine)
}

func hashContents(contents *bufio.Reader, skipFirstLine bool) ([]byte, error) {
	if skipFirstLine {
		_, _ = contents.ReadSlice('\n') // a line too long for the buffer makes the hashes differ
	}
	hash := sha256.New()
	_, err := io.Copy(hash, contents)
	return hash.Sum(nil), err
}

func adviseRepin(entry *registry.Entry) string {
	return "if that was you, run authority harness set " + entry.Name + " --repin"
}
