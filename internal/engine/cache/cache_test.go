package cache

import (
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

func TestValuesLeaveWhenReplacedOldestOrExpired(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var mu sync.Mutex
		var dropped []string
		start := time.Now()
		c := New[int](2, func() time.Duration { return time.Since(start) }, func(value string) {
			mu.Lock()
			defer mu.Unlock()
			dropped = append(dropped, value)
		})
		defer c.Close()
		want := func(values ...string) {
			t.Helper()
			mu.Lock()
			defer mu.Unlock()
			if !slices.Equal(dropped, values) {
				t.Errorf("dropped %q, want %q", dropped, values)
			}
		}

		c.Put(1, "replaced", time.Hour)
		c.Put(1, "extended", time.Second)
		c.Put(2, "oldest", time.Hour)
		c.Extend(1, time.Minute)
		c.Put(3, "brief", time.Second)
		want("replaced", "oldest")
		if got := c.GetOrPut(3, "unused", 0, time.Hour); got != "brief" {
			t.Errorf("GetOrPut gave %q", got)
		}
		if _, ok := c.Get(3, time.Second); ok {
			t.Error("a value outlived its time")
		}

		time.Sleep(5 * time.Second)
		want("replaced", "oldest", "brief")
		time.Sleep(time.Minute)
		want("replaced", "oldest", "brief", "extended")
		if c.InUse() {
			t.Error("an empty cache is still swept")
		}
	})
}
