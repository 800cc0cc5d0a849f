package heldfs

import "time"

// Born is when the entry name came to be on this file system, if it has never
// changed since. The birth time of macOS does not say that, because copies keep it.
func (d *Dir) Born(name string) (time.Time, error) {
	info, err := d.Lstat(name)
	return info.Changed, err
}
