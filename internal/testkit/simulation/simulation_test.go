package simulation

import (
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/redis/go-redis/v9/logging"

	"github.com/redislimit/redislimit/internal/testkit/conformance"
)

const seeds = 50

// A promise is one of the seven that the README makes. A failure names the one that was broken.
type promise string

const (
	neverMore    promise = "never more than the limit"
	neverLess    promise = "never a refusal of what fits"
	chargedOnce  promise = "a refused call costs nothing, and no call is charged twice"
	inTime       promise = "a call returns in time"
	redisClock   promise = "Redis's clock decides"
	keysExpire   promise = "every key has a TTL"
	trueNumbers  promise = "the numbers are true"
	onlyInOutage promise = "only Redis's own failure invokes a failure mode"
	itHappened   promise = "success means that it happened"
)

func TestMain(m *testing.M) {
	logging.Disable() // go-redis logs every failed dial
	os.Exit(m.Run())
}

func TestSimulation(t *testing.T) {
	t.Parallel()
	var mu sync.Mutex
	total := tally{}
	t.Cleanup(func() { total.requireEverything(t) })
	conformance.EachSeed(t, seeds, func(t *testing.T, random *rand.Rand) {
		t.Parallel()
		var r *run
		synctest.Test(t, func(t *testing.T) {
			r = start(t, drawScenario(random), random)
			r.makeCalls(random)
			r.finish()
		})
		seen := tally{scenarios: 1}
		(&checker{r, t, seen}).check()

		mu.Lock()
		defer mu.Unlock()
		for kind, count := range seen {
			total[kind] += count
		}
	})
}

// A tally counts the kinds of thing that were checked.
type tally map[string]int

const (
	scenarios      = "scenarios"
	admissions     = "admissions"
	exactAnswers   = "answers that the model gave too"
	boundedAnswers = "answers within bounds"
	leasedCalls    = "leased calls"
	remembered     = "remembered refusals"
	degraded       = "degraded decisions"
	outageErrors   = "outage errors"
	payments       = "local uses that Redis was charged for"
	recalled       = "refusals that stood through an outage"
	bans           = "banned calls"
	waitersInLine  = "waiters behind others"
	leftEarly      = "callers who left"
)

// requireEverything fails if the scenarios never reached some feature, whose checks then prove nothing.
func (seen tally) requireEverything(t *testing.T) {
	if t.Log(seen); seen[scenarios] < seeds {
		return
	}
	for _, kind := range []string{admissions, exactAnswers, boundedAnswers, leasedCalls, remembered, degraded, outageErrors, leftEarly, payments, recalled, bans, waitersInLine} {
		if seen[kind] == 0 {
			t.Errorf("there were no %s", kind)
		}
	}
}

// A checker reads the history of a run that has finished.
type checker struct {
	*run
	t    *testing.T
	seen tally
}

func (c *checker) check() {
	for _, call := range c.history {
		c.checkCall(call)
	}
	for _, k := range c.storedKeys() {
		k.checkRememberedRefusals()
		k.checkBounds()
		k.checkFailLocal()
		k.replay()
	}
}

// failf ends the test. It shows the calls that had begun by the end of the one at fault, and share a key with it.
func (c *checker) failf(at *record, broken promise, format string, args ...any) {
	c.t.Helper()
	var text strings.Builder
	for _, other := range c.history {
		if !other.from.After(at.to) && other.sharesStateWith(at) {
			fmt.Fprintf(&text, "\n%s", c.describe(other))
		}
	}
	c.t.Fatalf("%v\n%s\n\nbroken: %s: %s\n%s", c.scenario, &text, broken, fmt.Sprintf(format, args...), c.describe(at))
}

func (c *checker) describe(call *record) string {
	text := fmt.Sprintf("%s replica %d %v", c.show(call.span), call.replica.index, call.Call)
	if call.leaves.after > 0 {
		text += fmt.Sprintf(", leaving after %v (canceled %t)", call.leaves.after, call.leaves.canceled)
	}
	if at := call.Decision.At; !at.IsZero() {
		text += fmt.Sprintf(", decided at %.6f", at.Sub(c.start).Seconds())
	}
	return fmt.Sprintf("%s\n\t%v", text, call.Answer)
}
