package taskproof

import (
	"errors"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// Group is one record of the group snapshot. It carries no authority.
type Group struct {
	JID        string
	Registered bool
	Folder     string // may be empty unless the group is registered
}

type groupRecord struct {
	Version         member `json:"schema_version"`
	JID             member `json:"jid"`
	Name            member `json:"name"`
	LastActivity    member `json:"lastActivity"`
	Registered      member `json:"isRegistered"`
	Folder          member `json:"folder"`
	ContainerConfig member `json:"containerConfig"`
	RequiresTrigger member `json:"requiresTrigger"`
}

// ParseGroups reads the bytes of available_groups.json. It ignores other
// top-level keys, which agents once used for their own notes.
func ParseGroups(data []byte) ([]Group, error) {
	var snapshot struct {
		Version  member        `json:"schema_version"`
		Groups   []groupRecord `json:"groups"`
		LastSync member        `json:"lastSync"`
	}
	err := json.Unmarshal(data, &snapshot)
	_, synced := snapshot.LastSync.utcInstant()
	switch {
	case err != nil:
		return nil, Malformed.holdf("the group snapshot is not an object with an array of groups: %v", err)
	case !snapshot.Version.isVersion(1):
		return nil, Unsupported.holdf("the group snapshot's schema_version must be the integer 1")
	case snapshot.Groups == nil:
		return nil, Malformed.holdf("groups must be an array")
	case !synced:
		return nil, Malformed.holdf("lastSync must be an ISO 8601 time in UTC")
	}
	groups := make([]Group, len(snapshot.Groups))
	for i, row := range snapshot.Groups {
		if !row.Version.isVersion(1) {
			return nil, Unsupported.holdf("groups[%d]: schema_version must be the integer 1", i)
		}
		if groups[i], err = row.group(); err != nil {
			return nil, Malformed.holdf("groups[%d]: %v", i, err)
		}
	}
	return groups, nil
}

func (r *groupRecord) group() (Group, error) {
	dated := r.LastActivity.isInstant()
	switch {
	case !r.JID.isID():
		return Group{}, errors.New("jid must be a string that is not empty")
	case !r.Name.isString():
		return Group{}, errors.New("name must be a string")
	case !dated:
		return Group{}, errors.New("lastActivity must be an ISO 8601 time")
	case !r.Registered.isBool():
		return Group{}, errors.New("isRegistered must be true or false")
	case !r.Folder.isFolder() && (r.Registered.isTrue() || !r.Folder.absent()):
		return Group{}, errors.New("folder must be a folder name")
	case !r.ContainerConfig.absent() && r.ContainerConfig.kind != jsontext.KindBeginObject:
		return Group{}, errors.New("containerConfig must be an object")
	case !r.RequiresTrigger.absent() && !r.RequiresTrigger.isBool():
		return Group{}, errors.New("requiresTrigger must be true or false")
	}
	return Group{JID: r.JID.text, Registered: r.Registered.isTrue(), Folder: r.Folder.text}, nil
}

// folderOf finds the one folder that is registered for jid.
func folderOf(groups []Group, jid string) (string, error) {
	var matches []Group
	for _, group := range groups {
		if group.JID == jid {
			matches = append(matches, group)
		}
	}
	if len(matches) != 1 || !matches[0].Registered {
		return "", NoContext.holdf("NANOCLAW_GROUP_FOLDER is not set, "+
			"and the group snapshot does not register the chat %s exactly once", quote(jid))
	}
	return matches[0].Folder, nil
}
