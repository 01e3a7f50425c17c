// Package conformance is the one suite that every back end must pass: timelines
// with their answers written out, and random calls compared with the model.
//
// The environment variable REDISLIMIT_TEST_SEEDS chooses the seeds of the random
// tests: "500" runs that many, and "137-137" a range.
package conformance

import (
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"testing"
	_ "time/tzdata" // the timelines name zones
)

const seedsVariable = "REDISLIMIT_TEST_SEEDS"

// Run runs the suite, with so many seeds for each random test.
func Run(t *testing.T, backend Backend, seeds int) {
	t.Run("timelines", func(t *testing.T) { runTimelines(t, backend) })
	for _, property := range []struct {
		name  string
		check func(*session, *rand.Rand)
		seeds int
	}{
		{"mixed calls", mixedCalls, seeds},
		{"fair shares", fairShares, seeds},
		{"long logs", longLog, (seeds + 9) / 10},
		{"spans", spans, (seeds + 1) / 2},
		{"clock steps", clockStep, seeds},
	} {
		t.Run(property.name, func(t *testing.T) {
			EachSeed(t, property.seeds, func(t *testing.T, random *rand.Rand) {
				property.check(newSession(t, backend, randomStart(random)), random)
			})
		})
	}
}

// EachSeed runs a subtest for each of n seeds, or for those that the environment names.
func EachSeed(t *testing.T, n int, test func(*testing.T, *rand.Rand)) {
	first, last, err := seedRange(n)
	if err != nil {
		t.Fatalf("%s must be a count or a range such as 100-199: %v", seedsVariable, err)
	}
	for seed := first; seed <= last; seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			test(t, rand.New(rand.NewPCG(uint64(seed), 0)))
		})
	}
}

func seedRange(n int) (first, last int, err error) {
	text := os.Getenv(seedsVariable)
	switch {
	case text == "":
		return 1, n, nil
	case strings.Contains(text, "-"):
		_, err = fmt.Sscanf(text, "%d-%d", &first, &last)
		return first, last, err
	default:
		last, err = strconv.Atoi(text)
		return 1, last, err
	}
}
