package bridge

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/dev/coretest"
	"github.com/host-authority/host-authority/internal/dev/expect"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

// These tests step a folder by hand, to reach moments too brief to hit from outside.
func stepped(t *testing.T) (f *folder, write func(name, text string, modified time.Time)) {
	config := coretest.Settings(t)
	tasks := filepath.Join(config.IPCDir, "a", "tasks")
	expect.OK(t, os.MkdirAll(tasks, 0o700))
	b, err := Open(config)
	expect.OK(t, err)
	t.Cleanup(b.Close)
	f, err = b.openFolder(context.Background(), "a")
	expect.OK(t, err, f.holdTasks())
	f.inbox.tasksEnabled = true
	return f, func(name, text string, modified time.Time) {
		path := filepath.Join(tasks, name)
		expect.OK(t, os.WriteFile(path, []byte(text), 0o600), os.Chtimes(path, modified, modified))
	}
}

const pauseOne, pauseTwo = `{"type":"pause_task","taskId":"1"}`, `{"type":"pause_task","taskId":"2"}`

// first examines a task operation, and returns it as it waits in its queue.
func (f *folder) first(t *testing.T, name string) *waiting {
	expect.OK(t, f.inbox.examine(name, nil))
	return f.inbox.queues[queueKey{queue: taskChanges}][0]
}

func TestAFileRewrittenAsItIsClaimedIsGivenBack(t *testing.T) {
	f, write := stepped(t)
	then := time.Now()
	write("x.json", pauseOne, then)
	w := f.first(t, "x.json")
	held, err := os.OpenFile(f.inbox.dir.Join("x.json"), os.O_WRONLY, 0)
	expect.OK(t, err)
	defer held.Close()
	c, err := f.spool.claim(f.inbox.dir, w)
	expect.OK(t, err)
	_, err = held.WriteString(pauseTwo)
	expect.OK(t, err, os.Chtimes(f.spool.dir.Join(c.name), then, then))

	expect.Says(t, f.readClaim(c, w), errFileChanged.Error())
	names, err := f.inbox.dir.Names()
	expect.OK(t, err)
	expect.Equal(t, len(names), 1)
	back, err := os.ReadFile(f.inbox.dir.Join(names[0]))
	expect.OK(t, err)
	expect.Equal(t, string(back), pauseTwo)
}

// No event and no tick tells the folder here, so only its own check can.
func TestNoStepIsTakenForADirectoryThatHasLostItsName(t *testing.T) {
	for name, step := range map[string]func(*folder, *claim) error{
		"call": func(f *folder, c *claim) error {
			f.link.greeting.Store(&pb.AttachBridgeResponse{})
			j := &job{key: c.file.key, claims: []*claim{c}}
			f.jobs.add(j)
			_, err := f.call(j)
			return err
		},
		"reply": func(f *folder, c *claim) error {
			reply, err := f.stage(c, answer{})
			expect.OK(t, err)
			return f.publish([]stagedReply{reply})
		},
	} {
		t.Run(name, func(t *testing.T) {
			f, write := stepped(t)
			write("x.json", `{"type":"pause_task","taskId":"1","requestId":"r"}`, time.Now())
			c, err := f.claim(f.first(t, "x.json"))
			expect.OK(t, err, os.Rename(f.dir.Path(), f.root.Join(".old")), os.Mkdir(f.dir.Path(), 0o700))
			expect.Says(t, step(f, c), errDetached.Error())
		})
	}
}

func TestAListingTakesTheOldestUpToItsDate(t *testing.T) {
	f, write := stepped(t)
	then := time.Now()
	for i := range 20 {
		write(fmt.Sprint(i, ".json"), pauseOne, then.Add(time.Duration(i)*time.Second))
	}
	for _, c := range []struct{ limit, seconds, want int }{{3, 19, 3}, {20, 1, 2}, {20, 19, 20}} {
		files, more, err := f.inbox.oldest(c.limit, then.Add(time.Duration(c.seconds)*time.Second))
		expect.OK(t, err)
		expect.Equal(t, []any{len(files), more}, []any{c.want, c.want < 20})
		for i, file := range files {
			expect.Equal(t, file.name, fmt.Sprint(i, ".json"))
		}
	}
}

func TestAReusedInodeNumberGetsAnotherSpool(t *testing.T) {
	var names [2]string
	var births [2]int64
	for i := range names {
		time.Sleep(20 * time.Millisecond) // a tick of the file clock
		dir, err := heldfs.Open(t.TempDir())
		expect.OK(t, err)
		s, err := openSpool(dir, "a", dir, heldfs.ID{Inode: 7})
		expect.OK(t, err)
		names[i] = s.name
		s.dir.Close()
		expect.OK(t, err, dir.Control("stat", func(fd int) (err error) {
			births[i], err = birth(fd)
			return err
		}))
		dir.Close()
	}
	// Not every file system keeps the time of birth.
	expect.Equal(t, names[0] != names[1], births[1] != 0)
}
