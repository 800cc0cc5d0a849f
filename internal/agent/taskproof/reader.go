package taskproof

import (
	"errors"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/sys/unix"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/schedule"
)

const (
	maxTaskBytes  = 256 << 20
	maxGroupBytes = 16 << 20

	// readAttempts bounds the rereading of a file that the host keeps replacing.
	readAttempts = 8
	// maxClockLead is how far ahead of this container the host's clock may be.
	maxClockLead = 5 * time.Second
)

// Reader reads the snapshots of the container that it runs in.
type Reader struct {
	lookupEnv func(string) (string, bool)
	read      func(name string, maxBytes int64) (file, error)
}

// NewReader reads the fixed path and the host's variables. No caller can name others.
func NewReader() Reader {
	return Reader{lookupEnv: os.LookupEnv, read: func(name string, maxBytes int64) (file, error) {
		return readFile(ipc.ContainerDir, name, maxBytes)
	}}
}

func (r Reader) getenv(name string) string {
	value, _ := r.lookupEnv(name)
	return value
}

// file is a snapshot that was read whole and did not change meanwhile.
type file struct {
	data     []byte
	modified time.Time
	readOnly bool
}

func readFile(path, name string, maxBytes int64) (file, error) {
	dir, err := heldfs.Open(path)
	if err != nil {
		return file{}, holdFor(err)
	}
	defer dir.Close()
	if dir.Path() != path {
		return file{}, Unsafe.holdf("%s leads through a symbolic link", path)
	}
	for range readAttempts {
		var f file
		var info heldfs.Info
		f.data, info, err = dir.ReadChecking(name, heldfs.Rule{MaxBytes: maxBytes}, func(fd int) error {
			// A file that is mounted alone stays on its old inode when the host
			// replaces it, so the directory must be read-only too.
			// check: snapshot-file-read-only, snapshot-directory-read-only
			f.readOnly = checkReadOnly(fd) == nil && dir.Control("check", checkReadOnly) == nil
			return nil
		})
		if err == nil {
			f.modified = info.Modified
			return f, nil
		}
		if !errors.Is(err, heldfs.ErrChanged) {
			break
		}
	}
	return file{}, holdFor(err)
}

func checkReadOnly(fd int) error {
	const readOnlyFlag = 1 // ST_RDONLY on Linux, MNT_RDONLY on macOS
	var mount unix.Statfs_t
	if err := unix.Fstatfs(fd, &mount); err != nil || mount.Flags&readOnlyFlag == 0 {
		return errors.New("not known to be read-only")
	}
	return nil
}

func holdFor(err error) error {
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return Missing.holdf("%v; only main and trusted groups get snapshots, "+
			"while tasks are on and the host can write them", err)
	case errors.Is(err, heldfs.ErrTooLarge):
		return TooLarge.holdf("%v", err)
	case errors.Is(err, heldfs.ErrChanged):
		return Changed.holdf("%v; read it again", err)
	}
	return Unsafe.holdf("%v", err)
}

func (f file) checkProtected() error {
	if !f.readOnly {
		return Writable.holdf("%s is not on a read-only mount, so this container could have written the snapshot; "+
			"mount it as authority mounts prints", ipc.ContainerDir)
	}
	return nil
}

// checked is a snapshot that is protected, meant for this group, and fresh.
type checked struct {
	*Snapshot
	ownFolder string
}

// readChecked reads the task snapshot, which must be at least as new as since.
func (r Reader) readChecked(since time.Time) (checked, error) {
	f, err := r.read(ipc.TaskSnapshot, maxTaskBytes)
	if err != nil {
		return checked{}, err
	}
	return r.check(f, since)
}

func (r Reader) check(f file, since time.Time) (checked, error) {
	if err := f.checkProtected(); err != nil {
		return checked{}, err
	}
	ownFolder, err := r.folder()
	if err != nil {
		return checked{}, err
	}
	snapshot, err := Parse(f.data)
	if err != nil {
		return checked{}, err
	}
	c := checked{snapshot, ownFolder}
	if err := c.checkScope(r.getenv(ipc.MainVariable)); err != nil {
		return checked{}, err
	}
	return c, c.checkFresh(f.modified, since)
}

