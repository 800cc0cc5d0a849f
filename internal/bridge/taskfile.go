package bridge

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"io"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// headBytes is how much of an oversized file is searched for its type and id.
const headBytes = 64 << 10

// taskFile is one reading of a task file.
type taskFile struct {
	info    heldfs.Info
	data    []byte
	kind    ipc.Type
	request ipc.Request
	key     queueKey
	call    callFunc
	// fault is why it cannot be submitted.
	fault error
}

// readTaskFile fails only for what is not the file's own fault.
func readTaskFile(dir *heldfs.Dir, name string) (file taskFile, err error) {
	file.key = queueKey{queue: malformed}
	file.data, file.info, err = dir.Read(name, heldfs.Rule{MaxBytes: ipc.MaxRequestBytes})
	tooLarge := errors.Is(err, heldfs.ErrTooLarge)
	if tooLarge {
		file.data, err = readHead(dir, name)
	}
	if errors.Is(err, heldfs.ErrUnsafe) || errors.Is(err, heldfs.ErrChanged) ||
		errors.Is(err, fs.ErrPermission) || errors.Is(err, unix.ENXIO) {
		// The error's path may be the spool's, which would only confuse.
		file.fault = refusal.InvalidRequest.Wrap(errors.Unwrap(err))
		return file, nil
	}
	if err != nil {
		return file, err
	}
	file.kind, file.request, err = ipc.ParseRequest(file.data)
	switch {
	case tooLarge:
		file.fault = refusal.TooLarge.Errorf("it is %d bytes, and the limit is %d", file.info.Size, ipc.MaxRequestBytes)
	case errors.Is(err, ipc.ErrCrowded):
		file.fault = refusal.TooLarge.Wrap(err)
	case err != nil:
		file.fault = refusal.InvalidRequest.Wrap(err)
	default:
		file.key, file.call = route(file.request.Body)
	}
	return file, nil
}

func readHead(dir *heldfs.Dir, name string) ([]byte, error) {
	file, _, err := dir.OpenFile(name, os.O_RDONLY, heldfs.Rule{})
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, headBytes))
}

// writtenAt is the earlier of the mtime and the ctime, since an agent can set
// only the mtime. Call it before the file is claimed, which renews the ctime.
func (t *taskFile) writtenAt() time.Time {
	earlier := t.info.Modified
	if t.info.Changed.Before(earlier) { // check: earlier-of-mtime-and-ctime
		earlier = t.info.Changed
	}
	return time.Unix(max(earlier.Unix(), 0), int64(earlier.Nanosecond()))
}

// digest tells the file from any other that had the name. It is the request id
// of a file that has none.
func (t *taskFile) digest(name string) string {
	hash := sha256.New()
	hash.Write(binary.BigEndian.AppendUint64(append([]byte(name), 0), uint64(t.info.Modified.UnixNano())))
	hash.Write(t.data)
	return hex.EncodeToString(hash.Sum(nil)[:16])
}
