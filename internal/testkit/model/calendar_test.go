package model_test

import (
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/redislimit/redislimit/internal/testkit/model"
)

func TestCalendarNext(t *testing.T) {
	for _, tt := range []struct {
		name     string
		unit     model.Unit
		day      int
		zone     string
		at, want string
	}{
		{"a period's first instant", model.Days, 0, "UTC", "2026-03-01T00:00:00Z", "2026-03-02T00:00:00Z"},
		{"skipped midnight", model.Days, 0, "America/Santiago", "2026-09-05T12:00:00-04:00", "2026-09-06T01:00:00-03:00"},
		{"repeated midnight", model.Days, 0, "America/Havana", "2026-10-31T12:00:00-04:00", "2026-11-01T00:00:00-04:00"},
		{"skipped day", model.Days, 0, "Pacific/Apia", "2011-12-29T12:00:00-10:00", "2011-12-31T00:00:00+14:00"},
		{"Sunday", model.Weeks, 0, "Asia/Kathmandu", "2026-01-04T23:59:59+05:45", "2026-01-05T00:00:00+05:45"},
		{"short month", model.Months, 31, "UTC", "2026-01-31T00:00:00Z", "2026-02-28T00:00:00Z"},
		{"leap year", model.Months, 30, "UTC", "2028-02-28T00:00:00Z", "2028-02-29T00:00:00Z"},
		{"after a short month", model.Months, 31, "UTC", "2026-02-28T00:00:00Z", "2026-03-31T00:00:00Z"},
	} {
		t.Run(tt.name, func(t *testing.T) {
			zone, err := time.LoadLocation(tt.zone)
			if err != nil {
				t.Fatal(err)
			}
			at, err := time.Parse(time.RFC3339, tt.at)
			if err != nil {
				t.Fatal(err)
			}
			next := model.Calendar{Unit: tt.unit, Day: tt.day, Zone: zone}.Next(at)
			if got := next.In(zone).Format(time.RFC3339); got != tt.want {
				t.Errorf("Next(%s) = %s, want %s", tt.at, got, tt.want)
			}
		})
	}
}
