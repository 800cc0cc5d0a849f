// Package install puts the two programs in the owner's home and starts them, for
// authority setup.
package install

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// Installer writes files, and replaces none without asking.
type Installer struct {
	Confirm func(question string, fallback bool) bool
	Say     func(format string, args ...any)
	// Changed is set once a file has been written.
	Changed bool
}

// BridgeBeside is the ipc-bridge that belongs to an authority program.
func BridgeBeside(authority string) string {
	return filepath.Join(filepath.Dir(authority), "ipc-bridge")
}

// Programs copies authority and its bridge to where the units look for them, and
// returns the path of the installed authority.
func (i *Installer) Programs(authority string) (string, error) {
	home, err := os.UserHomeDir()
	if err != nil {
		return "", err
	}
	installed := filepath.Join(home, ".local/bin/authority")
	files := []file{{path: installed}, {path: BridgeBeside(installed)}}
	for n, source := range []string{authority, BridgeBeside(authority)} {
		if files[n].content, err = os.ReadFile(source); err != nil {
			return "", fmt.Errorf("keep authority and ipc-bridge in one directory: %w", err)
		}
	}
	return installed, i.put("the programs", files, 0o755, true)
}

type file struct {
	path    string
	content []byte
}

// put writes files that belong together. If any would replace another, it asks
// once for all, and replaceByDefault is the default answer.
func (i *Installer) put(what string, files []file, mode fs.FileMode, replaceByDefault bool) error {
	var missing, differing []file
	for _, f := range files {
		switch present, err := os.ReadFile(f.path); {
		case errors.Is(err, fs.ErrNotExist):
			missing = append(missing, f)
		case err != nil:
			return err
		case !bytes.Equal(present, f.content):
			differing = append(differing, f)
		}
	}
	dir := filepath.Dir(files[0].path)
	question := fmt.Sprintf("Replace %s in %s?", what, dir)
	if len(differing) > 0 && i.Confirm(question, replaceByDefault) {
		missing = append(missing, differing...)
	}
	for _, f := range missing {
		if err := f.write(mode); err != nil {
			return err
		}
	}
	if len(missing) > 0 {
		i.Changed = true
		i.Say("Installed %s in %s.", what, dir)
	}
	return nil
}

// write renames the file into place, since a running program cannot be written to.
func (f file) write(mode fs.FileMode) error {
	if err := os.MkdirAll(filepath.Dir(f.path), 0o700); err != nil {
		return err
	}
	temporary, err := os.CreateTemp(filepath.Dir(f.path), ".install-")
	if err != nil {
		return err
	}
	defer os.Remove(temporary.Name()) // it is gone already if the rename worked
	_, err = temporary.Write(f.content)
	if err := errors.Join(err, temporary.Chmod(mode), temporary.Sync(), temporary.Close()); err != nil {
		return err
	}
	return os.Rename(temporary.Name(), f.path)
}
