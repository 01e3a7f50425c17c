package overrides

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"net"
	"os"
	"os/exec"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/internal/testkit/redistest"
)

// With this variable set to a deployment, the test binary is a replica.
const replicaVariable = "OVERRIDES_TEST_REPLICA"

type deployment struct {
	Addrs   []string
	Cluster bool
	Via     map[string]string // addresses to dial in place of others
}

func (d deployment) client() redis.UniversalClient {
	return redis.NewUniversalClient(&redis.UniversalOptions{
		Addrs: d.Addrs, IsClusterMode: d.Cluster, Username: redistest.ManualsUser, Password: redistest.ManualsPassword,
		Dialer: func(ctx context.Context, network, addr string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, cmp.Or(d.Via[addr], addr))
		},
	})
}

// An order has a replica make changes one at a time, and then report.
type order struct{ Set, Delete []Override }

type report struct {
	All         []Override
	Error       string
	Stale, Lost bool
	Refused     bool // a call of the key "abuser"
}

// runReplica obeys orders until its standard input ends.
func runReplica(config string) {
	var d deployment
	var logged logBuffer
	ctx := context.Background()
	if err := json.Unmarshal([]byte(config), &d); err != nil {
		log.Fatal(err)
	}
	client := d.client()
	s, err := Open(ctx, client, logged.option(), WithTimeout(10*time.Second))
	if err != nil {
		log.Fatal(err)
	}
	defer s.Close()
	limiter, _ := redislimit.New(client, redislimit.WithOverrides(s)) // Its arguments are valid.
	defer limiter.Close()

	for orders := json.NewDecoder(os.Stdin); orders.More(); {
		var next order
		err := orders.Decode(&next)
		for _, o := range next.Set {
			err = errors.Join(err, s.Set(ctx, o))
		}
		for _, o := range next.Delete {
			err = errors.Join(err, s.Delete(ctx, o.Key, o.Limit))
		}
		d, callErr := limiter.Allow(ctx, "abuser", redislimit.Unlimited("free"))
		r := report{All: s.All(), Stale: s.Err() != nil, Lost: logged.count("has lost") > 0, Refused: !d.Allowed}
		if err = errors.Join(err, callErr); err != nil {
			r.Error = err.Error()
		}
		_ = json.NewEncoder(os.Stdout).Encode(r) // The test sees a missing report.
	}
}

type process struct {
	t       *testing.T
	orders  *json.Encoder
	reports *json.Decoder
}

func startProcess(t *testing.T, d deployment) process {
	config, err := json.Marshal(d)
	must(t, err)
	cmd := exec.Command(os.Args[0])
	cmd.Env, cmd.Stderr = append(os.Environ(), replicaVariable+"="+string(config), "GORACE=atexit_sleep_ms=0"), t.Output()
	stdin, err := cmd.StdinPipe()
	must(t, err)
	stdout, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	t.Cleanup(func() { must(t, errors.Join(stdin.Close(), cmd.Wait())) })
	return process{t, json.NewEncoder(stdin), json.NewDecoder(stdout)}
}

func (p process) do(o order) (r report) {
	if err := errors.Join(p.orders.Encode(o), p.reports.Decode(&r)); err != nil {
		p.t.Error(err)
	}
	return r
}

func (p process) mustDo(o order) {
	if r := p.do(o); r.Error != "" {
		p.t.Error(r.Error)
	}
}

// A site is Redis, as the test runs it.
type site struct {
	deployment
	servers []*redistest.Server
	primary func() *redistest.Server // of the overrides
	// loseWrites calls write, and then has Redis fail over to a server that missed it. A lone server
	// acts that out.
	loseWrites func(write func())
}

func standaloneSite(t *testing.T) site {
	server := redistest.Start(t)
	return site{
		deployment: deployment{Addrs: []string{server.Addr}},
		servers:    []*redistest.Server{server},
		primary:    func() *redistest.Server { return server },
		loseWrites: func(write func()) {
			admin := server.Client(t)
			earlier, err := admin.Dump(t.Context(), "rl:overrides").Result()
			must(t, err)
			write()
			must(t, admin.RestoreReplace(t.Context(), "rl:overrides", time.Hour, earlier).Err())
			must(t, admin.ScriptFlush(t.Context()).Err())
			must(t, admin.ClientKillByFilter(t.Context(), "USER", redistest.ManualsUser).Err())
		},
	}
}

