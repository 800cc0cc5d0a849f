// Package program works out what an installed command consists of: what a
// sandbox must show for it to run, and a digest that changes when it does.
package program

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"github.com/host-authority/host-authority/internal/base/hostpath"
)

const (
	maxInterpreters = 4 // the kernel's own limit on scripts that run scripts
	startBytes      = 4096
)

// Installation is a command and all that comes with it.
type Installation struct {
	// Environment is the virtual or conda environment of the command, if any.
	Environment string
	// ReadPaths is what a sandbox must show.
	ReadPaths []string
	// Real is ReadPaths with links resolved.
	Real []string
	// Steps is all that decides where ReadPaths lead: Real, and each link on the way.
	Steps []string
	// Own is the part of Real that the digest covers: all but Python's standard library.
	Own []string
	// Executable is the command with links resolved.
	Executable string

	path     []string          // where to look for the program that env is to start
	resolver hostpath.Resolver // for Locate alone
}

// Locate finds the installation of command, which needs readPaths as well, and
// looks for programs in path first. On an error it still returns what it found.
func Locate(command string, readPaths []string, path ...string) (*Installation, error) {
	i := &Installation{path: path}
	err := i.addExecutable(command, maxInterpreters)
	for _, path := range readPaths {
		_, pathErr := i.addOwn(path)
		err = errors.Join(err, pathErr)
	}
	if i.Environment == "" {
		for _, site := range i.SitePackages() {
			_, _ = i.addOwn(site) // it was there a moment ago, and Digest checks again
		}
	}
	i.Real, i.Own = hostpath.Outermost(i.Real), hostpath.Outermost(i.Own)
	i.resolver = hostpath.Resolver{}
	return i, err
}

// Prefix is the directory that the command's package was installed under.
func (i *Installation) Prefix() string { return grandparent(i.Executable) }

// SitePackages lists the directories of Python packages under the prefix.
func (i *Installation) SitePackages() []string {
	lib := filepath.Join(i.Prefix(), "lib")
	if i.Executable == "" || lib == "/usr/lib" { // the system's packages count as part of the system
		return nil
	}
	return findInPythonDirs(lib, "site-packages", "dist-packages")
}

// findInPythonDirs lists each lib/python*/NAME that exists.
func findInPythonDirs(lib string, names ...string) (found []string) {
	versions, _ := os.ReadDir(lib)
	for _, version := range versions {
		for _, name := range names {
			path := filepath.Join(lib, version.Name(), name)
			if strings.HasPrefix(version.Name(), "python") && exists(path) {
				found = append(found, path)
			}
		}
	}
	return found
}

func (i *Installation) addExecutable(path string, interpreters int) error {
	resolved, err := i.addOwn(path)
	if err != nil {
		return err
	}
	if mode := resolved.Info.Mode(); !mode.IsRegular() || mode&0o111 == 0 {
		return fmt.Errorf("%s is not an executable file", path)
	}
	executable := resolved.Real
	i.Executable = cmp.Or(i.Executable, executable)
	if err := i.addEnvironment(resolved); err != nil {
		return err
	}
	if strings.HasPrefix(filepath.Base(executable), "python") {
		i.showPython(grandparent(executable))
	}
	start := readStart(executable)
	interpreter := interpreterOf(start)
	if interpreter == "" {
		return nil
	}
	if interpreters == 0 {
		return fmt.Errorf("%s is run by more than %d nested interpreters", path, maxInterpreters)
	}
	if err := i.addExecutable(interpreter, interpreters-1); err != nil {
		return fmt.Errorf("the interpreter of %s: %w", path, err)
	}
	if started := startedByEnv(start, i.path); started != "" {
		return i.addExecutable(started, interpreters-1)
	}
	return nil
}

var pythonHome = regexp.MustCompile(`(?m)^home\s*=\s*(/.*?)\s*$`)

// addEnvironment adds each virtual environment on the way to an executable.
// A conda environment counts only where there is none, since otherwise it just
// lends its Python.
func (i *Installation) addEnvironment(resolved hostpath.Resolved) error {
	for _, marker := range []string{"pyvenv.cfg", "conda-meta"} {
		for _, path := range resolved.Paths() {
			root := grandparent(path)
			onlyLendsPython := marker == "conda-meta" && i.Environment != ""
			if onlyLendsPython || slices.Contains(i.Own, root) || !exists(filepath.Join(root, marker)) {
				continue
			}
			i.Environment = cmp.Or(i.Environment, root)
			if home := pythonHome.FindSubmatch(readStart(filepath.Join(root, marker))); home != nil {
				i.showPython(filepath.Dir(string(home[1])))
			}
			if _, err := i.addOwn(root); err != nil {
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
	alreadyShown := prefix == "/" || prefix == "/usr" || slices.Contains(i.ReadPaths, prefix)
	if alreadyShown || findInPythonDirs(lib, "os.py") == nil {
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

// addOwn shows path to the sandbox, and has the digest cover it.
func (i *Installation) addOwn(path string) (hostpath.Resolved, error) {
	resolved, err := i.show(path)
	if err == nil {
		i.Own = append(i.Own, resolved.Real)
	}
	return resolved, err
}

func (i *Installation) show(path string) (hostpath.Resolved, error) {
	resolved, err := i.resolver.Resolve(path)
	i.Steps = append(i.Steps, resolved.Paths()...)
	i.ReadPaths, i.Real = append(i.ReadPaths, path), append(i.Real, resolved.Real)
	return resolved, err
}

// Installers start a launcher with the second form when the interpreter's path
// is too long for the first, or has a space in it.
var (
	shebang    = regexp.MustCompile(`^#![ \t]*(/[^ \t\n]+)`)
	trampoline = regexp.MustCompile(`^#!/bin/sh\n'''exec' ["']?(/[^\n]+?)["']? "\$0" "\$@"`)
)

func interpreterOf(start []byte) string {
	for _, form := range []*regexp.Regexp{trampoline, shebang} {
		if match := form.FindSubmatch(start); match != nil {
			return string(match[1])
		}
	}
	return ""
}

// readStart returns the start of the regular file at path, or nil.
func readStart(path string) []byte {
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() {
		return nil
	}
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0) // a pipe may have taken its place
	if err != nil {
		return nil
	}
	defer file.Close()
	start := make([]byte, min(info.Size(), startBytes))
	length, _ := io.ReadFull(file, start)
	return start[:length]
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func grandparent(path string) string { return filepath.Dir(filepath.Dir(path)) }
