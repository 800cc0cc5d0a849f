package rpc

import (
	"net"
	"os"
	"path/filepath"
	"testing"

	"github.com/host-authority/host-authority/internal/dev/expect"
)

func TestOnlyTheExpectedUserPassesTheHandshake(t *testing.T) {
	listener, err := net.Listen("unix", filepath.Join(t.TempDir(), "s"))
	expect.OK(t, err)
	defer listener.Close()
	client, err := net.Dial("unix", listener.Addr().String())
	expect.OK(t, err)
	defer client.Close()
	server, err := listener.Accept()
	expect.OK(t, err)
	defer server.Close()

	for uid, passes := range map[int]bool{os.Geteuid(): true, os.Geteuid() + 1: false} {
		_, _, serverErr := OnlyUser(uid).ServerHandshake(server)
		_, _, clientErr := OnlyUser(uid).ClientHandshake(t.Context(), "", client)
		expect.Equal(t, []bool{serverErr == nil, clientErr == nil}, []bool{passes, passes})
	}
	unknown, _ := net.Pipe()
	_, _, err = OnlyUser(os.Geteuid()).ServerHandshake(unknown)
	expect.Says(t, err, "not on a Unix socket")
}
