package pin

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"

	"github.com/go-json-experiment/json"

	"github.com/host-authority/host-authority/internal/base/hostpath"
	"github.com/host-authority/host-authority/internal/power/harness/program"
	"github.com/host-authority/host-authority/internal/power/harness/registry"
)

// npmPackage matches the outermost node_modules on a path, and the package in it.
var npmPackage = regexp.MustCompile(`^(.*?/node_modules)/(?:@[^/]+/)?[^/]+`)

// fillFromFiles pins the entry's Files, which are by default the command's npm
// package with its dependencies, its environment, or else the command alone.
func fillFromFiles(entry *registry.Entry) error {
	installation, err := entry.Locate()
	if err != nil {
		return err
	}
	files := installation.Executable
	var about struct {
		Name    string `json:"name"`
		Version string `json:"version"`
	}
	if match := npmPackage.FindStringSubmatch(files); match != nil {
		files = match[0]
		manifest, _ := os.ReadFile(filepath.Join(files, "package.json"))
		_ = json.Unmarshal(manifest, &about) // the pin does not rest on these names
		// A project's packages share their dependencies, and a global package holds its own.
		if _, err := os.Stat(filepath.Join(filepath.Dir(match[1]), "package.json")); err == nil {
			files = match[1]
		}
	} else if installation.Environment != "" && hostpath.Within(files, installation.Environment) {
		files = installation.Environment
	}
	entry.Files, entry.InstalledSHA256 = cmp.Or(entry.Files, files), ""
	entry.Package = cmp.Or(about.Name, filepath.Base(entry.Command))
	entry.Version = cmp.Or(about.Version, "unversioned")
	entry.Name = cmp.Or(entry.Name, defaultName(entry.Package))
	entry.SHA256, err = digestOfFiles(entry, installation)
	return err
}

func verifyFiles(entry *registry.Entry, installation *program.Installation) error {
	digest, err := digestOfFiles(entry, installation)
	if err == nil && digest != entry.SHA256 { // check: files-match-pin
		return fmt.Errorf("%s has changed since it was pinned; %s", entry.Files, adviseRepin(entry))
	}
	return err
}

func digestOfFiles(entry *registry.Entry, installation *program.Installation) (string, error) {
	files := hostpath.Real(entry.Files)
	if !hostpath.Within(installation.Executable, files) {
		return "", fmt.Errorf("the command is %s, which is not among the pinned files in %s",
			installation.Executable, files)
	}
	digest, err := program.DigestTree(files)
	return fmt.Sprintf("%x", digest[:]), err
}
