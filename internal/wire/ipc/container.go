package ipc

import (
	"cmp"
	"fmt"
)

// Where a container finds its group's directory, and the entry of it on which
// its own session's input is mounted.
const (
	ContainerDir   = "/workspace/ipc"
	ContainerInput = "input"
)

// The variables that tell a container whose it is.
const (
	ChatVariable    = "NANOCLAW_CHAT_JID"
	FolderVariable  = "NANOCLAW_GROUP_FOLDER"
	MainVariable    = "NANOCLAW_IS_MAIN"
	SessionVariable = "NANOCLAW_SESSION_NAME"
)

// The variables that tell a dispatched task's run which one it is.
const (
	OccurrenceVariable = "NANOCLAW_TASK_OCCURRENCE"
	DispatchVariable   = "NANOCLAW_TASK_DISPATCH"
)

// ParseSession takes an empty name for the default session.
func ParseSession(name string) (Session, error) {
	session := cmp.Or(Session(name), DefaultSession)
	if session != DefaultSession && session != MaintenanceSession {
		return "", fmt.Errorf("the session %.40q is not default or maintenance", name)
	}
	return session, nil
}
