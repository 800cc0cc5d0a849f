package agent

import (
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/wire/ipc"
)

// noChannelAdvice is for a question that nothing shows to the owner.
const noChannelAdvice = "no channel is there to show the owner the question, " +
	"so tell them to run authority approvals"

// waitFile keeps a request alive. The nil value belongs to a request that cannot
// be withdrawn once the bridge has taken it.
type waitFile struct {
	ipc.WaitFile
	dir  *heldfs.Dir
	name string
	file *os.File
}

func newWaitFile(dir *heldfs.Dir, id string) (*waitFile, error) {
	name := ipc.WaitFileName(id)
	file, info, err := dir.OpenFile(name, os.O_RDWR|os.O_CREATE|os.O_EXCL, heldfs.Rule{})
	if err != nil {
		return nil, err
	}
	w := &waitFile{dir: dir, name: name, file: file}
	if unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB) == nil { // some mounts have no locks
		w.Lock = ipc.LockID(info.ID)
	}
	return w, nil
}

// status is the bridge's word for what the request waits for, if it has given one.
func (w *waitFile) status() string {
	if w == nil {
		return ""
	}
	var text [32]byte
	n, _ := w.file.ReadAt(text[:], 0)
	if line, _, whole := strings.Cut(string(text[:n]), "\n"); whole {
		return line
	}
	return ""
}

// withdraw removes the file, which withdraws the request if it still waits.
func (w *waitFile) withdraw() {
	if w != nil {
		_ = w.dir.Remove(w.name) // the bridge may have done so
		_ = w.file.Close()
	}
}
