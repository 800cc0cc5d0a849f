// Package ipc holds the file protocol's names and shapes, for both of its ends.
package ipc

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
)

// The entries of a group's directory.
const (
	TasksDir      = "tasks"
	MessagesDir   = "messages"
	TaskSnapshot  = "current_tasks.json"
	GroupSnapshot = "available_groups.json"
)

// ErrorsDir is the entry of the IPC root that keeps the requests set aside.
const ErrorsDir = "errors"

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
	TierVariable    = "AUTHORITY_GROUP_TIER"
)

// The variables that tell a dispatched task's run which one it is.
const (
	OccurrenceVariable = "NANOCLAW_TASK_OCCURRENCE"
	DispatchVariable   = "NANOCLAW_TASK_DISPATCH"
)

// Session is one of the two containers that a group can run at once.
type Session string

// The sessions.
const (
	DefaultSession     Session = "default"
	MaintenanceSession Session = "maintenance"
)

// ParseSession takes an empty name for the default session.
func ParseSession(name string) (Session, error) {
	session := cmp.Or(Session(name), DefaultSession)
	if session != DefaultSession && session != MaintenanceSession {
		return "", fmt.Errorf("the session %.40q is not default or maintenance", name)
	}
	return session, nil
}

// InputDir is the entry of a group's directory where the session's replies go.
func (s Session) InputDir() string { return "input-" + string(s) }

const maxFolderBytes = 64

// CheckFolder says why name cannot be a group's folder, if it cannot.
func CheckFolder(name string) error {
	if !ValidID(name) || len(name) > maxFolderBytes || name[0] == '_' || name[0] == '-' {
		return fmt.Errorf("a folder is 1 to %d letters, digits, _ or -, and starts with a letter or digit",
			maxFolderBytes)
	}
	if strings.EqualFold(name, "global") || strings.EqualFold(name, ErrorsDir) {
		return errors.New("the folders global and errors are reserved")
	}
	return nil
}
