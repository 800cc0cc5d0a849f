package torture_test

import (
	"net/http"
	"path/filepath"
	"testing"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/dev/testbed"
	"github.com/host-authority/host-authority/internal/dev/torture/disk"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

func TestAPowerCutDoesNotMakeASentControlLookNew(t *testing.T) {
	t.Parallel()
	c := &client{rig: newRig(t), id: ipc.NewID()}
	c.sim = enableTessie(t, c.Host, folder)
	c.serve()
	expect.OK(c.t, c.addGroup())
	c.write(c.id, testbed.Share(c.id))
	expect.OK(c.t, c.disk.SyncAll())

	posted, release := make(chan struct{}), make(chan struct{})
	c.sim.Intercept(func(request simulator.Request) *simulator.Fault {
		if request.Method == http.MethodPost {
			close(posted)
			<-release
		}
		return nil
	})
	c.startBridge(nil)
	<-posted
	expect.OK(c.t, c.disk.CutPower(disk.LoseAll))
	close(release)

	c.TessieEnabled = false // so the authority refuses before it looks the id up
	c.serve()
	c.startBridge(nil)
	file := expect.Must(takeReply(c.ctx(), filepath.Join(c.IPCDir, folder), c.id, c.bridge.Exited))
	expect.Equal(t, expect.Must(ipc.ParseReply(file)).Error.Code, refusal.Uncertain)
}