func clusterSite(t *testing.T) site {
	cluster := redistest.StartCluster(t, 3, 1)
	primary := func() *redistest.Server { return cluster.Primary(t, "rl:overrides") }
	return site{
		deployment: deployment{Addrs: cluster.Addrs(), Cluster: true},
		servers:    cluster.Servers,
		primary:    primary,
		loseWrites: func(write func()) {
			// The replica catches up, and then can't connect again.
			admin := primary().Client(t)
			eventually(t, "replication", func() bool {
				conn := admin.Conn() // WAIT is about the connection's own writes.
				defer conn.Close()
				must(t, conn.Set(t.Context(), "{rl:overrides}sync", 1, time.Minute).Err())
				return conn.Wait(t.Context(), 1, time.Second).Val() == 1
			})
			must(t, admin.Do(t.Context(), "ACL", "SETUSER", "default", "-psync", "-sync").Err())
			must(t, admin.ClientKillByFilter(t.Context(), "TYPE", "replica").Err())
			write()
			cluster.Failover(t, "rl:overrides")
		},
	}
}

func TestReplicasInSeveralProcessesAgreeWithRedis(t *testing.T) {
	for name, start := range map[string]func(*testing.T) site{"standalone": standaloneSite, "cluster": clusterSite} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			testProcesses(t, start(t))
		})
	}
}

func testProcesses(t *testing.T, site site) {
	redistest.AddManualsUser(t, site.servers...)
	link, linked := redistest.StartLink(t, site.primary().Addr), site.deployment
	linked.Via = map[string]string{site.primary().Addr: link.Addr}
	replicas := []process{startProcess(t, site.deployment), startProcess(t, site.deployment), startProcess(t, linked)}
	client := site.client()
	defer client.Close()

	// agree waits until every replica has what a new store loads from Redis.
	agree := func(after string, count int) {
		t.Helper()
		eventually(t, fmt.Sprint(count, " overrides everywhere after ", after), func() bool {
			fresh := open(t, client, WithoutMark())
			defer fresh.Close()
			want := fresh.All()
			marks, err := fresh.Replicas(t.Context())
			return err == nil && len(want) == count && marks == Replicas{len(replicas), len(replicas)} &&
				!slices.ContainsFunc(replicas, func(p process) bool {
					r := p.do(order{})
					return r.Stale || !slices.Equal(r.All, want) || r.Refused != (len(fresh.Of("abuser")) > 0)
				})
		})
	}
	ban := []Override{{Key: "abuser", Ban: true}}

	var writers sync.WaitGroup
	for i, p := range replicas {
		contested := numbered(0, 50)
		for j := range contested {
			contested[j].Note = fmt.Sprint("from ", i)
		}
		writers.Go(func() {
			p.mustDo(order{Set: append(contested, numbered(100*(i+1), 50)...), Delete: numbered(100*(i+1), 10)})
		})
	}
	writers.Wait()
	replicas[0].mustDo(order{Set: ban})
	agree("concurrent writes", 50+3*40+1)

	replicas = append(replicas, startProcess(t, site.deployment))
	if r := replicas[3].do(order{}); len(r.All) != 171 || !r.Refused {
		t.Errorf("a late replica starts with %d overrides", len(r.All))
	}

	link.Cut()
	eventually(t, "a replica to be cut off", func() bool { return replicas[2].do(order{}).Stale })
	replicas[0].mustDo(order{Set: numbered(1000, 5), Delete: append(numbered(0, 50), ban...)})
	if r := replicas[2].do(order{}); len(r.All) != 171 || !r.Refused {
		t.Errorf("a replica that is cut off has %d overrides", len(r.All))
	}
	link.Heal()
	agree("a cut", 125)

	// The new history grows as long as the lost one, so versions alone can't tell them apart.
	site.loseWrites(func() {
		replicas[0].mustDo(order{Set: ban})
		agree("a write that will be lost", 126)
	})
	eventually(t, "a write after the failover", func() bool { return replicas[1].do(order{Set: numbered(2000, 2)}).Error == "" })
	agree("a failover", 127)
	for i, p := range replicas {
		if r := p.do(order{}); !r.Lost || r.Refused {
			t.Errorf("replica %d: logged the loss: %v; still bans: %v", i, r.Lost, r.Refused)
		}
	}

	must(t, site.primary().Client(t).FlushAll(t.Context()).Err())
	agree("a flush", 0)
	replicas[3].mustDo(order{Set: ban})
	agree("a write after the flush", 1)
}
