package overrides

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	mathrand "math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"go.uber.org/goleak"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/internal/testkit/redistest"
)

// Redis goes back to an earlier state now and then, as in a failover, and stores read at random times.
func TestEveryStoreEndsUpAgreeingWithRedis(t *testing.T) {
	client := redistest.Shared(t).Client(t)
	for seed := range uint64(5) {
		random, prefix, ctx := mathrand.New(mathrand.NewPCG(seed, 0)), rand.Text(), t.Context()
		stores := []*Store{openStill(t, client, WithPrefix(prefix)), openStill(t, client, WithPrefix(prefix)), openStill(t, client, WithPrefix(prefix))}
		model, savedModel, saved := map[string]Override{}, map[string]Override{}, ""
		for step := range 150 {
			s := stores[random.IntN(1+random.IntN(3))]
			switch random.IntN(12) {
			case 0:
				saved, savedModel = client.Dump(ctx, prefix+overridesKey).Val(), maps.Clone(model)
			case 1:
				must(t, client.Del(ctx, prefix+overridesKey).Err())
				if model = maps.Clone(savedModel); saved != "" {
					must(t, client.Restore(ctx, prefix+overridesKey, time.Hour, saved).Err())
				}
				continue
			case 2, 3, 4, 5:
				key := numbered(random.IntN(10), 1)[0].Key
				must(t, s.Delete(ctx, key, "api"))
				delete(model, key)
			default:
				list := numbered(random.IntN(10), 1+random.IntN(2)*random.IntN(2)*random.IntN(2)*random.IntN(700))
				for i := range list {
					list[i].N = int64(step + 1)
					model[list[i].Key] = list[i]
				}
				must(t, s.SetAll(ctx, list))
			}
			must(t, s.refresh(ctx))
			wantAll(t, s, slices.SortedFunc(maps.Values(model), compare)...)
		}
	}
}

func TestAStoreFurtherBehindThanTheHistoryLoadsAgain(t *testing.T) {
	client, prefix := redistest.Shared(t).Client(t), rand.Text()
	var log logBuffer
	writer, behind := openStill(t, client, WithPrefix(prefix)), openStill(t, client, WithPrefix(prefix), log.option())
	must(t, behind.Set(t.Context(), Override{Key: "gone", Ban: true}))
	must(t, writer.Delete(t.Context(), "gone", ""))
	for range history/1000 + 1 {
		must(t, writer.SetAll(t.Context(), numbered(0, 1000)))
	}
	must(t, behind.refresh(t.Context()))
	wantAll(t, behind, numbered(0, 1000)...)
	if log.count("lost") != 0 {
		t.Error("it logged a loss")
	}
	if got, most := client.ZCard(t.Context(), prefix+overridesKey).Val(), int64(3*1000+history/writeBatch+1); got > most {
		t.Errorf("the set has %d members, want at most %d", got, most)
	}
}

// A replyHook sees each command after it has run.
type replyHook func(redis.Cmder)

func (replyHook) DialHook(next redis.DialHook) redis.DialHook { return next }

func (replyHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (h replyHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		defer h(cmd)
		return next(ctx, cmd)
	}
}

func TestAChangeSendsOnlyThatChange(t *testing.T) {
	server, prefix := redistest.Shared(t), WithPrefix(rand.Text())
	writer, client := openStill(t, server.Client(t), prefix), server.Client(t)
	must(t, writer.SetAll(t.Context(), numbered(0, 2000)))
	reader := openStill(t, client, prefix)
	var replies []string
	client.AddHook(replyHook(func(cmd redis.Cmder) { replies = append(replies, cmd.String()) }))

	must(t, writer.Set(t.Context(), Override{Key: "acme", Ban: true}))
	must(t, reader.refresh(t.Context()))
	if len(replies) != 1 || len(replies[0]) > 300 || len(reader.All()) != 2001 {
		t.Errorf("the reader has %d overrides, from %.1000q", len(reader.All()), replies)
	}
}

func TestChangesDuringALoadAreNotMissed(t *testing.T) {
	server, prefix := redistest.Shared(t), WithPrefix(rand.Text())
	writer, client := openStill(t, server.Client(t), prefix), server.Client(t)
	must(t, writer.SetAll(t.Context(), numbered(0, 5*pageSize)))
	var step int
	client.AddHook(replyHook(func(cmd redis.Cmder) {
		if cmd.Name() == "evalsha" && step < 3 {
			first, last := numbered(step, 1)[0], numbered(5*pageSize-step-1, 1)[0]
			last.N++
			if err := errors.Join(writer.Delete(t.Context(), first.Key, "api"), writer.Set(t.Context(), last)); err != nil {
				t.Error(err)
			}
			step++
		}
	}))
	wantAll(t, openStill(t, client, prefix), writer.All()...)
}

func TestAWriteThatIsSentAgainDoesNotUndoALaterOne(t *testing.T) {
	server, prefix := redistest.Shared(t), WithPrefix(rand.Text())
	client := server.Client(t)
	s := openStill(t, client, prefix)
	must(t, s.Set(t.Context(), Override{Key: "other", Ban: true})) // loads the script
	var sent [][]any
	client.AddHook(replyHook(func(cmd redis.Cmder) { sent = append(sent, cmd.Args()) }))

	must(t, s.Set(t.Context(), Override{Key: "acme", Ban: true}))
	must(t, s.Delete(t.Context(), "acme", ""))
	must(t, client.Do(t.Context(), sent[0]...).Err())
	must(t, s.refresh(t.Context()))
	wantAll(t, s, Override{Key: "other", Ban: true})
}

