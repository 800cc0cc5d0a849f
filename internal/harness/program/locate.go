// Package program works out what an installed command consists of: what a
// sandbox must show for it to run, and a digest that changes when it does.
package program

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/host-authority/host-authority/internal/settings"
)

const (
	maxInterpreters = 4 // the kernel's own limit on scripts that run scripts
	headBytes       = 4096
)

// Installation is a command and all that comes with it.
type Installation struct {
	// Environment is the virtual or conda environment of the command, if any.
	Environment string
	// Visible is what a sandbox must show, under each name that leads to it.
	Visible []string
	// Links are the symbolic links on the way to any of it.
	Links []string

	// digested is Visible with links resolved, less the interpreter's library.
	digested []string
	// executable is the command with links resolved.
	executable string
}

// Locate finds the installation of command, which needs readPaths as well. On
// an error it still returns what it found.
func Locate(command string, readPaths []string) (*Installation, error) {
	i := &Installation{}
	err := i.addExecutable(command, maxInterpreters)
	for _, path := range readPaths {
		if pathErr := i.add(path); err == nil {
			err = pathErr
		}
	}
	if i.Environment == "" {
		for _, site := range i.SitePackages() {
			_ = i.add(site) // it was there a moment ago, and Digest checks again
		}
	}
	i.Visible, i.digested = outermost(i.Visible), outermost(i.digested)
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
	if err := i.add(path); err != nil {
		return err
	}
	executable, names, _, err := follow(path)
	if err != nil {
		return err
	}
	if info, err := os.Stat(executable); err != nil || !info.Mode().IsRegular() || info.Mode()&0o111 == 0 {
		return fmt.Errorf("%s is not an executable file", path)
	}
	if i.executable == "" {
		i.executable = executable
	}
	for _, name := range names {
		if err := i.addEnvironment(grandparent(name)); err != nil {
			return err
		}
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

// addEnvironment adds root if it is the first environment on the way to the
// interpreter. A later one only lends its Python.
func (i *Installation) addEnvironment(root string) error {
	config := head(filepath.Join(root, "pyvenv.cfg"))
	if i.Environment != "" || config == nil && !exists(filepath.Join(root, "conda-meta")) {
		return nil
	}
	i.Environment = root
	if home := pythonHome.FindSubmatch(config); home != nil {
		i.showPython(filepath.Dir(string(home[1])))
	}
	return i.add(root)
}

// showPython shows the Python that is installed under prefix, if one is. Where
// the prefix also holds its owner's own files, it shows the libraries alone.
func (i *Installation) showPython(prefix string) {
	lib := filepath.Join(prefix, "lib")
	if prefix == "/" || prefix == "/usr" {
		return
	}
	versions, _ := os.ReadDir(lib)
	if !slices.ContainsFunc(versions, func(version os.DirEntry) bool {
		return strings.HasPrefix(version.Name(), "python") && exists(filepath.Join(lib, version.Name(), "os.py"))
	}) {
		return
	}
	if HoldsHome(prefix) {
		prefix = lib
	}
	_, _ = i.show(prefix) // it was there a moment ago
}

// HoldsHome reports whether showing path would show the home directory, or one
// of the directories in it where programs keep their settings and secrets.
func HoldsHome(path string) bool {
	home, err := os.UserHomeDir()
	if err != nil {
		return path == "/"
	}
	return slices.ContainsFunc([]string{".config", ".local/share", ".local/state", ".ssh", ".gnupg", ".aws"}, func(name string) bool {
		return settings.Within(filepath.Join(home, name), path) || settings.Within(filepath.Join(Resolve(home), name), path)
	})
}

func (i *Installation) add(path string) error {
	resolved, err := i.show(path)
	if err == nil {
		i.digested = append(i.digested, resolved)
	}
	return err
}

func (i *Installation) show(path string) (resolved string, err error) {
	resolved, names, links, err := follow(path)
	i.Visible, i.Links = append(i.Visible, names...), append(i.Links, links...)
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
