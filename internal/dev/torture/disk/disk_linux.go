package disk

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/base/hostpath"
)

// Loss is what a power cut takes.
type Loss int

// The losses.
const (
	// LoseAll discards all that was not synced.
	LoseAll Loss = iota
	// LoseContents keeps every name, as a file system that journals only its
	// metadata may, and discards the contents that were not synced.
	LoseContents
)

// Disk is a directory, the programs that use it, and what they have synced.
type Disk struct {
	// OnChildCreate, if set before any program starts, is called while a
	// program's descendant waits to open path for creating. The path is as the
	// descendant sees it.
	OnChildCreate func(path string)

	root   string
	report bytes.Buffer

	mu       sync.Mutex
	model    model
	top      *inode
	programs []*Program
	halted   bool
	err      error
}

// New makes the directory root, which must have no link in its path, hold
// image, all of it durable.
func New(root string, image Image) (*Disk, error) {
	d := &Disk{root: root}
	return d, d.Load(image)
}

// Load kills every program and makes the disk hold image, all of it durable.
func (d *Disk) Load(image Image) (err error) {
	keptDir := d.root + ".kept"
	if err := errors.Join(d.Close(), restore(d.root, image), os.MkdirAll(keptDir, 0o700)); err != nil {
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.model = model{inodes: map[uint64]*inode{}, keptDir: keptDir}
	if d.top, err = d.model.at(d.root); err != nil {
		return err
	}
	return d.model.syncTree(d.top)
}

// SyncAll makes everything durable.
func (d *Disk) SyncAll() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.model.syncTree(d.top)
}

// Close kills every program and lets go of the files. It reports whatever kept
// the disk from behaving as it should.
func (d *Disk) Close() error {
	d.Kill()
	d.mu.Lock()
	defer d.mu.Unlock()
	d.model.close()
	d.model = model{}
	return d.err
}

// Kill kills every program. What they wrote stays, and stays unsynced.
func (d *Disk) Kill() {
	d.mu.Lock()
	programs := d.programs
	d.halt()
	d.mu.Unlock()
	for _, p := range programs {
		p.Kill()
		fmt.Fprintf(&d.report, "--- %s\n", p.cmd.Args)
		if p.plan != nil && p.plan.trace.Struck != nil {
			fmt.Fprintf(&d.report, "the fault struck at: %v\n", p.plan.trace.Struck)
		}
		d.report.Write(p.output.Bytes())
	}
	d.programs, d.halted = nil, false
}

// Report returns, for the programs killed since the last report, where a fault
// struck each and what it printed.
func (d *Disk) Report() string {
	defer d.report.Reset()
	return d.report.String()
}

func (d *Disk) halt() {
	d.halted = true
	for _, p := range d.programs {
		_ = p.cmd.Process.Kill() // fails only if it has ended
	}
}

// CutPower kills every program and leaves only what survives loss.
func (d *Disk) CutPower(loss Loss) error {
	d.Kill()
	image, err := d.Survivors(loss)
	if err != nil {
		return err
	}
	return d.Load(image)
}

// Survivors is what a power cut at this instant would leave.
func (d *Disk) Survivors(loss Loss) (Image, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	image := Image{}
	return image, d.model.draw(image, "", d.top, loss)
}

// Put has a file appear at path, already durable, as the system's own
// writeback may make an agent's file before any program sees it.
func (d *Disk) Put(path string, data []byte) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	draft := d.root + ".draft"
	if err := os.WriteFile(draft, data, 0o600); err != nil {
		return err
	}
	file, err := d.model.at(draft)
	if err != nil {
		return err
	}
	dir, err := d.model.at(filepath.Dir(path))
	if err != nil {
		return err
	}
	file.moveTo(dir, filepath.Base(path))
	return errors.Join(d.model.sync(file), os.Rename(draft, path))
}

// Program is a process whose file operations go through the disk. Those of its
// descendants are neither failed nor counted.
type Program struct {
	disk   *Disk
	cmd    *exec.Cmd
	output bytes.Buffer
	exited chan struct{}

	plan *plan // guarded by the disk's lock
}