func TestAnOutage(t *testing.T) {
	server, prefix := redistest.Shared(t), WithPrefix(rand.Text())
	link, writer := redistest.StartLink(t, server.Addr), open(t, server.Client(t), prefix)
	must(t, writer.SetAll(t.Context(), numbered(0, 1)))
	client := redis.NewClient(&redis.Options{Addr: link.Addr, ReadTimeout: time.Hour})
	defer client.Close()

	var log logBuffer
	link.Silence()
	s := open(t, client, prefix, WithTimeout(300*time.Millisecond), log.option())
	if !errors.Is(s.Err(), redislimit.ErrUnavailable) || log.count("can't read") != 1 {
		t.Fatalf("Err is %v, and it logged that %d times", s.Err(), log.count("can't read"))
	}
	link.Heal()
	eventually(t, "the load", func() bool { return s.Err() == nil && log.count("current again") > 0 })
	wantAll(t, s, numbered(0, 1)...)

	link.Cut()
	eventually(t, "the outage", func() bool { return s.Err() != nil })
	must(t, writer.SetAll(t.Context(), numbered(1, 1)))
	if err := s.Set(t.Context(), Override{Key: "acme", Ban: true}); !errors.Is(err, redislimit.ErrUnavailable) {
		t.Errorf("Set: got %v", err)
	}
	wantAll(t, s, numbered(0, 1)...)
	link.Heal()
	eventually(t, "the change", func() bool { return len(s.All()) == 2 })
}

func TestALossIsLoggedOnce(t *testing.T) {
	server, client, _ := startMiniredis(t)
	var log logBuffer
	s := openStill(t, client, log.option())
	must(t, s.Set(t.Context(), Override{Key: "secret", Ban: true}))
	server.FlushAll()
	must(t, s.refresh(t.Context()))
	must(t, s.refresh(t.Context()))
	wantAll(t, s)
	if log.count("has lost overrides") != 1 || log.count("secret") != 0 {
		t.Errorf("the log is %s", &log.text)
	}
}

func TestAKeyOfAnotherTypeIsAnOutage(t *testing.T) {
	server, client, _ := startMiniredis(t)
	s := openStill(t, client)
	must(t, s.SetAll(t.Context(), numbered(0, 1)))
	server.Del("rl:overrides")
	must(t, server.Set("rl:overrides", "text"))
	if err := s.refresh(t.Context()); !errors.Is(err, redislimit.ErrUnavailable) {
		t.Errorf("got %v", err)
	}
	wantAll(t, s, numbered(0, 1)...)
}

func TestNoGoroutineOutlivesClose(t *testing.T) {
	client := redistest.Shared(t).Client(t)
	must(t, client.Ping(t.Context()).Err())
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	s := open(t, client, WithPrefix(rand.Text()))
	must(t, s.SetAll(t.Context(), numbered(0, 1)))
	must(t, s.Close())
}

func TestEveryTopology(t *testing.T) {
	shards := func(t *testing.T) []*redistest.Server {
		return []*redistest.Server{redistest.Start(t), redistest.Start(t)}
	}
	for name, connect := range map[string]func(*testing.T) redis.UniversalClient{
		"sentinel": func(t *testing.T) redis.UniversalClient { return redistest.StartSentinel(t).Client(t) },
		"ring":     func(t *testing.T) redis.UniversalClient { return newRing(t, shards(t)) },
		"proxy": func(t *testing.T) redis.UniversalClient {
			servers := shards(t)
			return redistest.StartProxy(t, servers[0].Addr, servers[1].Addr).Client(t)
		},
		"nutcracker": func(t *testing.T) redis.UniversalClient {
			return redistest.NutcrackerClient(t, redistest.StartNutcracker(t, shards(t)...))
		},
		"cluster, with the slot moving": func(t *testing.T) redis.UniversalClient {
			cluster := redistest.StartCluster(t, 3, 0)
			cluster.BeginMigration(t, "rl:overrides")
			return cluster.Client(t)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			client := connect(t)
			writer, reader := open(t, client), open(t, client)
			must(t, writer.SetAll(t.Context(), numbered(0, 600)))
			must(t, writer.Delete(t.Context(), "tenant-000000", "api"))
			eventually(t, "both marks", func() bool {
				got, err := writer.Replicas(t.Context())
				must(t, err)
				return got == Replicas{2, 2}
			})
			wantAll(t, reader, numbered(1, 599)...)
		})
	}
}

func newRing(t *testing.T, servers []*redistest.Server) *redis.Ring {
	addrs := map[string]string{}
	for i, server := range servers {
		addrs[fmt.Sprint(i)] = server.Addr
	}
	ring := redis.NewRing(&redis.RingOptions{Addrs: addrs, HeartbeatFrequency: 100 * time.Millisecond, MaxRetries: -1, DialerRetries: 1})
	t.Cleanup(func() { ring.Close() })
	return ring
}

func TestARingsDeadShardLiftsNoBan(t *testing.T) {
	servers := []*redistest.Server{redistest.Start(t), redistest.Start(t)}
	ring := newRing(t, servers)
	s, ban := openStill(t, ring), Override{Key: "acme", Ban: true}
	must(t, s.Set(t.Context(), ban))
	if servers[0].Client(t).Exists(t.Context(), "rl:overrides").Val() == 0 {
		slices.Reverse(servers)
	}
	servers[0].Stop(t)
	eventually(t, "the Ring to drop the shard", func() bool { return ring.Len() == 1 })
	if err := s.refresh(t.Context()); !errors.Is(err, redislimit.ErrUnavailable) {
		t.Errorf("got %v", err)
	}
	wantAll(t, s, ban)

	ring.SetAddrs(map[string]string{"only": servers[1].Addr})
	eventually(t, "the store to move", func() bool { return s.refresh(t.Context()) == nil })
	wantAll(t, s)
}
