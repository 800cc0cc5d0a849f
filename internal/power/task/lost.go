package task

import (
	"fmt"

	"github.com/host-authority/host-authority/internal/core/notice"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

const lostRequestNotice notice.Kind = "lost_request"

// Lost describes task files of one group that were refused and had no id to
// answer. Type, Code and Digest are the first one's.
type Lost struct {
	Folder string
	Count  int
	Type   ipc.Type
	Code   refusal.Code
	Digest string
}

// ReportLost tells the owner, since the agent believes that it was done. The
// notice has none of the files' text, so even an untrusted group may cause one.
func (s *Scheduler) ReportLost(lost Lost) error {
	if _, err := s.core.Groups.Identify(lost.Folder); err != nil {
		return err
	}
	if !ipc.ValidID(string(lost.Code)) || !ipc.ValidID(lost.Digest) || lost.Count < 1 {
		return refusal.InvalidRequest.Errorf("the report needs a count, an error code and a digest")
	}
	what := "A request"
	if lost.Type.IsCarried() {
		what += " to " + string(lost.Type)
	}
	text := fmt.Sprintf("%s from %s was refused as %s. It had no id, so its agent was not told.",
		what, lost.Folder, lost.Code)
	if lost.Count > 1 {
		text += fmt.Sprintf(" Others that were refused with it: %d.", lost.Count-1)
	}
	s.core.Notices.Post(notice.Message{
		Kind: lostRequestNotice, Folder: lost.Folder, Ref: lost.Folder + "." + lost.Digest,
		Text: text + " Copies are in the IPC directory, under " + ipc.ErrorsDir + ".",
	})
	return nil
}
