package redislimit

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"strconv"
	"time"

	"github.com/redislimit/redislimit/internal/engine/algorithm"
	"github.com/redislimit/redislimit/internal/engine/calendar"
	"github.com/redislimit/redislimit/internal/engine/script"
)

// A Period is a [Quota]'s span of the calendar.
type Period int64

// A Period holds its unit in the low bits, and a month's first day above them.
const (
	// Daily starts at each date's first instant, even where daylight saving skips midnight.
	Daily = Period(calendar.Day)
	// Weekly starts on Monday.
	Weekly = Period(calendar.Week)
	// Monthly starts on the 1st.
	Monthly = Period(calendar.Month) | 1<<unitBits

	unitBits = 2
)

// MonthlyFrom starts on a day of the month from 1 to 31, or on the last day of a month that is shorter.
func MonthlyFrom(day int) Period {
	return Period(calendar.Month) | Period(min(max(day, math.MinInt32), math.MaxInt32))<<unitBits
}

func (p Period) unit() calendar.Unit { return calendar.Unit(p & (1<<unitBits - 1)) }

func (p Period) firstDay() int { return int(p >> unitBits) }

// String is "day", "week", "month" or, for instance, "month from day 15".
func (p Period) String() string {
	switch {
	case p == Daily:
		return "day"
	case p == Weekly:
		return "week"
	case p == Monthly:
		return "month"
	case p.unit() == calendar.Month:
		return "month from day " + strconv.Itoa(p.firstDay())
	}
	return fmt.Sprintf("Period(%d)", int64(p))
}

// Quota admits n units in each day, week or month of a zone's calendar. A nil zone is UTC. Redis's clock
// picks the period.
func Quota(name string, n int64, period Period, zone *time.Location) Limit {
	nominal := [...]time.Duration{calendar.Day: day, calendar.Week: 7 * day, calendar.Month: 30 * day}[period.unit()]
	zone = cmp.Or(zone, time.UTC)
	return newLimit(name, &theQuota, algorithm.Spec{N: n, Max: n, Per: nominal, Period: int64(period), Zone: zone})
}

// AlgorithmQuota is the kind of a [Quota].
const AlgorithmQuota Algorithm = "quota"

type quota struct{ fixedWindow }

var theQuota quota

func (*quota) ID() string { return string(AlgorithmQuota) }

func (*quota) Describe(l algorithm.Spec) string {
	return fmt.Sprintf("%d/%v, %v", l.N, Period(l.Period), l.Zone)
}

func (*quota) Validate(l algorithm.Spec) error {
	switch period := Period(l.Period); {
	case l.Zone == time.Local || l.Zone.String() == "Local":
		return errors.New("zone is time.Local, which differs between replicas; want a named zone, or nil for UTC")
	case period.unit() == calendar.Month:
		return checkCount("day", int64(period.firstDay()), 1, 31)
	case period != Daily && period != Weekly:
		return fmt.Errorf("period is %v, want Daily, Weekly, Monthly or MonthlyFrom(day)", period)
	}
	return nil
}

var quotaCodes = func() map[Period]string {
	codes := map[Period]string{Daily: "qd", Weekly: "qw"}
	for day := 1; day <= 31; day++ {
		codes[MonthlyFrom(day)] = "qm" + strconv.Itoa(day)
	}
	return codes
}()

// Rule leaves the numbers, which are the period's bounds, to CurrentNumbers.
func (*quota) Rule(l algorithm.Spec) script.Rule {
	return script.Rule{File: fixedFile, State: script.State{Code: quotaCodes[Period(l.Period)], Zone: calendar.ZoneID(l.Zone)}}
}

// Lua has no calendar, so a call carries the bounds of the period that Redis's clock was last found in. When
// they are wrong the script answers with its time, and nothing else.
func (*quota) CurrentNumbers(periods *calendar.Periods, l algorithm.Spec, zone string, serverTime int64) [4]int64 {
	period := Period(l.Period)
	b := periods.Current(calendar.Cycle{Unit: period.unit(), FirstDay: period.firstDay(), Zone: l.Zone}, zone, serverTime)
	return [4]int64{0, b.Start.UnixMicro(), b.End.UnixMicro(), b.NextEnd.UnixMicro()}
}
