package simulation

import (
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/alicebob/miniredis/v2/proto"
)

// A clock is Redis's. It is ahead of the replicas' clock, or behind it.
type clock struct{ skew time.Duration }

func (c clock) now() time.Time { return time.Now().Add(c.skew).Truncate(time.Microsecond) }

// A server is one shard. Its keys expire by the simulation's clock, so a TTL that is too short
// changes a decision.
type server struct {
	t     *testing.T
	shard int
	clock clock
	redis *miniredis.Miniredis
}

func newServer(t *testing.T, shard int, c clock) *server {
	s := &server{t, shard, c, miniredis.NewMiniRedis()}
	s.redis.SetTime(c.now())
	s.redis.ClockTTL(true)
	return s
}

func (s *server) connect() *proto.Client {
	conn, err := s.redis.Dial()
	if err != nil {
		s.t.Error(err)
	}
	return proto.NewClient(conn)
}

// do runs a command, and checks that every key then has a TTL.
func (s *server) do(session *proto.Client, args []string) (reply string) {
	s.redis.SetTime(s.clock.now())
	reply, err := session.Do(args...)
	if err != nil {
		s.t.Errorf("%s failed: %v", args[0], err)
	}
	for _, key := range s.redis.Keys() {
		if s.redis.TTL(key) == 0 && s.redis.Exists(key) {
			s.t.Errorf("%s: %s has no TTL", keysExpire, key)
		}
	}
	return reply
}

// flushScripts makes the server forget its scripts, which no caller may notice.
func (s *server) flushScripts() {
	session := s.connect()
	defer session.Close()
	s.do(session, []string{"script", "flush"})
}
