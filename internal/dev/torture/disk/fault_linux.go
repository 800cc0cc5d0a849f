package disk

import (
	"fmt"
	"strings"

	"golang.org/x/sys/unix"
)

// Fault is something that goes wrong at one file operation. The zero value
// never strikes.
type Fault struct {
	// Step counts from 1, over the operations that this fault can happen to.
	Step int
	// Halt kills every program on the disk before the operation.
	Halt bool
	// Short writes half of what was asked. Errno, if set, then fails what follows.
	Short bool
	Errno unix.Errno
	// Lasting fails every later operation that can have that error.
	Lasting bool
}

func (f Fault) String() string {
	var words []string
	add := func(holds bool, word string) {
		if holds {
			words = append(words, word)
		}
	}
	add(f.Halt, "halt")
	add(f.Short, "short write")
	add(f.Errno != 0, unix.ErrnoName(f.Errno))
	add(f.Lasting, "lasting")
	add(f.Step > 0, fmt.Sprintf("at step %d", f.Step))
	return strings.Join(words, ", ")
}

// Op is one file operation of a program.
type Op struct {
	Name string
	// Path is from the disk's root.
	Path string
	kind kind
}

func (o Op) String() string { return o.Name + " " + o.Path }

// Counts reports whether op is one of the fault's steps.
func (f Fault) Counts(op Op) bool {
	if f.Short {
		return op.kind == writes
	}
	return f.canFail(op)
}

func (f Fault) canFail(op Op) bool { return f.Errno != unix.ENOSPC || op.kind != looks }

// Trace is what a program did while a fault was set.
type Trace struct {
	Ops []Op
	// Struck is the operation at the fault's step, or nil if it never came.
	Struck *Op
}

// plan is a fault on its way.
type plan struct {
	fault  Fault
	trace  Trace
	steps  int
	failed bool
}

type verdict int

const (
	pass verdict = iota
	fail
	shorten
	halt
)

func (p *plan) judge(op Op) verdict {
	p.trace.Ops = append(p.trace.Ops, op)
	if p.trace.Struck == nil {
		if !p.fault.Counts(op) {
			return pass
		}
		if p.steps++; p.steps != p.fault.Step {
			return pass
		}
		p.trace.Struck = &op
		switch {
		case p.fault.Halt:
			return halt
		case p.fault.Short:
			return shorten
		}
	}
	if p.fault.Errno == 0 || !p.fault.canFail(op) || p.failed && !p.fault.Lasting {
		return pass
	}
	p.failed = true
	return fail
}
