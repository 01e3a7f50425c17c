package conformance

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/redislimit/redislimit/internal/testkit/model"
)

func TestResizeAgreesWithTheModel(t *testing.T) {
	EachSeed(t, 20, func(t *testing.T, r *rand.Rand) {
		number := func() int64 {
			return pick(r, math.MinInt64, -1, 0, 0, between(r, 1, 100), between(r, 1, 10*model.MaxCount), math.MaxInt64)
		}
		for range 100 {
			l, n, burst := RandomLimits(r, 1, randomPeriod(r))[0], number(), number()
			if oneIn(r, 10) {
				l.N = 0
			}
			got, want := Build(l).Resize(n, burst), Build(l.Resize(n, burst))
			if err := got.Validate(); got != want || err != nil {
				t.Fatalf("%v resized to %d and %d is %v (error %v), want %v", l, n, burst, got, err, want)
			}
		}
	})
}
