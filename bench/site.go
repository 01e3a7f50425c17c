package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"
)

// A site is a running place.
type site struct {
	dial  func(poolSize int) redis.UniversalClient // a pool size of 0 is go-redis's default
	nodes []*redis.Client                          // the servers that answer, for looking on
}

// cpu returns the processor time that the servers have used so far.
func (s *site) cpu(ctx context.Context) (time.Duration, error) {
	var total time.Duration
	for _, node := range s.nodes {
		info := node.InfoMap(ctx, "cpu")
		if err := info.Err(); err != nil {
			return 0, err
		}
		for _, field := range []string{"used_cpu_user", "used_cpu_sys"} {
			seconds, err := strconv.ParseFloat(info.Item("CPU", field), 64)
			if err != nil {
				return 0, fmt.Errorf("%s of INFO: %w", field, err)
			}
			total += time.Duration(seconds * float64(time.Second))
		}
	}
	return total, nil
}

// scripts returns how many scripts the servers have run so far, and the time spent inside them.
func (s *site) scripts(ctx context.Context) (count int, spent time.Duration, err error) {
	for _, node := range s.nodes {
		info := node.InfoMap(ctx, "commandstats")
		if err := info.Err(); err != nil {
			return 0, 0, err
		}
		for _, command := range []string{"eval", "evalsha"} {
			stats := cmp.Or(info.Item("Commandstats", "cmdstat_"+command), "calls=0,usec=0")
			var calls, micros int
			if _, err := fmt.Sscanf(stats, "calls=%d,usec=%d", &calls, &micros); err != nil {
				return 0, 0, fmt.Errorf("INFO commandstats: %w", err)
			}
			count, spent = count+calls, spent+time.Duration(micros)*time.Microsecond
		}
	}
	return count, spent, nil
}

// bytesPerKey returns the mean MEMORY USAGE of a sample of the keys, or NaN if
// there are none.
func (s *site) bytesPerKey(ctx context.Context, keys keyspace) (float64, error) {
	const sampleSize = 100
	var bytes, count float64
	for _, node := range s.nodes {
		found := node.Scan(ctx, 0, keys.pattern(), 10*sampleSize).Iterator()
		for key := range found.Vals(ctx) {
			size, err := node.MemoryUsage(ctx, key, 0).Result()
			if errors.Is(err, redis.Nil) {
				continue // it has just expired
			}
			if err != nil {
				return 0, err
			}
			bytes += float64(size)
			if count++; count >= sampleSize {
				break
			}
		}
		if err := found.Err(); err != nil {
			return 0, err
		}
	}
	return bytes / count, nil
}

// remove deletes what the limiters made of these keys, and nothing else.
func (s *site) remove(ctx context.Context, keys keyspace) error {
	const pageSize = 2000
	for _, node := range s.nodes {
		for cursor := uint64(0); ; {
			page, next, err := node.Scan(ctx, cursor, keys.pattern(), pageSize).Result()
			if err != nil {
				return err
			}
			pipe := node.Pipeline()
			for _, key := range page {
				pipe.Del(ctx, key) // one at a time, as their slots differ
			}
			if _, err := pipe.Exec(ctx); err != nil {
				return err
			}
			if cursor = next; cursor == 0 {
				break
			}
		}
	}
	return nil
}
