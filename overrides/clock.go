package overrides

import (
	"sync/atomic"
	"time"
)

// nearEnd is how close to its end an override must be before calls read the clock for it. It is longer
// than a store can go between two ticks.
const nearEnd = 2 * maxTimeout

// A clock follows Redis's. Its times are µs since 1970.
type clock struct {
	offset atomic.Int64 // Redis's time less this machine's
	recent atomic.Int64 // Redis's time at the last tick
}

func (c *clock) now() int64 { return time.Now().UnixMicro() + c.offset.Load() }

func (c *clock) tick() { c.recent.Store(c.now()) }

// observe takes in a time that Redis read between sent and received. It moves the offset no further than
// that proves it wrong, so a slow reply doesn't disturb it.
func (c *clock) observe(redisTime int64, sent, received time.Time) {
	c.offset.Store(min(max(c.offset.Load(), redisTime-received.UnixMicro()), redisTime-sent.UnixMicro()))
	c.tick()
}

// isFarFrom reports that a time is well ahead, without the cost of reading the clock.
func (c *clock) isFarFrom(t int64) bool { return t > c.recent.Load()+nearEnd.Microseconds() }

// local returns what this machine's clock will show when Redis's shows t.
func (c *clock) local(t int64) time.Time { return time.UnixMicro(t - c.offset.Load()) }
