package calendar

import (
	"testing"
	"time"
	_ "time/tzdata"
)

func TestAround(t *testing.T) {
	for _, test := range []struct {
		name, zone              string
		unit                    Unit
		firstDay                int
		at, start, end, nextEnd string
	}{
		{"no midnight", "America/Santiago", Day, 0, "2026-09-06T01:00:00-03:00", "2026-09-06T01:00:00-03:00", "2026-09-07T00:00:00-03:00", "2026-09-08T00:00:00-03:00"},
		{"the day before it", "America/Santiago", Day, 0, "2026-09-05T23:59:59-04:00", "2026-09-05T00:00:00-04:00", "2026-09-06T01:00:00-03:00", "2026-09-07T00:00:00-03:00"},
		{"two midnights", "America/Havana", Day, 0, "2025-11-02T00:30:00-05:00", "2025-11-02T00:00:00-04:00", "2025-11-03T00:00:00-05:00", "2025-11-04T00:00:00-05:00"},
		{"back to yesterday", "America/St_Johns", Day, 0, "2006-10-28T23:30:00-03:30", "2006-10-29T00:00:00-02:30", "2006-10-30T00:00:00-03:30", "2006-10-31T00:00:00-03:30"},
		{"a skipped date", "Pacific/Apia", Day, 0, "2011-12-29T12:00:00-10:00", "2011-12-29T00:00:00-10:00", "2011-12-31T00:00:00+14:00", "2012-01-01T00:00:00+14:00"},
		{"a far leap year's end", "Europe/Berlin", Day, 0, "2040-12-31T12:00:00+01:00", "2040-12-31T00:00:00+01:00", "2041-01-01T00:00:00+01:00", "2041-01-02T00:00:00+01:00"},
		{"Sunday", "Europe/Berlin", Week, 0, "2026-03-29T23:00:00+02:00", "2026-03-23T00:00:00+01:00", "2026-03-30T00:00:00+02:00", "2026-04-06T00:00:00+02:00"},
		{"a short month", "UTC", Month, 31, "2027-02-28T00:00:00Z", "2027-02-28T00:00:00Z", "2027-03-31T00:00:00Z", "2027-04-30T00:00:00Z"},
		{"before the first day", "UTC", Month, 30, "2028-01-29T00:00:00Z", "2027-12-30T00:00:00Z", "2028-01-30T00:00:00Z", "2028-02-29T00:00:00Z"},
	} {
		t.Run(test.name, func(t *testing.T) {
			zone, err := time.LoadLocation(test.zone)
			if err != nil {
				t.Fatal(err)
			}
			at, err := time.Parse(time.RFC3339, test.at)
			if err != nil {
				t.Fatal(err)
			}
			b := Cycle{Unit: test.unit, FirstDay: test.firstDay, Zone: zone}.Around(at)
			local := func(t time.Time) string { return t.In(zone).Format(time.RFC3339) }
			got, want := [3]string{local(b.Start), local(b.End), local(b.NextEnd)}, [3]string{test.start, test.end, test.nextEnd}
			if got != want {
				t.Errorf("got %v, want %v", got, want)
			}
		})
	}
}
