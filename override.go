package redislimit

import "time"

// Overrides changes the limits of chosen keys while a service runs. Package overrides keeps them in Redis.
type Overrides interface {
	// Override returns limit, or the result of its Resize or Ban. It is asked on every call, so it must
	// do no I/O.
	Override(key string, limit Limit) Limit
}

// Resize returns the limit with another n and Max, clamped to the algorithm's ranges. What a key has used
// is kept. Only buckets have a Max apart from n, and a max of 0 scales it with n. An unlimited or a
// suspended limit is returned as it is.
func (l Limit) Resize(n, max int64) Limit {
	if l.n <= 0 {
		return l
	}
	n = clamp(n, 1, mostUnits)
	if a, ok := l.algorithm.(resizer); ok {
		l.n, l.max = a.resize(l.spec, n, max)
	} else {
		l.n, l.max = n, n
	}
	return l
}

// Ban makes the limit refuse until a time, as a block does, with no trip to Redis.
func (l Limit) Ban(until time.Time) Limit {
	l.bannedUntil = max(l.bannedUntil, until.UnixMicro())
	return l
}
