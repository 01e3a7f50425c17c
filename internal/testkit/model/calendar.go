package model

import "time"

const day = 24 * time.Hour

// A Unit is the length of a Quota's period.
type Unit int

// The units.
const (
	Days Unit = iota
	Weeks
	Months
)

// A Calendar divides time into a Quota's periods.
type Calendar struct {
	Unit Unit
	Day  int // the day that a month's period starts on
	Zone *time.Location
}

// Next returns the first instant after t that starts a period.
func (c Calendar) Next(t time.Time) time.Time {
	for date := c.dateAt(t); ; date = date.Add(day) {
		if !c.startsOn(date) {
			continue
		}
		if start := c.firstInstant(date); start.After(t) {
			return start
		}
	}
}

// dateAt returns the date that the zone's calendars show at t, as midnight UTC.
func (c Calendar) dateAt(t time.Time) time.Time {
	y, m, d := t.In(c.Zone).Date()
	return time.Date(y, m, d, 0, 0, 0, 0, time.UTC)
}

func (c Calendar) startsOn(date time.Time) bool {
	switch c.Unit {
	case Weeks:
		return date.Weekday() == time.Monday
	case Months:
		lastOfMonth := date.Add(day).Day() == 1
		return date.Day() == c.Day || lastOfMonth && date.Day() < c.Day
	default:
		return true
	}
}

// firstInstant watches the zone's clocks until they reach the date, so it needs
// no rule for midnights that are skipped or repeated. Every offset in use since
// 1980 is a multiple of a quarter of an hour, and none is 15 hours ahead.
func (c Calendar) firstInstant(date time.Time) time.Time {
	t := date.Add(-15 * time.Hour)
	for c.dateAt(t).Before(date) {
		t = t.Add(15 * time.Minute)
	}
	return t
}

func (c Calendar) nominal() time.Duration {
	return [...]time.Duration{Days: day, Weeks: 7 * day, Months: 30 * day}[c.Unit]
}
