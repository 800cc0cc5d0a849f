// Package ipc holds the file protocol's names and shapes, for both of its ends.
package ipc

import (
	"errors"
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

// Session is one of the two containers that a group can run at once.
type Session string

// The sessions.
const (
	DefaultSession     Session = "default"
	MaintenanceSession Session = "maintenance"
)

// InputDir is the entry of a group's directory where the session's replies go.
func (s Session) InputDir() string { return "input-" + string(s) }

// CheckFolder says why name cannot be a group's folder, if it cannot.
func CheckFolder(name string) error {
	valid := len(name) >= 1 && len(name) <= 64 && name[0] != '_' && name[0] != '-'
	for _, c := range []byte(name) {
		valid = valid && (c >= 'a' && c <= 'z' || c >= 'A' && c <= 'Z' || c >= '0' && c <= '9' || c == '_' || c == '-')
	}
	if !valid {
		return errors.New("a folder is 1 to 64 letters, digits, _ or -, and starts with a letter or digit")
	}
	if strings.EqualFold(name, "global") || strings.EqualFold(name, ErrorsDir) {
		return errors.New("the folders global and errors are reserved")
	}
	return nil
}
