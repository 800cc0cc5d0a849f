// Package sample is a small harness for the demo, the tests and the benchmarks.
// It is a shell script, packed as a wheel and laid out as in a virtual environment.
//
//	add TEXT…      appends one line to the book, which is notes.txt in the workspace
//	show           prints the book
//	echo ARG…      prints each argument in brackets
//	wait FILE      appends one line to the book, then stays until FILE exists
//	fail RC TEXT   prints TEXT on stderr and exits with RC
//	erase          removes the book; the entry does not list it
//
// Its global flags are --json, which does nothing, and --book=FILE.
package sample

import (
	"archive/zip"
	"bytes"
	"crypto/sha256"
	_ "embed" // the script
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"al.essio.dev/pkg/shellescape"
	"github.com/go-json-experiment/json"

	"github.com/host-authority/host-authority/internal/power/harness/registry"
)

// The harness's name, and the file in the workspace that it appends to.
const (
	Name = "notes"
	Book = "notes.txt"
)

const (
	distInfo = "cli_anything_notes-1.0.0.dist-info"
	metadata = "Metadata-Version: 2.1\nName: cli-anything-notes\nVersion: 1.0.0\n"
)

//go:embed notes.sh
var script string

// Harness is the installed sample.
type Harness struct {
	// Registry is the path for TALOS_CLI_ANYTHING_REGISTRY.
	Registry string
	Entry    registry.Entry
	// Venv is the environment, and Script the installed code in it.
	Venv, Script string
}

// Install puts the wheel, the environment and a registry in dir, which must be
// absolute and lie where agents cannot write.
func Install(dir string) (*Harness, error) {
	venv := filepath.Join(dir, "venv")
	site := filepath.Join(venv, "lib", "python3", "site-packages")
	h := &Harness{
		Registry: filepath.Join(dir, "cli-anything.json"), Venv: venv, Script: filepath.Join(site, "notes/notes.sh"),
		Entry: registry.Entry{
			Name: Name, Package: "cli-anything-notes", Version: "1.0.0",
			Wheel:       filepath.Join(dir, "cli_anything_notes-1.0.0-py3-none-any.whl"),
			Command:     filepath.Join(venv, "bin", "cli-anything-notes"),
			Subcommands: []string{"add", "show", "echo", "wait", "fail"}, GlobalFlags: []string{"--json", "--book="},
			TimeoutSeconds: registry.DefaultTimeout,
		},
	}
	launcher := "#!/bin/sh\n. " + shellescape.Quote(h.Script) + "\n"
	launcherSum := sha256.Sum256([]byte(launcher))
	record := fmt.Sprintf("../../../bin/cli-anything-notes,sha256=%s,%d\n",
		base64.RawURLEncoding.EncodeToString(launcherSum[:]), len(launcher))
	var wheel bytes.Buffer
	archive := zip.NewWriter(&wheel)
	err := errors.Join(
		write(h.Script, script),
		write(filepath.Join(site, distInfo, "METADATA"), metadata),
		archive.AddFS(os.DirFS(site)),
		archive.Close(),
		write(h.Entry.Wheel, wheel.String()),
		write(filepath.Join(site, distInfo, "RECORD"), record),
		write(filepath.Join(venv, "pyvenv.cfg"), "home = /usr/bin\n"),
		write(h.Entry.Command, launcher),
		os.Chmod(h.Entry.Command, 0o700), //nolint:gosec // it is a program
	)
	if err != nil {
		return nil, err
	}
	h.Entry.SHA256 = fmt.Sprintf("%x", sha256.Sum256(wheel.Bytes()))
	return h, h.WriteRegistry()
}

// WriteRegistry writes a registry that holds Entry as it now is.
func (h *Harness) WriteRegistry() error {
	entry, err := json.Marshal(&h.Entry)
	if err != nil {
		return err
	}
	if err := write(h.Registry+".new", fmt.Sprintf(`{"version":1,"harnesses":[%s]}`, entry)); err != nil {
		return err
	}
	return os.Rename(h.Registry+".new", h.Registry)
}

// Pad adds that many files to the environment, ten to a directory, as dependencies would.
func (h *Harness) Pad(files int) error {
	site := filepath.Dir(filepath.Dir(h.Script))
	for i := range files {
		path := filepath.Join(site, fmt.Sprintf("dependency%d/part%d/module%d.py", i/250, i/10, i))
		if err := write(path, fmt.Sprintf("NUMBER = %d\n", i)); err != nil {
			return err
		}
	}
	return nil
}

func write(path, contents string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return os.WriteFile(path, []byte(contents), 0o600)
}
