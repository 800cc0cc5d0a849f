package program

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/host-authority/host-authority/internal/base/hostpath"
)

// SearchPath is the PATH of the installation's runs. The environment's directory
// and the entry's own come before system, and the read paths after it.
func (i *Installation) SearchPath(system string) string {
	first := slices.Clone(i.path)
	if i.Environment != "" {
		first = slices.Insert(first, 0, filepath.Join(i.Environment, "bin"))
	}
	var last []string
	for _, path := range i.ReadPaths {
		last = append(last, filepath.Join(path, "bin"), path)
	}
	// Any other directory could be one that the agent or the harness can write.
	shown := func(dirs []string) []string {
		return slices.DeleteFunc(dirs, func(dir string) bool { return !i.showsPartOf(dir) }) // check: path-read-only
	}
	return strings.Join(unique(shown(first), filepath.SplitList(system), shown(last)), ":")
}

func unique(lists ...[]string) (all []string) {
	for _, item := range slices.Concat(lists...) {
		if !slices.Contains(all, item) {
			all = append(all, item)
		}
	}
	return all
}

// showsPartOf reports whether dir is a directory of the installation, or holds one of its programs.
func (i *Installation) showsPartOf(dir string) bool {
	if info, err := os.Stat(dir); err != nil || !info.IsDir() || strings.Contains(dir, ":") {
		return false
	}
	return hostpath.Enclosing(hostpath.Real(dir), i.Real) != "" ||
		slices.ContainsFunc(i.ReadPaths, func(path string) bool { return filepath.Dir(path) == dir && isProgram(path) })
}

// FromOwnersPath returns what lets a sandbox find by name what the owner's shell does:
// the directories of ownersPath that lead to the installation or to the interpreter
// that its command asks env for, and the links in them that do. It leaves out system.
func (i *Installation) FromOwnersPath(ownersPath, system string) (dirs, links []string) {
	all := slices.DeleteFunc(filepath.SplitList(ownersPath), func(dir string) bool { return !filepath.IsAbs(dir) })
	for n := range all {
		all[n] = filepath.Clean(all[n])
	}
	interpreter := startedByEnv(readStart(i.Executable), all)
	for _, dir := range unique(all) {
		if slices.Contains(filepath.SplitList(system), dir) {
			continue
		}
		if filepath.Dir(interpreter) == dir || hostpath.Enclosing(hostpath.Real(dir), i.Real) != "" {
			dirs = append(dirs, dir)
		} else if found := i.linksIn(dir); len(found) > 0 {
			dirs, links = append(dirs, dir), append(links, found...)
		}
	}
	return dirs, links
}

// linksIn lists the names in dir of the installation's programs, other than its command and the system's.
func (i *Installation) linksIn(dir string) (links []string) {
	entries, _ := os.ReadDir(dir) // a PATH may name what is not there
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		target := hostpath.Real(path)
		isOwn := hostpath.Enclosing(target, i.Own) != "" && !hostpath.Within(target, "/usr/bin")
		if isOwn && target != i.Executable && isProgram(path) {
			links = append(links, path)
		}
	}
	return links
}

var envShebang = regexp.MustCompile(`^#![ \t]*/\S*/env[ \t]+(?:-S[ \t]*)?([\w.+-]+)(?:\s|$)`)

// startedByEnv finds in dirs the program that the start of a script asks env for.
// It passes over a version manager's shim, which needs the whole of its owner's home.
func startedByEnv(start []byte, dirs []string) string {
	match := envShebang.FindSubmatch(start)
	if match == nil {
		return ""
	}
	for _, dir := range dirs {
		if path := filepath.Join(dir, string(match[1])); isProgram(path) && filepath.Base(dir) != "shims" {
			return path
		}
	}
	return ""
}

func isProgram(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0
}
