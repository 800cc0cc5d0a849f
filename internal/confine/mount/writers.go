package mount

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/host-authority/host-authority/internal/base/hostpath"
	"github.com/host-authority/host-authority/internal/core/state"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// A path that a plan prints is looked up again when its container starts. Another
// container that can write a directory above it could put a link in its way
// meanwhile, and Docker would follow the link. This file keeps the two apart.

const (
	lastPlansSetting = "last-mount-plans"
	// execSuffix ends the key of a plan that is mounted by descriptor, as authority exec does.
	execSuffix = " (exec)"
)

// checkNoWriterOf refuses to print an entry of dir while a running container can write dir.
func (d *draft) checkNoWriterOf(dir string) error {
	entry := path.Join(dir, "entry")
	if d.request.ByDescriptor || !d.agentsMayReplace(entry) {
		return nil
	}
	d.printsIn = append(d.printsIn, dir)
	for pid, table := range hostpath.OtherTables() {
		for _, m := range table {
			if !hostpath.Within(m.Mountpoint, extrasTarget) || !slices.Contains(strings.Split(m.Options, ","), "rw") {
				continue
			}
			for _, above := range hostpath.Parents(entry) {
				if d.hostMounts.IsShownBy(above, m) {
					return fmt.Errorf("a running container (process %s) can write %s, and could swap the path "+
						"for a link; stop it, mount %[2]s instead, or use authority exec", pid, above)
				}
			}
		}
	}
	return nil
}

// lastPlan is the part of a session's latest plan that another session's can conflict with.
type lastPlan struct {
	Writes   []string `json:"writes"`
	PrintsIn []string `json:"prints_in"`
}

// writesAbove returns a directory that p writes and that holds a path which other printed, or "".
func (p lastPlan) writesAbove(other lastPlan) string {
	for _, written := range p.Writes {
		if slices.ContainsFunc(other.PrintsIn, func(dir string) bool { return withinByIdentity(dir, written) }) {
			return written
		}
	}
	return ""
}

// replaceLastPlan stores the draft as its session's latest plan, unless it conflicts with that
// of another. This covers the containers that have yet to start, or run in a virtual machine.
// A printed plan replaces all of its session's. An exec is stored beside the printed one,
// since it says nothing of whether that container has ended.
func (d *draft) replaceLastPlan() error {
	own := lastPlan{PrintsIn: d.printsIn}
	for _, m := range d.Mounts {
		if m.Writable && hostpath.Within(m.Target, extrasTarget) {
			own.Writes = append(own.Writes, m.Source)
		}
	}
	key := d.group.Folder + " --session " + string(d.session)
	if d.request.ByDescriptor { // check: exec-keeps-printed-plan
		key += execSuffix
	}
	return d.Core.DB.Write(func(tx *state.Tx) error {
		stored, err := tx.Setting(lastPlansSetting)
		if err != nil {
			return err
		}
		stored = cmp.Or(stored, "{}")
		var plans map[string]lastPlan
		if err := json.Unmarshal([]byte(stored), &plans); err != nil {
			return refusal.Storage.Wrap(err)
		}
		maps.DeleteFunc(plans, func(other string, _ lastPlan) bool {
			folder, _, _ := strings.Cut(other, " ")
			return other == key || other == key+execSuffix || d.Core.Groups.ByFolder(folder) == nil
		})
		for other, plan := range plans {
			// check: no-planned-writer-above, no-writer-above-planned-path
			if dir := cmp.Or(plan.writesAbove(own), own.writesAbove(plan)); dir != "" {
				return refusal.Denied.Errorf("this plan and the last for %s give one container %s to write and "+
					"another a part of it, which the first could swap for a link; mount the same directory in both, "+
					"or end that container and run authority mounts %[1]s", strings.TrimSuffix(other, execSuffix), dir)
			}
		}
		if len(own.Writes)+len(own.PrintsIn) > 0 {
			plans[key] = own
		}
		encoded, err := json.Marshal(plans, json.Deterministic(true))
		if err != nil || string(encoded) == stored {
			return err
		}
		return tx.SetSetting(lastPlansSetting, string(encoded))
	})
}
