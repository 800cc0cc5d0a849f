package sandbox

import (
	"slices"
	"strings"
	"testing"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/dev/expect"
)

func TestSeatbeltProfile(t *testing.T) {
	t.Parallel()
	workspace, err := heldfs.Open(t.TempDir())
	expect.OK(t, err)
	defer workspace.Close()
	const odd = `/opt/a")) (allow default) ;`
	for _, network := range []bool{false, true} {
		spec := Spec{Argv: []string{"/bin/tool", "-p"}, Workspace: workspace, Network: network}
		args := seatbeltArguments(spec, view{shown: []string{odd}, masked: []string{odd + "/key"}}, "/scratch")
		profile := args[9]
		want := []string{"-D", "P0=" + odd, "-D", "P1=" + odd + "/key", "-D", "P2=" + workspace.Path(), "-D", "P3=/scratch", "-p", profile, "--", "/bin/tool", "-p"}
		if !slices.Equal(args, want) {
			t.Errorf("got %q, want %q", args, want)
		}
		const rules = `(allow file-read* file-map-executable (subpath (param "P0")))
(deny file-read* file-map-executable (subpath (param "P1")))
(allow file-read* file-write* file-map-executable (subpath (param "P2")))
`
		if !strings.Contains(profile, rules) || strings.Contains(profile, "allow default") || strings.Contains(profile, "network") != network {
			t.Errorf("with network %v, got\n%s", network, profile)
		}
	}
}
