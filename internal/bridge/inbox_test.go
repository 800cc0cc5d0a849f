package bridge

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/dev/coretest"
	"github.com/host-authority/host-authority/internal/dev/expect"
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
	expect.OK(t, err, f.findTasks())
	f.inbox.tasksEnabled = true
	return f, func(name, text string, modified time.Time) {
		path := filepath.Join(tasks, name)
		expect.OK(t, os.WriteFile(path, []byte(text), 0o600), os.Chtimes(path, modified, modified))
	}
}

const pauseOne, pauseTwo = `{"type":"pause_task","taskId":"1"}`, `{"type":"pause_task","taskId":"2"}`

func (in *inbox) queued() (names []string) {
	for _, w := range in.lanes[laneOrdered] {
		names = append(names, w.name)
	}
	return names
}

func TestAFileRewrittenAsItIsClaimedIsGivenBack(t *testing.T) {
	f, write := stepped(t)
	then := time.Now()
	write("x.json", pauseOne, then)
	expect.OK(t, f.inbox.look("x.json"))
	w := f.inbox.lanes[laneOrdered][0]
	held, err := os.OpenFile(f.inbox.dir.Join("x.json"), os.O_WRONLY, 0)
	expect.OK(t, err)
	defer held.Close()
	w.claim, err = f.spool.claim(f.inbox.dir, w)
	expect.OK(t, err)
	_, err = held.WriteString(pauseTwo)
	expect.OK(t, err, os.Chtimes(f.spool.dir.Join(w.claim.name), then, then))

	c, err := f.take(w)
	names, listErr := f.inbox.dir.Names()
	expect.OK(t, err, listErr)
	expect.Equal(t, len(names), 1)
	if back, err := os.ReadFile(f.inbox.dir.Join(names[0])); c != nil || string(back) != pauseTwo {
		t.Errorf("took %+v, %v, and gave back %q", c, err, back)
	}
}

// Nothing but its own check tells the folder: no event, and no tick.
func TestNoStepIsTakenForADirectoryThatHasLostItsName(t *testing.T) {
	for name, step := range map[string]func(*folder, *claim) error{
		"call": func(f *folder, c *claim) error {
			f.link.become(linkState{up: true})
			_, err := f.attempt([]*claim{c})
			return err
		},
		"reply": func(f *folder, c *claim) error {
			replies, err := f.retire(c, answer{}, nil)
			expect.OK(t, err)
			return f.publish(replies)
		},
	} {
		t.Run(name, func(t *testing.T) {
			f, write := stepped(t)
			write("x.json", `{"type":"pause_task","taskId":"1","requestId":"r"}`, time.Now())
			expect.OK(t, f.inbox.look("x.json"))
			c, err := f.take(f.inbox.lanes[laneOrdered][0])
			expect.OK(t, err, os.Rename(f.dir.Path(), f.root.Join(".old")), os.Mkdir(f.dir.Path(), 0o700))
			expect.Says(t, step(f, c), errDetached.Error())
		})
	}
}

func TestAFileThatAListingMissedIsNotOvertaken(t *testing.T) {
	f, write := stepped(t)
	then := time.Now()
	write("second.json", pauseTwo, then.Add(time.Second))
	expect.OK(t, f.inbox.update(nil))
	if got := f.inbox.queued(); len(got) > 0 {
		t.Fatalf("one listing queued %v", got)
	}
	write("first.json", pauseOne, then)
	write("third.json", pauseOne, then.Add(2*time.Second))
	expect.OK(t, f.inbox.update([]string{"third.json"}))
	if got := f.inbox.queued(); !slices.Equal(got, []string{"first.json", "second.json"}) || !f.inbox.hungry() {
		t.Errorf("two listings queued %v", got)
	}
}

func TestAListingKeepsOnlyTheOldest(t *testing.T) {
	f, write := stepped(t)
	then := time.Now()
	for i := range 20 {
		write(fmt.Sprint(i, ".json"), pauseOne, then.Add(-time.Duration(i)*time.Second))
	}
	f.inbox.horizon = &then
	if got, more, err := f.inbox.list(3); err != nil || !more || !slices.Equal(got, []string{"19.json", "18.json", "17.json"}) {
		t.Errorf("got %v, %t, %v", got, more, err)
	}
}

func TestAReusedInodeNumberGetsAnotherSpool(t *testing.T) {
	var names [2]string
	var births [2]int64
	for i := range names {
		time.Sleep(20 * time.Millisecond) // a tick of the file clock
		dir, err := heldfs.Open(t.TempDir())
		expect.OK(t, err)
		names[i], err = spoolName("a", dir, heldfs.Info{ID: heldfs.ID{Inode: 7}})
		expect.OK(t, err, dir.Control("stat", func(fd int) (err error) {
			births[i], err = birth(fd)
			return err
		}))
		dir.Close()
	}
	// Not every file system keeps the time of birth.
	expect.Equal(t, names[0] != names[1], births[1] != 0)
}
