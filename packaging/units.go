// Package packaging holds the files that owners install.
package packaging

import _ "embed" // for the units

// The systemd user units, which authority setup installs.
var (
	//go:embed systemd/host-authority.service
	AuthorityUnit []byte
	//go:embed systemd/host-authority-bridge.service
	BridgeUnit []byte
)
