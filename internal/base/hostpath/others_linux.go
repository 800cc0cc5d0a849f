package hostpath

import (
	"iter"
	"os"
	"path/filepath"

	"github.com/moby/sys/mountinfo"
)

// OtherTables yields the mounts of each other mount namespace that has a
// process in sight, with that process's id.
func OtherTables() iter.Seq2[string, Table] {
	return func(yield func(string, Table) bool) {
		own, _ := os.Readlink("/proc/self/ns/mnt")
		seen := map[string]bool{own: true}
		processes, _ := filepath.Glob("/proc/[0-9]*")
		for _, process := range processes {
			// Another user's namespace has no name for us, but its table is public.
			namespace, err := os.Readlink(process + "/ns/mnt")
			if err == nil && seen[namespace] {
				continue
			}
			table, err := tableOf(process)
			if err != nil {
				continue // it has ended
			}
			seen[namespace] = true
			if !yield(filepath.Base(process), table) {
				return
			}
		}
	}
}

func tableOf(process string) (Table, error) {
	file, err := os.Open(process + "/mountinfo")
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return mountinfo.GetMountsFromReader(file, nil)
}
