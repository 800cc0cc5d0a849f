package gate

import (
	"context"
	"fmt"

	"github.com/host-authority/host-authority/internal/base/printable"
)

// Power is what the service asks of every power, besides its own requests.
type Power interface {
	// Start begins the power's work for a service that runs until ctx ends.
	Start(ctx context.Context) error
	// Health is quick, and reads only the stores.
	Health() Health
	// Probe walks the power's path outside the stores, with no effect. It may be
	// slow, so it must not use the database or the event log.
	Probe(ctx context.Context) Findings
	// Close is called once no call is under way.
	Close()
}

// Health is how a power stands, for status, doctor and the metrics alike.
type Health struct {
	// Name is the power's heading, such as "Vehicles".
	Name string
	On   bool
	// Fault is why the power can serve no request, if it cannot.
	Fault  error
	Gauges []Gauge
	// Unreadable is why the gauges could not be counted, if they could not.
	Unreadable error
	Findings   Findings
}

// Gauge is one count.
type Gauge struct {
	// Name is the metric's, without "authority_".
	Name string
	// Label follows the number in status. It is in capitals if the owner must act.
	Label string
	Help  string
	Value int
}

// Result is how a check came out.
type Result string

// The results. Only Fail means that something does not work, or is unsafe.
const (
	OK   Result = "ok"
	Off  Result = "off"
	Warn Result = "warn"
	Fail Result = "fail"
)

// Finding is the result of one of doctor's checks.
type Finding struct {
	Check       string
	Result      Result
	Detail, Fix string
}

// Findings is the results so far.
type Findings []Finding

// Add appends a finding, whose detail is a string or an error.
func (f *Findings) Add(check string, result Result, detail any, fix string) {
	*f = append(*f, Finding{Check: check, Result: result, Detail: printable.Text(fmt.Sprint(detail)), Fix: fix})
}

// Judge passes the check with detail, unless there is an err.
func (f *Findings) Judge(check, detail string, err error, fix string) {
	if err != nil {
		f.Add(check, Fail, err, fix)
	} else {
		f.Add(check, OK, detail, "")
	}
}

// StoresFix is the advice for stores that cannot be used.
const StoresFix = "Find out what changed it, since others may have read or written it. Then put it back as it was " +
	"(yours, directories 0700, files 0600, .agent-empty 0555 and empty, no links) and restart the authority. " +
	"For a damaged database or event log, see Recovery in the manual's Operations page."
