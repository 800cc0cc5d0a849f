package registry

import (
	"fmt"
	"path/filepath"
	"slices"

	"github.com/host-authority/host-authority/internal/base/hostpath"
	"github.com/host-authority/host-authority/internal/confine/sandbox"
	"github.com/host-authority/host-authority/internal/core/settings"
	"github.com/host-authority/host-authority/internal/core/state"
	"github.com/host-authority/host-authority/internal/power/harness/program"
)

// places are the authority's own directories, with links resolved.
type places struct {
	writable []string // by agents
	private  []string
}

func placesOf(config *settings.Settings) places {
	data := hostpath.Real(config.DataDir)
	p := places{
		writable: []string{hostpath.Real(config.IPCDir), filepath.Join(data, state.WorkspacesDir)},
		private:  []string{filepath.Join(data, state.TessieDir), filepath.Join(data, state.AuthorityDir), hostpath.Real(config.RunDir)},
	}
	if key := config.OneCLI.APIKeyFile; key != "" {
		p.private = append(p.private, hostpath.Real(key))
	}
	return p
}

func (p places) refuseWritable(route []string) error {
	for _, path := range route {
		// In the sandbox, the agent's files would shadow a program at WorkspacePath.
		for _, dir := range append([]string{sandbox.WorkspacePath}, p.writable...) {
			if hostpath.Within(path, dir) {
				return fmt.Errorf("%s lies in %s, which agents can write; move it elsewhere", path, dir)
			}
		}
	}
	return nil
}

// locate finds the listing's installation, and drops it if that is unusable.
func (p places) locate(listing *Listing) {
	if listing.Entry == nil {
		return
	}
	listing.Installation, listing.Dropped = program.Locate(listing.Entry.Command, listing.Entry.ReadPaths)
	if err := p.admit(listing); err != nil {
		listing.Dropped = err
	}
}

func (p places) admit(listing *Listing) error {
	if err := p.refuseWritable(listing.route()); err != nil {
		return err
	}
	listing.Hidden = slices.Concat(p.writable, p.private)
	secrets := sandbox.Secrets()
	for _, path := range listing.Installation.Real {
		for _, dir := range listing.Hidden {
			if hostpath.Within(path, dir) || hostpath.Within(dir, path) && slices.Contains(listing.Installation.Own, path) {
				return fmt.Errorf("the harness needs %s, which overlaps the authority's own %s; keep the two apart", path, dir)
			}
		}
		if program.HoldsHome(path) {
			return fmt.Errorf("the harness needs %s, which would show it secrets in the home directory; name a narrower directory", path)
		}
		if err := sandbox.CheckReadPath(path, secrets); err != nil {
			return err
		}
	}
	return nil
}

func (l *Listing) route() []string {
	route := slices.Concat(l.Installation.Real, l.Installation.Links)
	if l.Entry.Wheel != "" {
		route = append(route, hostpath.Places(l.Entry.Wheel)...)
	}
	return route
}
