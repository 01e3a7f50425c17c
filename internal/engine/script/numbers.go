package script

import "time"

// The largest count and the longest time that stay exact, in Go and in Lua.
const (
	MostUnits = 1_000_000_000_000
	Century   = 36525 * 24 * time.Hour
)

// Micros rounds up, and saturates at a century.
func Micros(d time.Duration) int64 {
	return int64((min(d, Century) + time.Microsecond - 1) / time.Microsecond)
}

// Until is the time from an answer's own to an instant in it, or 0 if that has passed.
func Until(at, instant int64) time.Duration {
	return time.Duration(min(max(instant-at, 0), Micros(Century))) * time.Microsecond
}

// Flag is a bool as Lua is given it.
func Flag(b bool) int64 {
	if b {
		return 1
	}
	return 0
}
