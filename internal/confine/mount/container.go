package mount

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"

	"github.com/host-authority/host-authority/internal/confine/sandbox"
)

// Container is a command to run under a plan, in bubblewrap.
type Container struct {
	Argv    []string
	Env     []string // NAME=VALUE, besides the plan's own
	Network bool

	Stdin, Stdout, Stderr *os.File
}

// Run returns the command's exit status. When ctx ends, so does the container.
// It keeps the promise of Request.ByDescriptor.
func (p *Plan) Run(ctx context.Context, c Container) (int, error) {
	var sources []*os.File
	defer func() {
		for _, source := range sources {
			_ = source.Close()
		}
	}()
	args, err := p.bubblewrap(c.Network, func(m Mount) (string, string, error) {
		source, err := openWithoutLinks(m.Source)
		if err != nil {
			return "", "", fmt.Errorf("cannot mount %q: %w", m.Source, err)
		}
		sources = append(sources, source)
		return "bind-fd", strconv.Itoa(2 + len(sources)), nil
	})
	if err != nil {
		return 0, err
	}
	// In the environment, not the arguments, which every user can read.
	return sandbox.Bubblewrap{
		Args: slices.Concat(args, []string{"--"}, c.Argv), Env: slices.Concat(p.containerVariables(), c.Env),
		Files: sources, Network: c.Network, Stdin: c.Stdin, Stdout: c.Stdout, Stderr: c.Stderr,
	}.Run(ctx)
}
