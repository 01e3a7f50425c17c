package faults

import (
	"fmt"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/redislimit/redislimit/internal/testkit/redistest"
)

// A deployment is the servers of one topology, and the ways to reach them.
type deployment struct {
	servers []*redistest.Server
	links   []*redistest.Link
	cluster *redistest.Cluster // nil on the other topologies

	// linked goes through the links, which run in this process. direct goes through nothing that does.
	linked, direct func() redis.UniversalClient
}

var topologies = []struct {
	name  string
	start func(*testing.T) *deployment
}{
	{"standalone", deployStandalone},
	{"Cluster", deployCluster},
	{"Ring", deployRing},
	{"proxy", deployProxy},
}

func linkEach(t *testing.T, servers ...*redistest.Server) *deployment {
	d := &deployment{servers: servers}
	for _, server := range servers {
		d.links = append(d.links, redistest.StartLink(t, server.Addr))
	}
	return d
}

func deployStandalone(t *testing.T) *deployment {
	d := linkEach(t, redistest.Start(t))
	d.linked = func() redis.UniversalClient { return connect(t, redis.Options{Addr: d.links[0].Addr}) }
	d.direct = func() redis.UniversalClient { return d.servers[0].Client(t) }
	return d
}

// deployCluster has one node refuse undeclared keys, so that slots move between both ways of sending scripts.
func deployCluster(t *testing.T) *deployment {
	cluster := redistest.StartCluster(t, 3, 0)
	cluster.RefuseUndeclaredKeys(t, cluster.Servers[2])
	d := &deployment{servers: cluster.Servers, cluster: cluster}
	for _, server := range d.servers {
		d.links = append(d.links, cluster.Link(t, server))
	}
	d.linked = func() redis.UniversalClient { return cluster.Client(t) }
	d.direct = func() redis.UniversalClient {
		return closeAtEnd(t, redis.NewClusterClient(&redis.ClusterOptions{Addrs: cluster.Addrs()}))
	}
	return d
}

func deployRing(t *testing.T) *deployment {
	d := linkEach(t, startThree(t)...)
	ring := func(addr func(shard int) string) redis.UniversalClient {
		addrs := map[string]string{}
		for i := range d.servers {
			addrs[fmt.Sprint("shard", i)] = addr(i)
		}
		// With no heartbeat, a dead shard keeps its keys.
		return closeAtEnd(t, redis.NewRing(&redis.RingOptions{Addrs: addrs, HeartbeatFrequency: day}))
	}
	d.linked = func() redis.UniversalClient { return ring(func(i int) string { return d.links[i].Addr }) }
	d.direct = func() redis.UniversalClient { return ring(func(i int) string { return d.servers[i].Addr }) }
	return d
}

// deployProxy has links on both sides of a proxy that passes for a standalone server. That proxy
// runs in this process, so direct goes through nutcracker, which spreads the keys differently.
func deployProxy(t *testing.T) *deployment {
	d := linkEach(t, startThree(t)...)
	proxy := redistest.StartProxy(t, d.links[0].Addr, d.links[1].Addr, d.links[2].Addr)
	front := redistest.StartLink(t, proxy.Addr)
	d.links = append(d.links, front)
	d.linked = func() redis.UniversalClient { return connect(t, redis.Options{Addr: front.Addr, Protocol: 2}) }
	d.direct = func() redis.UniversalClient {
		return redistest.NutcrackerClient(t, redistest.StartNutcracker(t, d.servers...))
	}
	return d
}
