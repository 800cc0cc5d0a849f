package mount

import (
	"encoding/csv"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/host-authority/host-authority/internal/confine/sandbox"
)

// bubblewrapBin stands in for /usr/local/bin, which in bubblewrap is the host's
// own and read-only.
const bubblewrapBin = "/opt/host-authority/bin"

// DockerArguments is the plan as options of docker run. They use --mount, which
// unlike --volume can quote any path and never makes a missing source.
func (p *Plan) DockerArguments() []string {
	args := []string{"--user", p.User}
	for _, m := range p.Mounts {
		fields := []string{"type=bind", "source=" + m.Source, "target=" + m.Target}
		if !m.Writable {
			fields = append(fields, "readonly")
		}
		var record strings.Builder
		_ = csv.NewWriter(&record).WriteAll([][]string{fields}) // a Builder cannot fail
		args = append(args, "--mount", strings.TrimSuffix(record.String(), "\n"))
	}
	for _, variable := range p.variables() {
		args = append(args, "--env", variable)
	}
	return args
}

// BubblewrapArguments is every option of a whole container, up to its command.
func (p *Plan) BubblewrapArguments(network bool) ([]string, error) {
	args, err := p.bubblewrap(network, func(m Mount) (string, string, error) { return "bind", m.Source, nil })
	if err != nil {
		return nil, err
	}
	args = append(args, "--clearenv")
	for _, variable := range p.containerVariables() {
		name, value, _ := strings.Cut(variable, "=")
		args = append(args, "--setenv", name, value)
	}
	return args, nil
}

// bubblewrap asks bind how each source is given: by path or by descriptor.
func (p *Plan) bubblewrap(network bool, bind func(Mount) (option, source string, err error)) ([]string, error) {
	args, err := sandbox.BaseArguments(sandbox.Spec{Network: network, Hidden: p.Hidden})
	if err != nil {
		return nil, err
	}
	start := sandbox.Home
	for _, m := range p.Mounts {
		if m.Opaque {
			return nil, fmt.Errorf("cannot mount %q: it cannot be resolved here, so only Docker could mount it", m.Source)
		}
		option, source, err := bind(m)
		if err != nil {
			return nil, err
		}
		if !m.Writable {
			option = "ro-" + option
		}
		switch m.Target {
		case bridgeTarget:
			m.Target = bubblewrapBin + "/" + bridgeName
		case sandbox.WorkspacePath:
			start = m.Target
		}
		args = append(args, "--"+option, source, m.Target)
	}
	return append(args, "--remount-ro", "/", "--chdir", start), nil
}

func (p *Plan) variables() (variables []string) {
	for _, name := range slices.Sorted(maps.Keys(p.Environment)) {
		variables = append(variables, name+"="+p.Environment[name])
	}
	return variables
}

// containerVariables adds what a Docker image would supply.
func (p *Plan) containerVariables() []string {
	return append([]string{"PATH=" + bubblewrapBin + ":" + sandbox.SystemPath, "HOME=" + sandbox.Home, "LANG=C.UTF-8"}, p.variables()...)
}
