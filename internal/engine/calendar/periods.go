package calendar

import (
	"strconv"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
)

// ZoneID names a zone in a key. It goes by the offset of a zone that has only one, since time.FixedZone's
// names mean nothing.
func ZoneID(zone *time.Location) string {
	epoch := time.Unix(0, 0).In(zone)
	if start, end := epoch.ZoneBounds(); !start.IsZero() || !end.IsZero() {
		return zone.String()
	}
	if _, offset := epoch.Zone(); offset != 0 {
		return strconv.Itoa(offset)
	}
	return ""
}

// Periods remembers, for each cycle, the period that a server's clock was last found in.
type Periods struct{ last *lru.Cache[cycleID, Bounds] }

type cycleID struct {
	unit     Unit
	firstDay int
	zone     string
}

// NewPeriods returns a Periods that knows none.
func NewPeriods() *Periods {
	const size = 4096
	last, _ := lru.New[cycleID, Bounds](size) // fails only for a size below 1
	return &Periods{last}
}

// Current returns the period of a server's time, in µs since 1970. If that is 0, it returns the last one, or
// else goes by this machine's clock. zone is the cycle's [ZoneID].
func (p *Periods) Current(c Cycle, zone string, serverTime int64) Bounds {
	id, at := cycleID{c.Unit, c.FirstDay, zone}, time.UnixMicro(serverTime)
	if serverTime == 0 {
		if bounds, ok := p.last.Peek(id); ok {
			return bounds
		}
		at = time.Now()
	}
	bounds := c.Around(at)
	p.last.Add(id, bounds)
	return bounds
}
