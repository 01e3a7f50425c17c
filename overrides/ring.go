package overrides

import (
	"errors"
	"slices"
	"sync/atomic"

	"github.com/redis/go-redis/v9"
)

type ringClient interface {
	GetShardClientForKey(key string) (*redis.Client, error)
	GetShardClients() []*redis.Client
}

// A homeShard is the shard of a Ring that holds the overrides. When it is down the Ring sends its keys to
// another shard, where the overrides would seem lost and every ban would be lifted. The store stays with
// it instead, and sees an outage.
type homeShard struct{ shard atomic.Pointer[redis.Client] }

// route returns the client that reaches a key.
func (h *homeShard) route(client redis.UniversalClient, key string) redis.Scripter {
	ring, ok := client.(ringClient)
	if !ok {
		return client
	}
	if home := h.shard.Load(); home != nil && !slices.Contains(ring.GetShardClients(), home) {
		return home
	}
	shard, err := ring.GetShardClientForKey(key)
	if err != nil {
		return client
	}
	h.shard.Store(shard)
	return shard
}

// forgetIfRemoved lets go of a shard that the Ring has closed, as SetAddrs does.
func (h *homeShard) forgetIfRemoved(err error) {
	if errors.Is(err, redis.ErrClosed) {
		h.shard.Store(nil)
	}
}
