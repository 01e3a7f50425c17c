package model

import (
	"slices"
	"time"
)

// A window is the meter of every algorithm whose units count in full until
// some instant and then not at all. They differ only in that instant.
type window struct {
	entries []entry   // in the order that they expire
	closes  time.Time // the latest entry's expiry, even if it was refunded
}

type entry struct {
	charge
	expires time.Time
}

// expiry returns when a unit that is charged now stops counting.
func (w window) expiry(l Limit, now time.Time) time.Time {
	switch {
	case l.FromFirst && now.Before(w.closes):
		return w.closes
	case l.Algorithm == FixedWindow && !l.FromFirst:
		return nextMultiple(now, l.Per)
	case l.Algorithm == SlidingWindow:
		return nextMultiple(now, l.Precision).Add(l.Per)
	case l.Algorithm == Quota:
		return l.Calendar.Next(now)
	default:
		return now.Add(l.Per)
	}
}

// nextMultiple returns the first multiple of d from the Unix epoch after t.
func nextMultiple(t time.Time, d time.Duration) time.Time {
	return time.UnixMicro((t.UnixMicro()/d.Microseconds() + 1) * d.Microseconds()).UTC()
}

// counting returns a copy of the entries that count now, and their units.
func (w window) counting(now time.Time) (entries []entry, units int64) {
	for _, e := range w.entries {
		if e.expires.After(now) {
			entries = append(entries, e)
			units += e.units
		}
	}
	return entries, units
}

func (w window) room(l Limit, now time.Time) int64 {
	_, used := w.counting(now)
	return l.N - used
}

func (w window) until(_ Limit, now time.Time, units int64) (wait time.Duration) {
	entries, used := w.counting(now)
	for ; used > units; entries = entries[1:] {
		used -= entries[0].units
		wait = entries[0].expires.Sub(now)
	}
	return wait
}

func (w window) admit(l Limit, now time.Time, c charge) meter {
	entries, _ := w.counting(now)
	expires := w.expiry(l, now)
	return window{append(entries, entry{c, expires}), expires}
}

func (w window) surcharge(l Limit, now time.Time, c charge) meter { return w.admit(l, now, c) }

func (w window) refund(_ Limit, now time.Time, c charge, units int64) meter {
	w.entries, _ = w.counting(now)
	if i := slices.IndexFunc(w.entries, func(e entry) bool { return e.id == c.id }); i >= 0 {
		w.entries[i].units -= units
	}
	return w
}
