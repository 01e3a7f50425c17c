package conformance_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
	"github.com/redis/go-redis/v9"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/internal/testkit/conformance"
	"github.com/redislimit/redislimit/internal/testkit/model"
	"github.com/redislimit/redislimit/internal/testkit/redistest"
)

func TestMain(m *testing.M) { os.Exit(redistest.Main(m)) }

// TestLinearizable checks that racing calls from several limiters could have been
// made one at a time, each at some moment between its start and its return. A call
// that timed out may take effect at any moment after its start, or never.
func TestLinearizable(t *testing.T) {
	t.Run("in memory", func(t *testing.T) {
		conformance.EachSeed(t, 4, func(t *testing.T, r *rand.Rand) {
			limiter, setClock := conformance.InMemory(t)
			checkLinearizable(t, recordHistories(t, r, []*redislimit.Limiter{limiter}, nil, setClock))
		})
	})
	conformance.OnEach(t, conformance.Topologies(), func(t *testing.T, connect conformance.Connector) {
		clock, stall := new(conformance.Clock), new(stalledTrip)
		clients := []redis.UniversalClient{connect(t), connect(t), connect(t)}
		conformance.AddNodeHook(t, clients[0], stall.hook())
		for _, client := range clients {
			conformance.AddNodeHook(t, client, unevenTrips)
			conformance.AddNodeHook(t, client, clock.Hook())
		}
		conformance.EachSeed(t, 2, func(t *testing.T, r *rand.Rand) {
			prefix := conformance.FreshPrefix()
			limiters := []*redislimit.Limiter{
				conformance.NewLimiter(t, clients[0], prefix, redislimit.WithTimeout(stallTimeout)),
				conformance.NewLimiter(t, clients[1], prefix),
				conformance.NewLimiter(t, clients[2], prefix),
			}
			checkLinearizable(t, recordHistories(t, r, limiters, stall, clock.Set))
		})
	})
}

// unevenTrips lets one trip overtake another, on its way out and on its way back.
var unevenTrips = conformance.Around(func(_ []redis.Cmder, send func() error) error {
	time.Sleep(rand.N(time.Millisecond))
	defer time.Sleep(rand.N(time.Millisecond))
	return send()
})

const stallTimeout = 100 * time.Millisecond

// A stalledTrip holds a client's next trip past the limiter's timeout, before or after Redis runs it.
type stalledTrip struct{ before, after atomic.Bool }

func (s *stalledTrip) hook() redis.Hook {
	return conformance.Around(func(_ []redis.Cmder, send func() error) error {
		if s.before.Swap(false) {
			time.Sleep(stallTimeout * 3 / 2)
		}
		if s.after.Swap(false) {
			defer time.Sleep(stallTimeout * 3 / 2)
		}
		return send()
	})
}

// moments orders the starts and returns of calls.
var moments atomic.Int64

// never is the return of a call that timed out, and may still be on its way.
const never = math.MaxInt64

// A history is the calls on one key. Sharing a key makes AllowAll atomic on every topology.
type history struct {
	mu         sync.Mutex
	operations []porcupine.Operation
}

// record notes a call, or a new time. A nil answer stands for any.
func (h *history) record(start, end int64, input any, answer *conformance.Answer) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.operations = append(h.operations, porcupine.Operation{Input: input, Call: start, Output: answer, Return: end})
}

// A racer is one goroutine's share of a history.
type racer struct {
	history  *history
	caller   *conformance.Caller
	mix      conformance.Mix
	stall    *stalledTrip // nil unless the racer has its limiter to itself
	made     map[string]model.Call
	timeouts int
}

// race makes a few calls, and arranges for some of them to time out.
func (r *racer) race(t *testing.T, name string) {
	// Each timeout multiplies the orders to try, so a racer stops at its second.
	for i := 0; i < 4 && r.timeouts < 2; i++ {
		deadline, random := time.Minute, r.mix.Random
		switch {
		case r.timeouts > 0 || random.IntN(8) != 0:
		case r.stall != nil:
			[]*atomic.Bool{&r.stall.before, &r.stall.after}[random.IntN(2)].Store(true)
		default:
			deadline = time.Duration(random.Int64N(int64(2 * time.Millisecond)))
		}
		ctx, cancel := context.WithTimeout(t.Context(), deadline)
		r.call(ctx, r.mix.Next(fmt.Sprint(name, ".", i)))
		cancel()
	}
}

