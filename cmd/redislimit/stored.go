package main

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/internal/duration"
	"github.com/redislimit/redislimit/internal/engine/script"
)

// A stateName is what follows the user's key in a Redis key, such as "api:t1s". It gives a limit's name,
// algorithm and periods, but not its n. See docs/formats.md.
type stateName string

func nameOf(limit redislimit.Limit) stateName { return stateName(limit.StoredAs()) }

func (n stateName) limitName() string {
	name, _, _ := strings.Cut(string(n), ":")
	return name
}

// A shape is a limit whose n is unknown.
type shape struct {
	// probe reaches the same state as the service's limit, and changes nothing about it by doing so. It has
	// as much room as its algorithm allows, so only a block refuses it.
	probe       redislimit.Limit
	description string
}

var errUnknownState = errors.New("this release doesn't know it")

func (n stateName) shape() (shape, error) {
	state, ok := script.ParseState(string(n))
	if !ok {
		return shape{}, errUnknownState
	}
	limit, period, err := rebuild(state)
	if err != nil {
		return shape{}, err
	}
	description := strings.ReplaceAll(string(limit.Algorithm()), "_", " ") + ", " + period
	if state.Shadow {
		limit, description = limit.Shadow(), description+", shadow"
	}
	if limit.Validate() != nil || nameOf(limit) != n {
		return shape{}, errUnknownState
	}

	const mostUnits = 1e12
	if hasOwnMax(limit) {
		// A bucket drains at the faster of its stored rate and the caller's.
		return shape{limit.Resize(1, mostUnits), description}, nil
	}
	return shape{limit.Resize(mostUnits, 0), description}, nil
}

// hasOwnMax reports whether a limit is a bucket, whose Max is apart from its n.
func hasOwnMax(limit redislimit.Limit) bool { return limit.Resize(1, 2).Max() == 2 }

// rebuild returns a limit with an n of 1, and its period in words.
func rebuild(s script.State) (limit redislimit.Limit, period string, err error) {
	per, precision := time.Duration(s.Period)*time.Microsecond, time.Duration(s.Precision)*time.Microsecond
	period = "per " + duration.Format(per)
	switch s.Code {
	case "t":
		return redislimit.TokenBucket(s.Name, 1, per, 1), period, nil
	case "l":
		return redislimit.LeakyBucket(s.Name, 1, per, 1), period, nil
	case "f":
		return redislimit.FixedWindow(s.Name, 1, per), period, nil
	case "r":
		return redislimit.FixedWindow(s.Name, 1, per).FromFirstRequest(), period + " from first request", nil
	case "s":
		return redislimit.SlidingLog(s.Name, 1, per), period, nil
	case "w":
		return redislimit.SlidingWindow(s.Name, 1, per, precision), period + ", precision " + duration.Format(precision), nil
	case "p":
		return redislimit.FairShare(s.Name, 1, per, 1), period, nil
	case "c":
		return redislimit.Concurrency(s.Name, 1, per), "ttl " + duration.Format(per), nil
	}
	return rebuildQuota(s)
}

func rebuildQuota(s script.State) (redislimit.Limit, string, error) {
	period, ok := map[string]redislimit.Period{"qd": redislimit.Daily, "qw": redislimit.Weekly}[s.Code]
	if !ok {
		day, err := strconv.Atoi(strings.TrimPrefix(s.Code, "qm"))
		if err != nil {
			return redislimit.Limit{}, "", errUnknownState
		}
		period = redislimit.MonthlyFrom(day)
	}
	zone, err := parseZone(s.Zone)
	if err != nil {
		return redislimit.Limit{}, "", err
	}
	return redislimit.Quota(s.Name, 1, period, zone), fmt.Sprintf("per %v, %v", period, zone), nil
}

func parseZone(text string) (*time.Location, error) {
	offset, err := strconv.Atoi(text)
	if err != nil {
		return time.LoadLocation(text) // UTC, if it is empty
	}
	return time.FixedZone(time.Unix(0, 0).In(time.FixedZone("", offset)).Format("UTC-07:00"), offset), nil
}