// folder is this container's group. A precheck may be told only its chat, and
// then the folder is looked up in the group snapshot.
func (r Reader) folder() (string, error) {
	if folder := r.getenv(ipc.FolderVariable); folder != "" {
		if err := ipc.CheckFolder(folder); err != nil {
			return "", NoContext.holdf("NANOCLAW_GROUP_FOLDER: %v", err)
		}
		return folder, nil
	}
	jid := r.getenv(ipc.ChatVariable)
	if jid == "" {
		return "", NoContext.holdf("neither NANOCLAW_GROUP_FOLDER nor NANOCLAW_CHAT_JID is set; " +
			"pass the container's NANOCLAW_ variables on to this program")
	}
	f, err := r.read(ipc.GroupSnapshot, maxGroupBytes)
	if err != nil {
		return "", err
	}
	if err := f.checkProtected(); err != nil {
		return "", err
	}
	groups, err := ParseGroups(f.data)
	if err != nil {
		return "", err
	}
	return folderOf(groups, jid)
}

func (c checked) isForeign(t Task) bool { return t.Folder != c.ownFolder }

func (c checked) checkScope(isMain string) error {
	switch {
	case isMain != "" && isMain != "0" && isMain != "1":
		return NoContext.holdf("NANOCLAW_IS_MAIN is %s, not 0 or 1", quote(isMain))
	case c.Version != Legacy && c.Folder != c.ownFolder: // check: snapshot-is-own
		return Scope.holdf("the snapshot is for the group %s, not %s", c.Folder, c.ownFolder)
	case isMain == "0" && slices.ContainsFunc(c.Tasks, c.isForeign):
		return Scope.holdf("the snapshot shows another group's tasks, which only main may see")
	}
	return nil
}

func (c checked) checkFresh(modified, since time.Time) error {
	// Snapshots are dated to the millisecond.
	since = since.Truncate(time.Millisecond)
	if limit := time.Now().Add(maxClockLead); modified.After(limit) || c.GeneratedAt.After(limit) {
		return Stale.holdf("the snapshot is dated in the future, so its age is unknown")
	}
	if c.Version != Legacy && c.GeneratedAt.Before(since) { // check: snapshot-generated-since
		return Stale.holdf("the snapshot was generated at %s, before %s",
			schedule.Format(c.GeneratedAt), schedule.Format(since))
	}
	if modified.Add(heldfs.ClockTick).Before(since) { // check: snapshot-written-since
		return Stale.holdf("the snapshot's file was written at %s, before %s",
			schedule.Format(modified), schedule.Format(since))
	}
	return nil
}

// List returns the tasks that the group may see, from a snapshot at least as
// new as since, which may be zero. Unless the host said that this is main, they
// are the group's own.
func (r Reader) List(since time.Time) ([]Task, error) {
	c, err := r.readChecked(since)
	if err != nil {
		return nil, err
	}
	if r.getenv(ipc.MainVariable) != "1" {
		return slices.DeleteFunc(c.Tasks, c.isForeign), nil
	}
	return c.Tasks, nil
}

// Declaration is whether the host has declared native scheduling, and of what.
type Declaration struct {
	// Declared is false for a legacy array and for a version-2 envelope.
	Declared bool `json:"declared"`
	Capabilities
}

// Discover returns what the host declares in a snapshot at least as new as
// since. The result proves nothing about any task.
func (r Reader) Discover(since time.Time) (*Declaration, error) {
	f, err := r.read(ipc.TaskSnapshot, maxTaskBytes)
	if err != nil {
		return nil, err
	}
	// An array declares nothing, whatever its age, mount or rows.
	if isArray(f.data) && jsontext.Value(f.data).IsValid() {
		return &Declaration{}, nil
	}
	c, err := r.check(f, since)
	if err != nil {
		return nil, err
	}
	if c.Version != Current {
		return &Declaration{}, nil
	}
	return &Declaration{Declared: true, Capabilities: c.Capabilities}, nil
}
