package protected

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/go-json-experiment/json"

	"github.com/host-authority/host-authority/internal/base/hostpath"
	"github.com/host-authority/host-authority/internal/core/settings"
	"github.com/host-authority/host-authority/internal/core/state"
)

const (
	memorySetting = "configured-paths"
	// Once a kind has more paths than this, those that no longer exist are forgotten.
	pruneAbove = 16
)

// memory is the paths that the data directory has been used with, by Kind.Key.
// A command run from the owner's shell may lack the service's settings, and
// must protect what they named all the same.
type memory map[string][]string

// Remember stores the paths that config names, and returns Paths together with
// the earlier paths that still exist. It writes only if a path is new.
func Remember(db *state.DB, config *settings.Settings) ([]Path, error) {
	known, err := readMemory(db)
	if err != nil {
		return nil, err
	}
	if known.add(Paths(config)) {
		encoded, err := json.Marshal(known, json.Deterministic(true))
		if err != nil {
			return nil, err
		}
		err = db.Write(func(tx *state.Tx) error { return tx.SetSetting(memorySetting, string(encoded)) })
		if err != nil {
			return nil, err
		}
	}
	return known.paths(config), nil
}

// IPCRoots returns each IPC root that still exists, once and with links resolved:
// that of config, then those given to Remember. It writes nothing.
func IPCRoots(db *state.DB, config *settings.Settings) ([]string, error) {
	known, err := readMemory(db)
	if err != nil {
		return nil, err
	}
	var roots []string
	for _, p := range known.paths(config) {
		root := hostpath.Real(p.Path)
		if p.Kind == ipcRoot && !isGone(root) && !slices.Contains(roots, root) {
			roots = append(roots, root)
		}
	}
	return roots, nil
}

func readMemory(db *state.DB) (memory, error) {
	known := memory{}
	err := db.Read(func(tx *state.Tx) error {
		stored, err := tx.Setting(memorySetting)
		if err != nil || stored == "" {
			return err
		}
		return json.Unmarshal([]byte(stored), &known)
	})
	if err != nil {
		return nil, fmt.Errorf("cannot read the paths of earlier settings: %w", err)
	}
	return known, nil
}

// add reports whether any of paths was new. It also adds where each leads,
// which must stay protected after a link is removed or pointed elsewhere.
func (m memory) add(paths []Path) (changed bool) {
	present := memory{}
	for _, p := range paths {
		if p.Key != "" {
			present[p.Key] = append(present[p.Key], p.Path, hostpath.Real(p.Path))
		}
	}
	for key, inUse := range present {
		for _, path := range inUse {
			if !slices.Contains(m[key], path) {
				m[key] = append(m[key], path)
				changed = true
			}
		}
		if len(m[key]) > pruneAbove {
			obsolete := func(path string) bool { return isGone(path) && !slices.Contains(inUse, path) }
			m[key] = slices.DeleteFunc(m[key], obsolete)
		}
	}
	return changed
}

func (m memory) paths(config *settings.Settings) []Path {
	paths := Paths(config)
	for _, listed := range list(config) {
		for _, path := range m[listed.Key] {
			earlier := Path{listed.Kind, path}
			if !isGone(path) && !slices.Contains(paths, earlier) {
				paths = append(paths, earlier) // check: earlier-paths-stay-protected
			}
		}
	}
	return paths
}

// isGone is false for a path that cannot be examined, so that it stays protected.
func isGone(path string) bool {
	_, err := os.Lstat(path)
	return errors.Is(err, fs.ErrNotExist)
}
