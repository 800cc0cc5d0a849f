package ipc

import (
	"fmt"
	"net/http"

	"github.com/host-authority/host-authority/internal/base/heldfs"
)

// WaitFile is a request's promise that its caller keeps the file WaitFileName
// for as long as it wants the request carried out. The bridge writes there what
// the request waits for, as one line.
type WaitFile struct {
	// Lock is the file's LockID, if the caller holds an exclusive flock on it.
	// The lock ends with the caller, however that ends.
	Lock string `json:"lock,omitempty"`
}

// The lines of a wait file that say that the owner was asked.
const (
	WaitsForOwner       = "owner"
	WaitsForAbsentOwner = "absent_owner"
)

// WaitFileName is the entry of a session's input directory that keeps id alive.
// It does not end in .json, because NanoClaw's runner consumes such files.
func WaitFileName(id string) string { return "_waiting_" + id }

// LockID names a file as its viewer sees it. Through a virtual machine or a FUSE
// mount the two ends see different ids, and then they do not share locks either.
func LockID(id heldfs.ID) string { return fmt.Sprintf("%d:%d", id.Device, id.Inode) }

// CanWithdraw reports whether body has an effect that may wait in the authority.
func CanWithdraw(body Body) bool {
	switch body := body.(type) {
	case Vehicle:
		return body.Method != http.MethodGet
	case RunHarness:
		return true
	}
	return false
}
