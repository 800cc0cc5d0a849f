package bridge

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/wire/ipc"
)

const (
	// maxCopies is counted by group, so that one's flood leaves the others' alone.
	maxCopies = 32
	// maxOriginBytes is how much of a file's own name its copy keeps.
	maxOriginBytes = 128
)

var (
	// copyName matches <folder>.<time>.<name>. The host program may keep files
	// of its own in the same directory.
	copyName = regexp.MustCompile(`^[^.]+\.[0-9a-f]{16}\.`)
	// unsafeInName matches what is not safe to list and to paste into a shell.
	unsafeInName = regexp.MustCompile(`[^\w.-]`)
)

// keepCopy writes data to the errors directory, and drops the folder's oldest
// copies if it has too many. The task file itself is never moved there: it
// could be a link, or be grown through a descriptor that an agent kept.
func (b *Bridge) keepCopy(folder, origin string, data []byte) error {
	// The directory is opened each time, since an owner may well clear it by removing it.
	dir, err := b.root.EnsureDir(ipc.ErrorsDir, 0o700)
	if err != nil {
		return err
	}
	defer dir.Close()
	origin = unsafeInName.ReplaceAllString(origin[:min(len(origin), maxOriginBytes)], "_")
	name := fmt.Sprintf("%s.%016x.%s", folder, time.Now().UnixNano(), origin)
	writeErr := dir.Write(name, heldfs.WriteOptions{}, data)

	var copies []string
	err = dir.Scan(func(name string) bool {
		if strings.HasPrefix(name, folder+".") && copyName.MatchString(name) {
			copies = append(copies, name)
		}
		return true
	})
	slices.Sort(copies)
	for _, old := range copies[:max(len(copies)-maxCopies, 0)] {
		err = errors.Join(err, heldfs.IgnoreMissing(dir.Remove(old)))
	}
	return errors.Join(writeErr, err)
}

// setAside logs why a file is not carried, and keeps a copy of what was read of it.
func (f *folder) setAside(name string, data []byte, why error) {
	f.log.warn("a request was set aside", "file", shorten(name), "reason", shorten(why.Error()))
	if err := f.keepCopy(f.name, name, data); err != nil {
		f.log.warn("no copy of it was kept", "error", shorten(err.Error()))
	}
}

// setAsideIrregular removes a link, FIFO or the like without opening it. A
// directory stays, since there is no bound on the work of removing one.
func (f *folder) setAsideIrregular(name string, info heldfs.Info) error {
	if info.Mode.IsDir() {
		f.log.warn("a directory among the task files is ignored", "file", shorten(name))
		return nil
	}
	if err := f.inbox.dir.Remove(name); err != nil {
		return err
	}
	f.setAside(name, nil, errors.New("it is a link or a special file, not a regular one"))
	return nil
}

// setAsideSpool keeps copies of the claims in the spool of a removed group.
func (b *Bridge) setAsideSpool(folder, name string) error {
	dir, err := b.spools.OpenDir(name)
	if err != nil {
		return err
	}
	defer dir.Close()
	claims, _, err := (&spool{dir: dir}).recover()
	if len(claims) > 0 {
		b.health.log.warn("requests were set aside", "group", folder, "count", len(claims), "reason", errDetached)
	}
	for _, c := range claims {
		err = errors.Join(err, b.keepCopy(folder, c.name, c.file.data))
	}
	return err
}
