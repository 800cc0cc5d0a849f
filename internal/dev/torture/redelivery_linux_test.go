package torture_test

import (
	"net/http"
	"path/filepath"
	"testing"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/dev/torture/disk"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

func TestAPowerCutDoesNotMakeASentControlLookNew(t *testing.T) {
	t.Parallel()
	c := &client{rig: newRig(t), id: ipc.NewID()}
	c.sim = enableTessie(t, c.Host, folder)
	c.serve()
	c.check(c.addGroup())
	c.write(c.id, share(c.id))
	c.check(c.disk.SyncAll())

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
	c.check(c.disk.CutPower(disk.LoseAll))
	close(release)

	c.TessieEnabled = false // so the authority refuses before it looks the id up
	c.serve()
	c.startBridge(nil)
	file := must(takeReply(c.ctx(), filepath.Join(c.IPCDir, folder), c.id, c.bridge.Exited))(t)
	expect.Equal(t, must(ipc.ParseReply(file))(t).Error.Code, refusal.Uncertain)
}
