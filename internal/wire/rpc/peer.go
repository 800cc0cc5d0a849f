// Package rpc is what both ends of the authority's sockets share: who may
// connect, and how a refusal travels.
package rpc

import (
	"context"
	"errors"
	"fmt"
	"net"

	"google.golang.org/grpc/credentials"
)

// OnlyUser is transport credentials that ask the kernel who is at the other end
// of a Unix socket, and accept only this UID. That keeps out other users but
// not agents, whose containers share ours: never let one see a socket.
type OnlyUser int

type peerInfo struct{ credentials.CommonAuthInfo }

func (peerInfo) AuthType() string { return "peer-uid" }

// ServerHandshake implements credentials.TransportCredentials.
func (u OnlyUser) ServerHandshake(conn net.Conn) (net.Conn, credentials.AuthInfo, error) {
	if err := u.check(conn); err != nil {
		return nil, nil, err
	}
	return conn, peerInfo{credentials.CommonAuthInfo{SecurityLevel: credentials.PrivacyAndIntegrity}}, nil
}

// ClientHandshake implements credentials.TransportCredentials.
func (u OnlyUser) ClientHandshake(
	_ context.Context, _ string, conn net.Conn,
) (net.Conn, credentials.AuthInfo, error) {
	return u.ServerHandshake(conn)
}

// Info implements credentials.TransportCredentials.
func (OnlyUser) Info() credentials.ProtocolInfo {
	return credentials.ProtocolInfo{SecurityProtocol: "peer-uid"}
}

// Clone implements credentials.TransportCredentials.
func (u OnlyUser) Clone() credentials.TransportCredentials { return u }

// OverrideServerName implements credentials.TransportCredentials.
func (OnlyUser) OverrideServerName(string) error { return nil }

func (u OnlyUser) check(conn net.Conn) error {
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
	err = raw.Control(func(fd uintptr) { uid, peerErr = peerUID(int(fd)) })
	if err != nil || peerErr != nil {
		return errors.Join(err, peerErr)
	}
	if int(uid) != int(u) { // check: peer-uid
		return fmt.Errorf("the peer runs as uid %d, not as uid %d", uid, u)
	}
	return nil
}
