package agent

import (
	"context"
	"time"

	"github.com/host-authority/host-authority/internal/wire/ipc"
)

const (
	// hostWait is for what the host answers by itself.
	hostWait = 40 * time.Second
	// runWait leaves the owner time to answer. The host ends the wait sooner
	// unless approvals have been given longer than this.
	runWait = time.Hour
)

// Harnesses lists what the group may ask to run.
func (c Client) Harnesses(ctx context.Context) (*ipc.HarnessList, error) {
	return askFor[ipc.HarnessList](ctx, c, call{body: ipc.ListHarnesses{}, wait: hostWait, waitingFor: "the host"})
}

// Run is a request to run a harness.
type Run struct {
	Name        string   `json:"name" jsonschema:"a listed harness"`
	Subcommand  string   `json:"subcommand" jsonschema:"one of its listed subcommands"`
	Args        []string `json:"args,omitempty" jsonschema:"each is passed as one argument, after the subcommand"`
	GlobalFlags []string `json:"global_flags,omitempty" jsonschema:"listed flags, passed before the subcommand"`
}

// RunHarness waits for the owner's approval and for the run. A run that fails
// gives its output beside the error.
func (c Client) RunHarness(ctx context.Context, run Run) (*ipc.HarnessResult, error) {
	result, err := askFor[ipc.HarnessResult](ctx, c, call{
		body: ipc.RunHarness(run), effect: true, wait: runWait, waitingFor: "the owner's approval, or for the run to end",
	})
	switch {
	case err != nil:
		return nil, err
	case result.TimedOut:
		return result, Unconfirmed.errorf(codeTimedOut, "the harness was stopped at its time limit, with some or all of its work done; check its files before you run it again")
	case result.RC != 0:
		return result, Failed.errorf(codeHarnessExit, "the harness exited with code %d", result.RC)
	}
	return result, nil
}
