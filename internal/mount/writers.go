package mount

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/host-authority/host-authority/internal/sandbox/hostpath"
	"github.com/host-authority/host-authority/internal/settings"
)

// checkNoWriterAbove refuses to hand out source as a path while a running
// container can write a directory above it. That container could put a link in
// its way after it was checked, and Docker would follow the link.
func (d *draft) checkNoWriterAbove(source string) error {
	if !d.agentsMayWrite(source) {
		return nil
	}
	for pid, table := range hostpath.OtherTables() {
		for _, m := range table {
			if !settings.Within(m.Mountpoint, extraTarget) || !slices.Contains(strings.Split(m.Options, ","), "rw") {
				continue
			}
			for dir := filepath.Dir(source); dir != "/"; dir = filepath.Dir(dir) {
				if d.guards.table.IsShownBy(dir, m) {
					return fmt.Errorf("a running container (process %s) can write %s, and could swap the path for a link; stop it, mount %[2]s instead, or use authority exec", pid, dir)
				}
			}
		}
	}
	return nil
}