func (r *racer) call(ctx context.Context, call model.Call) {
	start, began := moments.Add(1), time.Now()
	d, err := r.caller.Do(ctx, call)
	end, answer := moments.Add(1), &conformance.Answer{Decision: d, Err: err}
	r.made[call.ID] = call
	r.mix.Record(call, *answer)
	if call.Verb == model.Settle {
		r.mix.Forget(call.Of) // a second one could undo two charges, which takes two trips
	}
	// The limiter's timeout is told by the time taken, since a shadow limit hides the error.
	if errors.Is(err, context.DeadlineExceeded) || r.stall != nil && time.Since(began) >= stallTimeout {
		end, answer = never, nil
		r.timeouts++
	}

	if call.Part == model.Whole && (answer == nil || err == nil) {
		r.recordUndoing(start, end, r.made[call.Of], call.Verb)
		return
	}
	r.history.record(start, end, call, answer)
	if answer == nil && (call.Verb == model.Acquire || call.Verb == model.AcquireAll) {
		r.recordUndoing(start, never, call, model.Release, model.Settle) // for a caller who left
	}
}

// recordUndoing notes that a call's requests are released or settled to 0. That happens one at a time.
func (r *racer) recordUndoing(start, end int64, call model.Call, verbs ...model.Verb) {
	for i, request := range call.Requests {
		verb := model.Settle
		if request.Limit.Algorithm == model.Concurrency {
			verb = model.Release
		}
		if slices.Contains(verbs, verb) {
			r.history.record(start, end, model.Call{ID: "undo", Verb: verb, Of: call.ID, Part: i}, nil)
		}
	}
}

// recordHistories races random calls, in rounds between which the clock moves.
// Several keys make enough callers for trips to be shared, and each history stays
// short enough to check. Where there is a stall, it holds the first limiter's trips.
func recordHistories(t *testing.T, r *rand.Rand, limiters []*redislimit.Limiter, stall *stalledTrip, setClock func(time.Time)) []*history {
	const rounds, racersEach, period = 3, 5, time.Hour
	limits, histories := conformance.RandomLimits(r, 2, period), []*history{{}, {}, {}, {}}
	racers := make([]*racer, racersEach*len(histories))
	for i := range racers {
		key := i % len(histories)
		racers[i] = &racer{history: histories[key], caller: conformance.NewCaller(limiters[0]), stall: stall, made: map[string]model.Call{}}
		racers[i].mix = conformance.Mix{Random: rand.New(rand.NewPCG(r.Uint64(), 0)), Keys: []string{fmt.Sprint(key)}, Limits: limits, Modest: true}
		if others := limiters[1:]; i > 0 && len(others) > 0 {
			racers[i].caller, racers[i].stall = conformance.NewCaller(others[r.IntN(len(others))]), nil
		}
	}

	now := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	for round := range rounds {
		now = now.Add(time.Duration(r.Int64N(period.Microseconds()/2)) * time.Microsecond)
		start := moments.Add(1)
		setClock(now)
		for _, h := range histories {
			h.record(start, moments.Add(1), now, nil)
		}
		var racing sync.WaitGroup
		for i, racer := range racers {
			racing.Go(func() { racer.race(t, fmt.Sprint(i, ".", round)) })
		}
		racing.Wait()
	}
	return histories
}

// A modelState is the model at a time. An input is a call, or a new time.
type modelState struct {
	model *model.Model
	now   time.Time
	text  string
}

var sequentialLimiter = porcupine.Model{
	Init:  func() any { return modelState{model: model.New()} },
	Equal: func(a, b any) bool { return a.(modelState).text == b.(modelState).text },
	Step: func(state, input, output any) (bool, any) {
		next := state.(modelState)
		call, isCall := input.(model.Call)
		if !isCall {
			next.now = input.(time.Time)
			return true, next
		}
		var want conformance.Answer
		next.model = next.model.Clone()
		want.Decision, want.Err = next.model.Do(next.now, call)
		if got := output.(*conformance.Answer); got != nil && !conformance.Agree(*got, want) {
			return false, nil
		}
		next.text = next.model.String()
		return true, next
	},
}

func checkLinearizable(t *testing.T, histories []*history) {
	t.Helper()
	for _, h := range histories {
		result, info := porcupine.CheckOperationsVerbose(sequentialLimiter, h.operations, time.Minute)
		if result != porcupine.Ok {
			t.Errorf("the search for an order of the calls ended %s. It got as far as%s", result, h.describe(info))
		}
	}
}

// describe lists the longest order that was found, and then the calls that it leaves out.
func (h *history) describe(info porcupine.LinearizationInfo) string {
	var text strings.Builder
	list := func(op porcupine.Operation) {
		fmt.Fprintf(&text, "\n[%d, %d] %v\n\t%v", op.Call, op.Return, op.Input, op.Output)
	}
	longest := slices.MaxFunc(info.PartialLinearizations()[0], func(a, b []int) int { return len(a) - len(b) })
	for _, i := range longest {
		list(h.operations[i])
	}
	text.WriteString("\nand could not place")
	for i, op := range h.operations {
		if !slices.Contains(longest, i) {
			list(op)
		}
	}
	return text.String()
}
