package transport

import (
	"context"
	"crypto/rand"
	"errors"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/redislimit/redislimit/internal/engine/script"
)

const (
	// How many random tags must lead to the marker. The first check misses a shard that has a tenth of the
	// keys about once in a million times. Rechecks are small, since they add up.
	firstReaders   = 128
	recheckReaders = 16
	// markerMillis is the marker's TTL, in case the check is cut short before it deletes the marker.
	markerMillis = 2000

	readSecondKey = `return redis.call('GET', KEYS[2])`

	// tryUndeclared reads a key of the node's and one of another node's, and names the server. Redis 6
	// doesn't tell scripts its version.
	tryUndeclared = `local function failure(key)
  local reply = redis.pcall('GET', key)
  return type(reply) == 'table' and reply.err or ''
end
return {failure(ARGV[1]), failure(ARGV[2]), redis.VALKEY_VERSION or redis.REDIS_VERSION or '6'}`

	// lastSafeMajor is the last major version, of Redis and of Valkey, whose slot migration is known to carry
	// the writes of a script with undeclared keys. Valkey 9's atomic migration may skip them.
	lastSafeMajor = 8
)

func (r *Redis) checkKey(tag string) string {
	return script.KeyStart(r.config.Prefix) + tag + "}::check"
}

// checkOneKeyspace leaves a marker under one tag, and reads it from scripts whose first keys have other
// tags. A proxy routes a script by its first key, so behind one some of them miss it.
func (r *Redis) checkOneKeyspace(ctx context.Context, client redis.UniversalClient, recheck bool) verdict {
	readers := firstReaders
	if recheck {
		readers = recheckReaders
	}
	pipe := r.bounded(client).Pipeline()
	add := func(firstKey int8, args ...any) *redis.Cmd {
		cmd := redis.NewCmd(ctx, args...)
		cmd.SetFirstKeyPos(firstKey)
		_ = pipe.Process(ctx, once{cmd}) // only queues
		return cmd
	}
	value := rand.Text()
	marker := r.checkKey(value)
	add(1, "set", marker, value, "px", markerMillis)
	reads := make([]*redis.Cmd, readers)
	for i := range reads {
		reads[i] = add(firstKeyPos, "eval", readSecondKey, 2, r.checkKey(rand.Text()), marker)
	}
	remove := add(1, "del", marker)
	_, _ = pipe.Exec(ctx) // each command holds its own error

	if remove.Val() != int64(1) {
		return unproven // the marker wasn't there throughout
	}
	found, failed := 0, 0
	for _, read := range reads {
		switch err := read.Err(); {
		case read.Val() == value:
			found++
		case errors.Is(err, redis.Nil) || isCrossSlot(err):
			return sharded
		case isStrangeReply(err):
			failed++
		}
	}
	switch {
	case found == readers:
		return safe
	case found > 0 && failed > 0: // as from a proxy with a shard down
		return sharded
	}
	return unproven
}

// checkUndeclaredKeys finds out whether a Cluster node lets a script use an undeclared key of its own, and
// refuses it another node's. One that took any key would start limits afresh on the wrong shard.
func (r *Redis) checkUndeclaredKeys(ctx context.Context, shard *redis.Client) verdict {
	own, hasOwn := findTag(r.topology, func(s *redis.Client) bool { return s == shard })
	foreign, hasForeign := findTag(r.topology, func(s *redis.Client) bool { return s != shard && s != nil })
	if !hasOwn || !hasForeign {
		return unsafe
	}
	cmd := redis.NewCmd(ctx, "eval", tryUndeclared, 0, r.checkKey(own), r.checkKey(foreign))
	_ = r.bounded(shard).Process(ctx, once{cmd}) // cmd holds the error
	reply, err := cmd.StringSlice()
	if err != nil || len(reply) != 3 {
		return unproven
	}
	ownFailure, foreignFailure, version := reply[0], reply[1], reply[2]
	if ownFailure != "" || !errors.Is(script.KeyError(foreignFailure), script.ErrNotLocal) {
		return unproven
	}
	if r.config.UndeclaredKeys == nil && !migratesSafely(version) {
		return unsafe
	}
	return safe
}

func migratesSafely(version string) bool {
	text, _, _ := strings.Cut(version, ".")
	major, err := strconv.Atoi(text)
	return err == nil && major <= lastSafeMajor
}
