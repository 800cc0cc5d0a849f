package mount

import (
	"context"
	"encoding/csv"
	"errors"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/host-authority/host-authority/internal/confine/sandbox"
)

// bubblewrapBin stands in for /usr/local/bin, which in bubblewrap is the host's
// own and read-only.
const bubblewrapBin = "/opt/host-authority/bin"

// imageVariables are what a Docker image would supply.
var imageVariables = []string{
	"PATH=" + bubblewrapBin + ":" + sandbox.SystemPath, "HOME=" + sandbox.Home, "LANG=C.UTF-8",
}

// DockerArguments is the plan as options of docker run.
func (p *Plan) DockerArguments() []string { return p.engineArguments("readonly") }

// PodmanArguments is the plan as options of podman run, for the user who owns the group's files.
func (p *Plan) PodmanArguments() []string {
	args := []string{
		// SELinux would deny every mount. Relabelling instead would change the owner's
		// files for good, the masked stores among them, and open them to all containers.
		"--security-opt", "label=disable",
		// Podman would pass on the host's proxy variables, and any token in them.
		"--http-proxy=false",
	}
	if !strings.HasPrefix(p.User, "0:") {
		args = append(args, "--userns", "keep-id") // or rootless Podman maps the user to one that owns nothing
	}
	// Podman leaves a file system that is mounted inside a read-only mount writable.
	return append(args, p.engineArguments("readonly", "bind-nonrecursive")...)
}

// engineArguments uses --mount, which unlike --volume can quote any path and never makes a missing source.
func (p *Plan) engineArguments(readOnlyFields ...string) []string {
	args := []string{"--user", p.User}
	for _, m := range p.Mounts {
		fields := []string{"type=bind", "source=" + m.Source, "target=" + m.Target}
		if !m.Writable {
			fields = append(fields, readOnlyFields...) // check: read-only-in-docker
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
	args, err := p.bubblewrapMounts(network, false)
	if err != nil {
		return nil, err
	}
	args = append(args, "--clearenv")
	for _, variable := range slices.Concat(imageVariables, p.variables()) {
		name, value, _ := strings.Cut(variable, "=")
		args = append(args, "--setenv", name, value)
	}
	return args, nil
}

// Run runs argv in a bubblewrap container with this process's standard streams,
// and returns its exit status. env adds to the plan's variables. When ctx ends,
// so does the container. Run keeps the promise of Request.ByDescriptor.
func (p *Plan) Run(ctx context.Context, argv, env []string, network bool) (int, error) {
	args, err := p.bubblewrapMounts(network, true)
	if err != nil {
		return 0, err
	}
	container := sandbox.Bubblewrap{
		Args:    slices.Concat(args, []string{"--"}, argv),
		Env:     slices.Concat(imageVariables, p.variables(), env), // not in Args, which every user can read
		Network: network,
		Stdin:   os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr,
	}
	for _, m := range p.Mounts {
		source, err := openWithoutLinks(m.Source)
		if err != nil {
			return 0, cannotMount(m.Source, err)
		}
		defer source.Close()
		container.Files = append(container.Files, source)
	}
	return container.Run(ctx)
}

// bubblewrapMounts names each source by its path, or else as descriptor 3 and up.
func (p *Plan) bubblewrapMounts(network, byDescriptor bool) ([]string, error) {
	args, err := sandbox.BaseArguments(sandbox.Spec{Network: network, Hidden: p.Hidden})
	if err != nil {
		return nil, err
	}
	workDir := sandbox.Home
	for i, m := range p.Mounts {
		if m.Opaque {
			return nil, cannotMount(m.Source, errors.New("it cannot be resolved here, so only Docker could mount it"))
		}
		option := "--ro-bind"
		if m.Writable { // check: read-only-in-bubblewrap
			option = "--bind"
		}
		if byDescriptor {
			option, m.Source = option+"-fd", strconv.Itoa(3+i)
		}
		switch m.Target {
		case bridgeTarget:
			m.Target = bubblewrapBin + "/" + bridgeName
		case sandbox.WorkspacePath:
			workDir = m.Target
		}
		args = append(args, option, m.Source, m.Target)
	}
	return append(args, "--remount-ro", "/", "--chdir", workDir), nil
}

func (p *Plan) variables() (variables []string) {
	for _, name := range slices.Sorted(maps.Keys(p.Environment)) {
		variables = append(variables, name+"="+p.Environment[name])
	}
	return variables
}
