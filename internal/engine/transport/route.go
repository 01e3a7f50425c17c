package transport

import (
	"context"

	"github.com/redis/go-redis/v9"

	"github.com/redislimit/redislimit/internal/engine/script"
)

// A route is a client to send through, and what is known of the server behind it.
type route struct {
	client redis.UniversalClient
	// sharing says whether different tags may share a script. Nil means never.
	sharing *evidence
	// clusterNode is set for a Cluster node's own client. It follows no redirects, and tags that share a
	// script there go undeclared.
	clusterNode bool
}

// wholeRoute returns the route through the user's client.
func (r *Redis) wholeRoute(client redis.UniversalClient) *route {
	if _, ok := r.topology.(single); ok {
		return r.plainRoute(client)
	}
	return &route{client: client}
}

// shardRoute returns the route through a shard's own client.
func (r *Redis) shardRoute(shard *redis.Client) *route {
	if _, ok := r.topology.(*cluster); !ok {
		return r.plainRoute(shard)
	}
	via := &route{client: shard, clusterNode: true}
	if on := r.config.UndeclaredKeys; on == nil || *on {
		via.sharing = r.newEvidence(func(ctx context.Context, _ bool) verdict { return r.checkUndeclaredKeys(ctx, shard) })
	}
	return via
}

// plainRoute returns the route through a client that may face one server or a sharding proxy.
func (r *Redis) plainRoute(client redis.UniversalClient) *route {
	check := func(ctx context.Context, recheck bool) verdict { return r.checkOneKeyspace(ctx, client, recheck) }
	return &route{client: client, sharing: r.newEvidence(check)}
}

// bounded returns a client whose reads end by the timeout, where go-redis can make one. Otherwise a
// silent server would hold connections and goroutines for as long as the user's options allow. It is made
// for each use, since it lacks the hooks that are added later.
func (r *Redis) bounded(client redis.UniversalClient) redis.UniversalClient {
	if plain, ok := client.(*redis.Client); ok {
		return plain.WithTimeout(r.config.Timeout)
	}
	return client
}

// shares reports whether ops have different tags, and may share scripts all the same.
func (via *route) shares(ops []*script.Op) bool {
	if via.sharing == nil {
		return false
	}
	several := false
	for _, op := range ops {
		if spansTags(op) {
			// It is decided in one step only if its tags share a script, which is worth waiting for.
			return via.sharing.await()
		}
		several = several || op.Parts[0].Tag != ops[0].Parts[0].Tag
	}
	return several && via.sharing.holds()
}

// isShardingProxy reports whether the route has been seen to lead to several servers. If that isn't known,
// it starts to find out.
func (via *route) isShardingProxy() bool {
	return via.sharing != nil && !via.clusterNode && via.sharing.isSharded()
}

func spansTags(op *script.Op) bool {
	for i := 1; i < len(op.Parts); i++ {
		if op.Parts[i].Tag != op.Parts[0].Tag {
			return true
		}
	}
	return false
}
