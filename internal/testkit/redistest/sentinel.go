package redistest

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"

	"github.com/redis/go-redis/v9"
)

const sentinelConfig = `sentinel monitor %[1]s %[2]s %[3]d 1
sentinel down-after-milliseconds %[1]s 1500
sentinel failover-timeout %[1]s 3000
`

// A Sentinel is a primary and a replica, watched by one sentinel.
type Sentinel struct {
	// Addr is the address of the sentinel itself.
	Addr string
	// MasterName is the name by which the sentinel knows the primary.
	MasterName string
	// Servers are the first primary and the first replica, in that order.
	Servers []*Server

	client *redis.SentinelClient
}

// StartSentinel starts the three, and waits until a failover could succeed.
func StartSentinel(t TB) *Sentinel {
	t.Helper()
	s := &Sentinel{MasterName: "primary", Servers: start(t, 2, config{})}
	primary, replica := s.Servers[0], s.Servers[1]
	// A sentinel looks for replicas when it starts, and then only every 10 s.
	replica.do(t, "REPLICAOF", loopback, primary.port.number)
	replica.awaitSync(t)

	s.Addr = start(t, 1, config{
		text: fmt.Sprintf(sentinelConfig, s.MasterName, loopback, primary.port.number),
		args: []string{"--sentinel"},
	})[0].Addr
	s.client = redis.NewSentinelClient(&redis.Options{Addr: s.Addr, Protocol: 2, DisableIdentity: true})
	cleanup(t, s.client.Close)
	s.awaitReplica(t)
	return s
}

// Client returns a new failover client with default options, closed when the
// test ends.
func (s *Sentinel) Client(t TB) *redis.Client {
	c := redis.NewFailoverClient(&redis.FailoverOptions{MasterName: s.MasterName, SentinelAddrs: []string{s.Addr}})
	closeAtEnd(t, c)
	return c
}

// Primary returns the server that the sentinel now calls the primary.
func (s *Sentinel) Primary(t TB) *Server {
	t.Helper()
	hostPort, err := s.client.GetMasterAddrByName(context.Background(), s.MasterName).Result()
	must(t, "asking the sentinel for the primary", err)
	addr := net.JoinHostPort(hostPort[0], hostPort[1])
	i := slices.IndexFunc(s.Servers, func(server *Server) bool { return server.Addr == addr })
	if i < 0 {
		t.Fatalf("redistest: the sentinel names an unknown primary, %s", addr)
	}
	return s.Servers[i]
}

// Failover kills the primary, waits until the sentinel has promoted the
// replica, and returns the new primary.
func (s *Sentinel) Failover(t TB) *Server {
	t.Helper()
	s.awaitReplica(t)
	old := s.Primary(t)
	old.Stop(t)
	await(t, "the sentinel to promote the replica", func() error {
		if s.Primary(t) == old {
			return fmt.Errorf("it still names %s", old.Addr)
		}
		return nil
	})
	return s.Primary(t)
}

func (s *Sentinel) awaitReplica(t TB) {
	t.Helper()
	await(t, "the sentinel to see a replica in sync", func() error {
		replicas, err := s.client.Replicas(context.Background(), s.MasterName).Result()
		for _, r := range replicas {
			if r["flags"] == "slave" && r["master-link-status"] == "ok" {
				return nil
			}
		}
		return errors.Join(err, fmt.Errorf("it sees %v", replicas))
	})
}
