package sandbox

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
)

// helpTexts has what each bwrap program says to --help, by its path.
var helpTexts sync.Map

// lacks reports whether the bwrap at program is known to lack an option.
// Distributions add options to old versions, so the version would not tell.
func lacks(program, option string) bool {
	help, known := helpTexts.Load(program)
	if !known {
		cmd := exec.Command(program, "--help") //nolint:noctx // it only prints
		cmd.Env = []string{}
		text, err := cmd.Output()
		if err != nil {
			return false // the run itself will name the fault
		}
		help = string(text)
		helpTexts.Store(program, help)
	}
	return !strings.Contains(help.(string), " "+option+" ")
}

// fitTo replaces the options that bubblewrap 0.6 lacks. A seccomp filter refuses
// user namespaces, and the monitor of a run bounds its throwaway space.
func (c *command) fitTo(program string) error {
	if lacks(program, "--size") {
		c.remove("--size", 1)
	}
	if !lacks(program, "--disable-userns") {
		return nil
	}
	c.remove("--disable-userns", 0)
	filter, writer, err := os.Pipe()
	if err != nil {
		return err
	}
	defer writer.Close()
	c.pass("--seccomp", filter) // check: no-nested-user-namespace-when-older
	return writeUserNamespaceFilter(writer)
}

// remove takes out each use of an option, with its values.
func (c *command) remove(option string, values int) {
	for i := 0; i < len(c.args) && c.args[i] != "--"; {
		if c.args[i] == option {
			c.args = slices.Delete(c.args, i, i+1+values)
		} else {
			i++
		}
	}
}
