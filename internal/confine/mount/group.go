package mount

import (
	"errors"
	"fmt"
	"path"
	"path/filepath"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/base/hostpath"
	"github.com/host-authority/host-authority/internal/confine/sandbox"
	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

func (d *draft) environment() map[string]string {
	environment := map[string]string{
		ipc.ChatVariable:    d.group.JID,
		ipc.FolderVariable:  d.group.Folder,
		ipc.MainVariable:    "0",
		ipc.SessionVariable: string(d.session),
		ipc.TierVariable:    d.group.Tier.String(),
	}
	if d.group.Tier == group.Main {
		environment[ipc.MainVariable] = "1"
	}
	if zone := d.Core.Settings.Zone; zone != "" {
		environment["TZ"] = zone
	}
	return environment
}

// addGroupMounts adds what the group's tier gives it.
func (d *draft) addGroupMounts() error {
	groupDir, err := d.prepareDirectories()
	if err != nil {
		return refusal.Storage.Wrap(err)
	}
	d.User = fmt.Sprintf("%d:%d", groupDir.UID, groupDir.GID)

	trusted := d.group.Tier >= group.Trusted
	dir := d.Core.Stores.IPC().Join(d.group.Folder)
	child := func(name, as string, writable bool) Mount {
		return Mount{Source: path.Join(dir, name), Target: path.Join(ipc.ContainerDir, as), Writable: writable}
	}
	if trusted { // check: untrusted-gets-no-tasks-mount
		d.Mounts = []Mount{
			{Source: dir, Target: ipc.ContainerDir}, // check: ipc-directory-read-only
			child(ipc.TasksDir, ipc.TasksDir, true),
			{Source: d.Core.Stores.Workspaces.Join(d.group.Folder), Target: sandbox.WorkspacePath, Writable: true},
		}
	}
	d.Mounts = append(d.Mounts,
		child(ipc.MessagesDir, ipc.MessagesDir, true),
		child(d.session.InputDir(), ipc.ContainerInput, trusted)) // check: untrusted-input-read-only
	for _, m := range d.Mounts {
		if err := errors.Join(checkSpelling(m.Source), d.checkGroupMount(m)); err != nil {
			return refusal.Denied.Wrap(cannotMount(m.Source, err))
		}
	}
	if trusted {
		return d.addBridge()
	}
	return nil
}

// prepareDirectories makes what is missing, and refuses a link in place of any
// of the group's directories. No container can plant one afterwards, because
// their parents are writable in none.
func (d *draft) prepareDirectories() (groupDir heldfs.Info, err error) {
	stores := d.Core.Stores
	for _, root := range []*heldfs.Dir{stores.IPC(), stores.Workspaces} {
		if _, err := root.Attached(); err != nil {
			return groupDir, err
		}
	}
	if err := d.Core.Groups.MakeDirectories(d.group); err != nil {
		return groupDir, err
	}
	dir, err := stores.IPC().OpenDir(d.group.Folder)
	if err != nil {
		return groupDir, err
	}
	defer dir.Close()
	// The mount point cannot be made once its directory is mounted read-only.
	input, err := dir.EnsureDir(ipc.ContainerInput, 0o700)
	if err != nil {
		return groupDir, err
	}
	input.Close()
	return dir.Stat()
}

func (p Planner) bridgePath() string { return filepath.Join(filepath.Dir(p.Executable), bridgeName) }

func (d *draft) addBridge() error {
	if !d.isLinux() {
		d.Notes = append(d.Notes,
			"this host's ipc-bridge cannot run in a Linux container; put a Linux build in the image")
		return nil
	}
	resolved, err := hostpath.Resolve(d.bridgePath())
	if err == nil && !resolved.Info.Mode().IsRegular() {
		err = fmt.Errorf("%s is not a file", resolved.Real)
	}
	if err := errors.Join(err, checkSpelling(resolved.Real)); err != nil {
		return refusal.Storage.Errorf("the container needs ipc-bridge: %w; install it beside authority", err)
	}
	d.Mounts = append(d.Mounts, Mount{Source: resolved.Real, Target: bridgeTarget})
	return nil
}
