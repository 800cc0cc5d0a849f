package rpc

import (
	"context"
	"fmt"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
)

// Window is the fixed flow-control window of both ends. A window that adapts
// costs a ping for each small call, and a local socket has no delay to adapt to.
const Window = 4 << 20

// MaxResponseBytes is room for the largest snapshot.
const MaxResponseBytes = 1 << 30

// CheckPath says whether the kernel can take socket as an address.
func CheckPath(socket string) error {
	if limit := len(unix.RawSockaddrUnix{}.Path) - 1; len(socket) > limit {
		return fmt.Errorf("the socket path %s is %d bytes and the limit is %d; set AUTHORITY_RUN_DIR to a shorter path",
			socket, len(socket), limit)
	}
	return nil
}

// Dial returns a connection to one of the authority's sockets. It connects on
// first use, and again within a quarter second however long the authority was down.
func Dial(socket string) (*grpc.ClientConn, error) {
	if err := CheckPath(socket); err != nil {
		return nil, err
	}
	return grpc.NewClient("passthrough:///authority",
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", socket)
		}),
		grpc.WithTransportCredentials(OnlyUser(os.Geteuid())),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff: backoff.Config{
				// check: short-wait-between-dials
				BaseDelay: 10 * time.Millisecond, Multiplier: 2, MaxDelay: 250 * time.Millisecond,
			},
			MinConnectTimeout: 5 * time.Second,
		}),
		grpc.WithIdleTimeout(0),
		grpc.WithStaticStreamWindowSize(Window),
		grpc.WithStaticConnWindowSize(Window),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(MaxResponseBytes)),
	)
}
