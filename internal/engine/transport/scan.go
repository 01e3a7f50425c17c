package transport

import (
	"context"
	"fmt"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/redislimit/redislimit/internal/engine/batch"
)

const scanPageSize = 1000

var globEscaper = strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`, "]", `\]`)

// Scan calls visit with pages of the keys that have a start and an end, until it returns false.
func (r *Redis) Scan(ctx context.Context, start, end string, visit func(keys []string) bool) error {
	var servers []redis.UniversalClient
	err := r.inTime(ctx, func(ctx context.Context) (err error) {
		servers, err = r.topology.servers(ctx)
		return err
	})
	if err != nil {
		return err
	}

	pattern := globEscaper.Replace(start) + "*" + globEscaper.Replace(end)
	for _, server := range servers {
		for cursor, more := uint64(0), true; more; more = cursor != 0 {
			var keys []string
			err := r.inTime(ctx, func(ctx context.Context) (err error) {
				keys, cursor, err = r.bounded(server).Scan(ctx, cursor, pattern, scanPageSize).Result()
				return err
			})
			if err != nil || !visit(keys) {
				return err
			}
		}
	}
	return nil
}

// inTime returns by ctx and by the timeout, even if do doesn't.
func (r *Redis) inTime(ctx context.Context, do func(context.Context) error) error {
	bounded, cancel := context.WithTimeout(ctx, r.config.Timeout)
	defer cancel()
	done := make(chan error, 1)
	if !r.spawn(func() { done <- do(bounded) }) {
		return batch.ErrClosed
	}

	var err error
	select {
	case err = <-done:
		if err == nil {
			return nil
		}
		err = sanitize(err)
	case <-bounded.Done():
		err = fmt.Errorf("no answer within %v", r.config.Timeout)
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return err
}
