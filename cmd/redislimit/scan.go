package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/redis/go-redis/v9"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/internal/engine/script"
)

const (
	scanPageSize = 2000
	// tagEnding is how much of a key goes into a SCAN's pattern. Redis may log the pattern, and the key may
	// be a secret.
	tagEnding = 4
)

var errNoScan = fmt.Errorf("%w: it refuses SCAN", redislimit.ErrUnavailable)

// A stored is one Redis key of a limiter's, or a member's part of one.
type stored struct {
	key    string // a long one is in its "sha256:" form
	state  stateName
	member string // of a FairShare, whose pool is key
}

// scan passes on pages of what every shard holds for some keys, or with none, for all of them. A limit's
// name narrows it, unless it is empty. It may repeat a key, and it calls visit for one page at a time.
func (c connection) scan(ctx context.Context, keys []string, limit string, visit func([]stored) error) error {
	pattern := scanPattern(c.prefix, keys, limit)
	var mu sync.Mutex
	return c.eachShard(ctx, func(ctx context.Context, shard redis.Cmdable) error {
		for cursor, more := uint64(0), true; more; more = cursor != 0 {
			reply, err := within(ctx, c.timeout, func(ctx context.Context) (*redis.ScanCmd, error) {
				reply := shard.Scan(ctx, cursor, pattern, scanPageSize)
				return reply, reply.Err()
			})
			if isRefusal(err) {
				return errNoScan
			} else if err != nil {
				return outage(ctx, err)
			}
			var names []string
			names, cursor = reply.Val()
			page := c.matching(names, keys, limit)
			mu.Lock()
			err = visit(page)
			mu.Unlock()
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// eachShard visits the shards at the same time.
func (c connection) eachShard(ctx context.Context, visit func(context.Context, redis.Cmdable) error) error {
	cluster, ok := c.client.(*redis.ClusterClient)
	if !ok {
		return visit(ctx, c.client)
	}
	err := cluster.ForEachMaster(ctx, func(ctx context.Context, node *redis.Client) error { return visit(ctx, node) })
	if err != nil && !errors.Is(err, redislimit.ErrUnavailable) {
		return outage(ctx, err)
	}
	return err
}

func (c connection) matching(redisKeys, keys []string, limit string) (page []stored) {
	for _, redisKey := range redisKeys {
		key, state, ok := script.SplitKey(c.prefix, redisKey)
		name := stateName(state).limitName() // The limiter's probes have none.
		if ok && name != "" && (limit == "" || name == limit) && (keys == nil || slices.Contains(keys, key)) {
			page = append(page, stored{key: key, state: stateName(state)})
		}
	}
	return page
}

// asScanned returns a key as scan gives it.
func asScanned(key string) string { return script.Untag(script.Tag(key)) }

var globEscaper = strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`, "]", `\]`)

// scanPattern matches all that scan wants and some more, so that several keys need only one pass.
func scanPattern(prefix string, keys []string, limit string) string {
	ending := ""
	for back := 1; back <= tagEnding && len(keys) > 0; back++ {
		class, ok := bytesAt(keys, back)
		if !ok {
			break
		}
		ending = class + ending
	}
	return globEscaper.Replace(script.KeyStart(prefix)) + "*" + ending + "}:" + globEscaper.Replace(limit) + "*"
}

// bytesAt returns a pattern for one byte of the keys' tags, counted from their ends.
func bytesAt(keys []string, back int) (pattern string, ok bool) {
	var class []byte
	for _, key := range keys {
		tag := script.Tag(key)
		if len(tag) < back || tag[len(tag)-back] >= utf8.RuneSelf {
			return "", false
		}
		class = append(class, tag[len(tag)-back])
	}
	if strings.ContainsAny(string(class), `\[]^-`) {
		return "?", true
	}
	return "[" + string(class) + "]", true
}
