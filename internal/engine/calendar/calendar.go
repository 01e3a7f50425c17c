// Package calendar finds the days, weeks and months of a time zone.
package calendar

import "time"

// A Unit is the length of a period.
type Unit int

// The units. A week starts on Monday.
const (
	Day Unit = iota + 1
	Week
	Month
)

// A Cycle divides time into periods.
type Cycle struct {
	Unit Unit
	// FirstDay is the day on which a Month starts, or its last day if it has fewer.
	FirstDay int
	Zone     *time.Location
}

// Bounds are a period's start and end, and the end of the one after it.
type Bounds struct{ Start, End, NextEnd time.Time }

// Around returns the bounds of the period that holds t.
func (c Cycle) Around(t time.Time) Bounds {
	// Begin a period early and walk forward: near a clock change, t's own date can mislead.
	year, month, day := t.In(c.Zone).Date()
	date, periods := time.Date(year, month, day, 0, 0, 0, 0, time.UTC), -1
	next := func(after time.Time) time.Time {
		for firstInstant(c.startDate(date, periods), c.Zone).Compare(after) <= 0 {
			periods++
		}
		return firstInstant(c.startDate(date, periods), c.Zone)
	}
	end := next(t)
	start := firstInstant(c.startDate(date, periods-1), c.Zone)
	return Bounds{Start: start, End: end, NextEnd: next(end)}
}

// startDate is the first date of a period, counted from the one in date's own day, week or month.
// Dates are midnights in UTC.
func (c Cycle) startDate(date time.Time, periods int) time.Time {
	switch c.Unit {
	case Day:
		return date.AddDate(0, 0, periods)
	case Week:
		sinceMonday := (int(date.Weekday()) + 6) % 7
		return date.AddDate(0, 0, 7*periods-sinceMonday)
	default:
		last := time.Date(date.Year(), date.Month()+time.Month(periods)+1, 0, 0, 0, 0, 0, time.UTC)
		return last.AddDate(0, 0, min(c.FirstDay, last.Day())-last.Day())
	}
}

// firstInstant is when zone's clocks first show date or a later one. time.Date won't do: where
// midnight is skipped or comes twice, it may pick either side.
func firstInstant(date time.Time, zone *time.Location) time.Time {
	const widestOffset = 26 * time.Hour
	for t := date.Add(-widestOffset).In(zone); ; {
		_, offset := t.Zone()
		_, change := t.ZoneBounds()
		midnight := date.Add(-time.Duration(offset) * time.Second)
		if midnight.Before(t) {
			return t
		}
		// Past the last listed change, ZoneBounds can give the end of a leap year a day early.
		if !change.IsZero() && !change.After(t) {
			change = t.Add(time.Hour)
		}
		if change.IsZero() || midnight.Before(change) {
			return midnight
		}
		t = change
	}
}