// Start starts cmd. If fault is not nil, it is set from the first instruction.
func (d *Disk) Start(cmd *exec.Cmd, fault *Fault) (*Program, error) {
	p := &Program{disk: d, cmd: cmd, exited: make(chan struct{})}
	if fault != nil {
		p.Set(*fault)
	}
	quit, tellQuit, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	var supervisor sync.WaitGroup
	finish := func() {
		_ = tellQuit.Close()
		supervisor.Wait()
		_ = quit.Close()
		close(p.exited)
	}
	cmd.Stdout, cmd.Stderr = &p.output, &p.output
	err = startFiltered(cmd, func(listener int) {
		starter, pid := uint32(unix.Gettid()), 0
		supervisor.Go(func() {
			defer unix.Close(listener)
			supervise(listener, int(quit.Fd()), func(call *stopped) answer {
				if call.thread == starter {
					return proceed
				}
				// The program calls before cmd.Start returns, and first from its main thread.
				pid = cmp.Or(pid, int(call.thread))
				return p.decide(call, pid)
			})
		})
	})
	if err != nil {
		finish()
		return nil, err
	}
	d.mu.Lock()
	if d.programs = append(d.programs, p); d.halted {
		d.halt()
	}
	d.mu.Unlock()
	go func() {
		_ = cmd.Wait() // Wait reports how it ended
		finish()
	}()
	return p, nil
}

// Set replaces the program's fault and begins a new trace.
func (p *Program) Set(fault Fault) {
	p.disk.mu.Lock()
	defer p.disk.mu.Unlock()
	p.plan = &plan{fault: fault}
}

// Trace is what the program has done since its fault was set.
func (p *Program) Trace() Trace {
	p.disk.mu.Lock()
	defer p.disk.mu.Unlock()
	return Trace{Ops: slices.Clip(p.plan.trace.Ops), Struck: p.plan.trace.Struck}
}

// Exited reports whether the program has ended.
func (p *Program) Exited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// Wait waits for the program to end, and returns its exit code and all it printed.
func (p *Program) Wait() (code int, output string) {
	<-p.exited
	return p.cmd.ProcessState.ExitCode(), p.output.String()
}

// Signal sends the program a signal.
func (p *Program) Signal(signal os.Signal) error { return p.cmd.Process.Signal(signal) }

// Kill ends the program at once.
func (p *Program) Kill() {
	_ = p.cmd.Process.Kill() // fails only if it has ended
	<-p.exited
}

func (p *Program) decide(s *stopped, pid int) answer {
	d, c := p.disk, s.call()
	own := func() bool { return unix.Tgkill(pid, int(s.thread), 0) == nil }
	if c.name == "create" && d.OnChildCreate != nil && !own() {
		d.OnChildCreate(s.path())
	}

	d.mu.Lock()
	defer d.mu.Unlock()
	if d.halted {
		return failure(unix.EIO)
	}
	if p.plan == nil && c.kind != syncs || !own() {
		return proceed
	}
	path := s.path()
	if !hostpath.Within(path, d.root) {
		return proceed
	}
	if p.plan != nil {
		relative, _ := filepath.Rel(d.root, path)
		switch p.plan.judge(Op{Name: c.name, Path: relative, kind: c.kind}) {
		case pass:
		case fail:
			return failure(p.plan.fault.Errno)
		case halt:
			d.halt()
			return failure(unix.EIO)
		case shorten:
			written, err := s.writeHalf(pid)
			d.note("a short write", err)
			return answer{result: int64(written)}
		}
	}
	if c.kind != syncs {
		return proceed
	}
	// The model is the only disk that matters, so the real one is spared the wait.
	file, err := d.model.at(s.descriptor())
	if err == nil {
		err = d.model.sync(file)
	}
	d.note("a sync", heldfs.IgnoreMissing(err))
	return answer{}
}

func (d *Disk) note(what string, err error) {
	if err != nil && d.err == nil {
		d.err = fmt.Errorf("imitating %s: %w", what, err)
	}
}
