package rpc_test

import (
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/wire/rpc"
)

// By default, gRPC would be trying only once a minute by then.
func TestAfterALongOutageTheNextDialComesWithinASecond(t *testing.T) {
	t.Chdir(t.TempDir()) // its whole path is too long for a socket
	const socket = "authority.sock"

	// It waits on the network, so it must stay outside the simulated clock.
	var dialled atomic.Bool
	listening := make(chan net.Listener, 1)
	go func() {
		listener := <-listening
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			dialled.Store(true)
			_ = conn.Close()
		}
	}()

	synctest.Test(t, func(t *testing.T) {
		conn, err := rpc.Dial(socket)
		expect.OK(t, err)
		defer conn.Close()
		conn.Connect()
		time.Sleep(3 * time.Minute)
		listener, err := net.Listen("unix", socket)
		expect.OK(t, err)
		defer listener.Close()
		listening <- listener
		time.Sleep(time.Second)
		expect.Equal(t, dialled.Load(), true)
	})
}
