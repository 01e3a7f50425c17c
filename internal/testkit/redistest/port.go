package redistest

import (
	"errors"
	"math/rand/v2"
	"net"
	"strconv"
)

const (
	loopback = "127.0.0.1"

	// Ports, and the cluster bus ports above them, lie below the range that
	// kernels give to outgoing connections, so none of those can take the
	// port of a stopped server.
	firstPort = 12000
	portCount = 10000
	busOffset = 10000
)

// A port is a TCP port that is ours whether or not anything listens on it.
// Holding the UDP port of the same number keeps other test binaries off it,
// and the kernel gives that up for us however we end.
type port struct {
	number int
	lock   net.PacketConn
}

func reservePort() (port, error) {
	for range 100 {
		number := firstPort + rand.IntN(portCount)
		lock, err := net.ListenPacket("udp", address(number))
		if err != nil {
			continue
		}
		if free(number) && free(number+busOffset) {
			return port{number, lock}, nil
		}
		if err := lock.Close(); err != nil {
			return port{}, err
		}
	}
	return port{}, errors.New("found no free port")
}

// reserveAddress returns an address that is the test's until it ends.
func reserveAddress(t TB) string {
	t.Helper()
	p, err := reservePort()
	must(t, "reserving a port", err)
	cleanup(t, p.release)
	return address(p.number)
}

func (p port) release() error { return p.lock.Close() }
func (p port) String() string { return strconv.Itoa(p.number) }

func free(number int) bool {
	l, err := net.Listen("tcp", address(number))
	return err == nil && l.Close() == nil
}

func address(number int) string { return net.JoinHostPort(loopback, strconv.Itoa(number)) }
