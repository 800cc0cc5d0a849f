package upstream_test

import (
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/host-authority/host-authority/internal/core/settings"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/upstream"
)

// inOwnNetwork runs the test again where there is only the loopback device. Each
// address's whole /24 leads there, so its neighbours pass for other machines.
func inOwnNetwork(t *testing.T, addresses ...string) (isInside bool) {
	const variable = "UPSTREAM_TEST_NETWORK"
	if os.Getenv(variable) == "" {
		cmd := exec.Command(os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
		cmd.Env = append(os.Environ(), variable+"=1")
		cmd.SysProcAttr = &syscall.SysProcAttr{
			Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNET,
			UidMappings: []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}},
		}
		output, _ := cmd.CombinedOutput()
		expect.Says(t, string(output), "--- PASS: "+t.Name())
		return false
	}
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)
	expect.OK(t, err)
	defer unix.Close(fd)
	device, _ := unix.NewIfreq("lo")
	device.SetUint16(unix.IFF_UP)
	expect.OK(t, unix.IoctlIfreq(fd, unix.SIOCSIFFLAGS, device))
	for i, address := range addresses {
		alias, _ := unix.NewIfreq("lo:" + string(rune('a'+i)))
		expect.OK(t, alias.SetInet4Addr(net.ParseIP(address).To4()), unix.IoctlIfreq(fd, unix.SIOCSIFADDR, alias))
		expect.OK(t, alias.SetInet4Addr([]byte{255, 255, 255, 0}), unix.IoctlIfreq(fd, unix.SIOCSIFNETMASK, alias))
	}
	return true
}

// relay passes the connections to a port of every address on to target.
func relay(t *testing.T, target string) (port string) {
	listener, err := net.Listen("tcp4", ":0")
	expect.OK(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			if far, err := net.Dial("tcp", target); err == nil {
				go io.Copy(far, near) //nolint:errcheck // it ends with the test
				go io.Copy(near, far) //nolint:errcheck // likewise
			}
		}
	}()
	_, port, _ = net.SplitHostPort(listener.Addr().String())
	return port
}

func TestNoKeyGoesUnencryptedToAPublicAddress(t *testing.T) {
	t.Parallel()
	const own, public, docker, vpn = "192.0.2.1", "192.0.2.2", "172.17.0.2", "100.64.0.2"
	if !inOwnNetwork(t, own, "172.17.0.1", "100.64.0.1") {
		return
	}
	r := newRig(t)
	api, proxy := relay(t, strings.TrimPrefix(r.sim.OneCLI().URL, "http://")), relay(t, r.sim.ProxyAddr())
	at := func(apiHost, proxyHost string) *rig {
		return r.with(func(c *settings.OneCLI) { c.URL, c.ProxyAddr = "http://"+apiHost+":"+api, proxyHost+":"+proxy })
	}
	at(public, own).brokenAt(upstream.HopSettings, "unencrypted")
	expect.Equal(r.t, r.sim.Lookups(), 0, "lookups")
	r.succeeds(at(own, public).get()) // a hosted OneCLI names a public proxy
	for _, host := range []string{own, docker, vpn} {
		r.succeeds(at(host, host).get())
	}
}
