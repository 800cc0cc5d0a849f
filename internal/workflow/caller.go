package workflow

import (
	"github.com/host-authority/host-authority/internal/core/gate"
	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/power/vehicle/policy"
	"github.com/host-authority/host-authority/internal/wire/operation"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// ForMain is the request of a run that no agent asked for. It acts for the main group
// whose chat has the owner role or, if there are several, for the one that is enrolled.
func (h *Host) ForMain() (gate.Request, error) {
	current, err := h.vehicles.CurrentPolicy()
	if err != nil {
		return gate.Request{}, err
	}
	var folders []string
	for _, g := range h.Core.Groups.All() {
		if g.Tier != group.Main || current.Roles[g.JID] != operation.Owner {
			continue
		}
		if current.Enrollment != nil && current.Enrollment.OwnerChat == g.JID {
			return gate.Request{Folder: g.Folder}, nil
		}
		folders = append(folders, g.Folder)
	}
	if len(folders) != 1 {
		return gate.Request{}, refusal.Denied.Errorf(
			"%d main groups have the owner role, and a workflow needs exactly one; see authority policy show",
			len(folders))
	}
	return gate.Request{Folder: folders[0]}, nil
}

// CheckEnrollment refuses an enrollment with which nothing can be planned.
func (h *Host) CheckEnrollment(enrollment *policy.Enrollment) error {
	home, err := HomeZone(h.Core.DB)
	if err != nil {
		return err
	}
	return checkEnrollment(enrollment, home)
}
