// Package program works out what an installed command consists of: what a
// sandbox must show for it to run, and a digest that changes when it does.
package program

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/host-authority/host-authority/internal/base/hostpath"
)

const (
	maxInterpreters = 4 // the kernel's own limit on scripts that run scripts
	headBytes       = 4096
)

// Installation is a command and all that comes with it.
type Installation struct {
	// Environment is the virtual or conda environment of the command, if any.
	Environment string
	// ReadPaths is what a sandbox must show.
	ReadPaths []string
	// Real is ReadPaths with links resolved, and Links are those links.
	Real, Links []string
	// Own is the part of Real that the digest covers: all but Python's standard library.
	Own []string

	executable string // the command with links resolved
}

// Locate finds the installation of command, which needs readPaths as well. On
// an error it still returns what it found.
func Locate(command string, readPaths []string) (*Installation, error) {
	i := &Installation{}
	err := i.addExecutable(command, maxInterpreters)
	for _, path := range readPaths {
		if _, pathErr := i.add(path); err == nil {
			err = pathErr
		}
	}
	if i.Environment == "" {
		for _, site := range i.SitePackages() {
			_, _ = i.add(site) // it was there a moment ago, and Digest checks again
		}
	}
	i.Real, i.Own = hostpath.Outermost(i.Real), hostpath.Outermost(i.Own)
	return i, err
}

// Executable is the command with links resolved.
func (i *Installation) Executable() string { return i.executable }

// Prefix is the directory that the command's package was installed under.
func (i *Installation) Prefix() string { return grandparent(i.executable) }

// SitePackages lists the directories of Python packages under the prefix.
func (i *Installation) SitePackages() (sites []string) {
	if i.executable == "" {
		return nil
	}
	lib := filepath.Join(i.Prefix(), "lib")
	if lib == "/usr/lib" {
		return nil // the system's own packages, like the rest of the system
	}
	versions, _ := os.ReadDir(lib)
	for _, version := range versions {
		for _, name := range []string{"site-packages", "dist-packages"} {
			if site := filepath.Join(lib, version.Name(), name); strings.HasPrefix(version.Name(), "python") && exists(site) {
				sites = append(sites, site)
			}
		}
	}
	return sites
}

func (i *Installation) addExecutable(path string, interpreters int) error {
	resolved, err := i.add(path)
	if err != nil {
		return err
	}
	if mode := resolved.Info.Mode(); !mode.IsRegular() || mode&0o111 == 0 {
		return fmt.Errorf("%s is not an executable file", path)
	}
	executable := resolved.Real
	i.executable = cmp.Or(i.executable, executable)
	if err := i.addEnvironment(resolved); err != nil {
		return err
	}
	if strings.HasPrefix(filepath.Base(executable), "python") {
		i.showPython(grandparent(executable))
	}
	interpreter := interpreterOf(executable)
	if interpreter == "" {
		return nil
	}
	if interpreters == 0 {
		return fmt.Errorf("%s is run by more than %d nested interpreters", path, maxInterpreters)
	}
	if err := i.addExecutable(interpreter, interpreters-1); err != nil {
		return fmt.Errorf("the interpreter of %s: %w", path, err)
	}
	return nil
}

var pythonHome = regexp.MustCompile(`(?m)^home\s*=\s*(/.*?)\s*$`)

// addEnvironment adds each virtual environment on the way to an executable.
// A conda environment counts only where there is none, since otherwise it just
// lends its Python.
func (i *Installation) addEnvironment(resolved hostpath.Resolved) error {
	roots := []string{grandparent(resolved.Real)}
	for _, link := range resolved.Links {
		roots = append(roots, grandparent(link.Path))
	}
	for _, marker := range []string{"pyvenv.cfg", "conda-meta"} {
		for _, root := range roots {
			if slices.Contains(i.Own, root) || marker == "conda-meta" && i.Environment != "" || !exists(filepath.Join(root, marker)) {
				continue
			}
			i.Environment = cmp.Or(i.Environment, root)
			if home := pythonHome.FindSubmatch(head(filepath.Join(root, marker))); home != nil {
				i.showPython(filepath.Dir(string(home[1])))
			}
			if _, err := i.add(root); err != nil {
				return err
			}
		}
	}
	return nil
}

// showPython shows the Python that is installed under prefix, if one is. Where
// the prefix also holds its owner's own files, it shows the libraries alone.
func (i *Installation) showPython(prefix string) {
	lib := filepath.Join(prefix, "lib")
	if prefix == "/" || prefix == "/usr" || slices.Contains(i.ReadPaths, prefix) {
		return
	}
	versions, _ := os.ReadDir(lib)
	if !slices.ContainsFunc(versions, func(version os.DirEntry) bool {
		return strings.HasPrefix(version.Name(), "python") && exists(filepath.Join(lib, version.Name(), "os.py"))
	}) {
		return
	}
	if HoldsHome(hostpath.Real(prefix)) {
		prefix = lib
	}
	_, _ = i.show(prefix) // it was there a moment ago
}

// HoldsHome reports whether the real path is the home directory, one above it,
// or .local, where other programs keep their data.
func HoldsHome(path string) bool {
	home, _ := os.UserHomeDir()
	return hostpath.Within(filepath.Join(hostpath.Real(home), ".local"), path)
}

func (i *Installation) add(path string) (hostpath.Resolved, error) {
	resolved, err := i.show(path)
	if err == nil {
		i.Own = append(i.Own, resolved.Real)
	}
	return resolved, err
}

func (i *Installation) show(path string) (hostpath.Resolved, error) {
	resolved, err := hostpath.Resolve(path)
	i.ReadPaths, i.Real = append(i.ReadPaths, path), append(i.Real, resolved.Real)
	for _, link := range resolved.Links {
		i.Links = append(i.Links, link.Path)
	}
	return resolved, err
}

// Installers start a launcher with the second form when the interpreter's path
// is too long for the first, or has a space in it.
var (
	shebang    = regexp.MustCompile(`^#![ \t]*(/[^ \t\n]+)`)
	trampoline = regexp.MustCompile(`^#!/bin/sh\n'''exec' ["']?(/[^\n]+?)["']? "\$0" "\$@"`)
)

func interpreterOf(executable string) string {
	start := head(executable)
	for _, form := range []*regexp.Regexp{trampoline, shebang} {
		if match := form.FindSubmatch(start); match != nil {
			return string(match[1])
		}
	}
	return ""
}

// head is the start of the regular file at path, or nil.
func head(path string) []byte {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	file, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer file.Close()
	var start bytes.Buffer
	_, _ = io.CopyN(&start, file, headBytes) // most files end sooner
	return start.Bytes()
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func grandparent(path string) string { return filepath.Dir(filepath.Dir(path)) }
