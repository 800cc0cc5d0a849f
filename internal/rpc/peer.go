// Package rpc is what both ends of the authority's sockets share: who may
// connect, and how a refusal travels.
package rpc

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"

	"google.golang.org/grpc/credentials"
)

// SameUser is transport credentials that ask the kernel who is at the other end
// of a Unix socket, and accept only our own UID. That keeps out other users but
// not agents, whose containers share it: never let one see a socket.
type SameUser struct{}

type sameUserInfo struct{ credentials.CommonAuthInfo }

func (sameUserInfo) AuthType() string { return "same-user" }

// ServerHandshake implements credentials.TransportCredentials.
func (SameUser) ServerHandshake(conn net.Conn) (net.Conn, credentials.AuthInfo, error) {
	if err := checkPeer(conn); err != nil {
		return nil, nil, err
	}
	return conn, sameUserInfo{credentials.CommonAuthInfo{SecurityLevel: credentials.PrivacyAndIntegrity}}, nil
}

// ClientHandshake implements credentials.TransportCredentials.
func (s SameUser) ClientHandshake(_ context.Context, _ string, conn net.Conn) (net.Conn, credentials.AuthInfo, error) {
	return s.ServerHandshake(conn)
}

// Info implements credentials.TransportCredentials.
func (SameUser) Info() credentials.ProtocolInfo {
	return credentials.ProtocolInfo{SecurityProtocol: "same-user"}
}

// Clone implements credentials.TransportCredentials.
func (s SameUser) Clone() credentials.TransportCredentials { return s }

// OverrideServerName implements credentials.TransportCredentials.
func (SameUser) OverrideServerName(string) error { return nil }

func checkPeer(conn net.Conn) error {
	socket, ok := conn.(*net.UnixConn)
	if !ok {
		return errors.New("the peer is not on a Unix socket")
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return err
	}
	var uid uint32
	var peerErr error
	if err := raw.Control(func(fd uintptr) { uid, peerErr = peerUID(int(fd)) }); err != nil || peerErr != nil {
		return errors.Join(err, peerErr)
	}
	if int(uid) != os.Geteuid() {
		return fmt.Errorf("the peer runs as uid %d, not as uid %d", uid, os.Geteuid())
	}
	return nil
}
