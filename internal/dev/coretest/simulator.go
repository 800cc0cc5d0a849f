package coretest

import (
	"sync"
	"testing"

	"github.com/host-authority/host-authority/internal/core/settings"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/simulator"
)

// Simulator runs a simulator until the test ends, and leads both routes of config to it.
func Simulator(t testing.TB, config *settings.Settings) *simulator.Simulator {
	t.Helper()
	sim, err := simulator.Start()
	expect.OK(t, err)
	t.Cleanup(sim.Close)
	config.OneCLI, config.Direct = sim.OneCLI(), sim.Direct()
	return sim
}

// Hold keeps Tessie from answering paths that end in suffix, until release is called or the test ends.
func Hold(t testing.TB, tessie *simulator.Simulator, suffix string) (held <-chan simulator.Request, release func()) {
	arrived, released := make(chan simulator.Request, 1000), make(chan struct{})
	tessie.InterceptPath(suffix, func(request simulator.Request) *simulator.Fault {
		arrived <- request
		<-released
		return nil
	})
	release = sync.OnceFunc(func() { close(released) })
	t.Cleanup(release)
	return arrived, release
}
