package simulation

import (
	"fmt"
	"maps"
	"math/big"
	"slices"
	"time"

	"github.com/redislimit/redislimit/internal/testkit/conformance"
	"github.com/redislimit/redislimit/internal/testkit/model"
)

// mostWorlds bounds the search. Each call without an answer can double it.
const mostWorlds = 128

// A step is something that Redis did, or may have done, to a key.
type step struct {
	part     *part
	calls    []model.Call // it was one of these
	times    []time.Time  // at one of these
	optional bool
	answered bool
}

// A world is the model after some of the steps, in some order.
type world struct {
	model *model.Model
	done  *big.Int // a bit for each step
}

// replay looks for an order of the key's calls in which the model gives every answer that the
// limiter gave. It keeps each world that agrees so far, and fails when none is left.
func (k *storedKey) replay() {
	steps, until := k.steps()
	var times []time.Time
	for _, s := range steps {
		times = append(times, s.times...)
	}
	slices.SortFunc(times, time.Time.Compare)

	worlds := []world{{model.New(), new(big.Int)}}
	for _, now := range slices.CompactFunc(times, time.Time.Equal) {
		if !now.Before(until) {
			return
		}
		next, ok := explore(worlds, steps, now)
		if !ok {
			return
		}
		for i, s := range steps {
			if !slices.MaxFunc(s.times, time.Time.Compare).Equal(now) {
				continue
			}
			if !s.optional {
				next = slices.DeleteFunc(next, func(w world) bool { return w.done.Bit(i) == 0 })
			}
			if len(next) == 0 {
				_, want := s.try(worlds[0], s.calls[0], now)
				k.failf(s.part.record, trueNumbers, "no order of the calls on %v gives its answer. In one, the model answers\n\t%v", k.state, want)
			}
			for j, w := range next {
				next[j].done = new(big.Int).SetBit(w.done, i, 1)
			}
			if s.answered {
				k.seen[exactAnswers]++
			}
		}
		worlds = distinct(next)
	}
}

// explore returns every world that the steps of one instant can lead to. It reports false if there
// are too many, or if the model can only bound one of them.
func explore(from []world, steps []step, now time.Time) (worlds []world, ok bool) {
	worlds = slices.Clone(from)
	known := map[string]bool{}
	for at := 0; at < len(worlds); at++ {
		for i, s := range steps {
			if worlds[at].done.Bit(i) == 1 || !slices.ContainsFunc(s.times, now.Equal) {
				continue
			}
			for _, call := range s.calls {
				after, want := s.try(worlds[at], call, now)
				if call.Verb == model.Settle && after.Inexact(call) != nil || len(worlds) > mostWorlds {
					return nil, false
				}
				next := world{after, new(big.Int).SetBit(worlds[at].done, i, 1)}
				if s.answered && !s.agrees(want) || call.Of != "" && !worlds[at].model.Admitted(call.Of) && s.optional {
					continue
				}
				if name := next.String(); !known[name] {
					known[name], worlds = true, append(worlds, next)
				}
			}
		}
	}
	return worlds, true
}

func (s step) try(w world, call model.Call, now time.Time) (after *model.Model, want conformance.Answer) {
	after = w.model.Clone()
	want.Decision, want.Err = after.Do(now, call)
	return after, want
}

// agrees compares the answers to the part's own requests.
func (s step) agrees(want conformance.Answer) bool {
	if !s.part.Verb.HasParts() || want.Err != nil {
		return conformance.Agree(s.part.Answer, want)
	}
	return !slices.ContainsFunc(s.part.indexes, func(i int) bool {
		return !conformance.Agree(conformance.Answer{Decision: s.part.Decision.Parts[i]}, conformance.Answer{Decision: want.Decision.Parts[i]})
	})
}

func (w world) String() string { return fmt.Sprint(w.done, w.model) }

func distinct(worlds []world) []world {
	if len(worlds) == 1 {
		return worlds
	}
	byName := map[string]world{}
	for _, w := range worlds {
		byName[w.String()] = w
	}
	return slices.Collect(maps.Values(byName))
}

// steps returns the key's steps, and the time from which they no longer tell the whole story.
func (k *storedKey) steps() (steps []step, until time.Time) {
	for _, p := range k.parts {
		if k.isOpenEnded(p) {
			return steps, p.from
		}
		if p.source == byMemory || p.source == byBan || p.corrects() && k.partOf(p.of).source == byMode {
			continue
		}
		s := step{part: p, calls: []model.Call{p.alone(p.Decision.Allowed)}, times: p.ran}
		switch {
		case p.corrects() && p.Part == model.Whole && p.mayHaveRun():
			steps = append(steps, p.undoing(p.Of, p.ran, p.source == unanswered)...)
			continue
		case p.source == unanswered || p.source == byMode || p.mayLoseRace:
			steps = append(steps, k.doubtfulSteps(p)...)
			continue
		case p.isDirect():
			if !slices.ContainsFunc(p.ran, p.d.At.Equal) {
				k.failf(p.record, redisClock, "Redis ran no script for it at that time")
			}
			s.calls[0], s.times, s.answered = conformance.WithShares(s.calls[0], p.Answer), []time.Time{p.d.At}, true
			if tries := slices.DeleteFunc(slices.Clone(p.ran), func(t time.Time) bool { return !t.Before(p.d.At) }); len(tries) > 0 && p.mayTryTwice() {
				steps = append(steps, step{part: p, calls: p.refusals(), times: tries, optional: true})
			}
		case p.Verb == model.Settle && !p.limit.IsBanned() && p.Part != model.Whole && slices.ContainsFunc(p.ran, p.d.At.Equal):
			s.times, s.answered = []time.Time{p.d.At}, true
		case !p.mayHaveRun():
			s.times = []time.Time{p.to} // if it should have made a trip, later answers will differ
		}
		steps = append(steps, s)
	}
	return steps, k.start.AddDate(1, 0, 0)
}

// doubtfulSteps returns what a part may have done in Redis, where no answer says.
func (k *storedKey) doubtfulSteps(p *part) []step {
	if !p.mayHaveRun() {
		return nil
	}
	steps := []step{{part: p, calls: append(p.refusals(), p.alone(true)), times: p.ran, optional: true}}
	// What was taken for a caller who never got it may go back.
	later := p.replica.link.ran(span{p.from, p.when().to.Add(k.period + afterLeaving)}, k.redisKey)
	if p.takes() && (p.Verb.HasParts() || p.Verb == model.Acquire) {
		steps = append(steps, p.undoing(p.ID, later, true)...)
	}
	return steps
}

// undoing returns the steps that give back a call's requests on the part's key, one at a time.
func (p *part) undoing(id string, times []time.Time, optional bool) (steps []step) {
	for _, i := range p.indexes {
		undo := model.Call{ID: "undo", Verb: model.Settle, Of: id, Part: i}
		if p.limit.Algorithm == model.Concurrency {
			undo.Verb = model.Release
		}
		steps = append(steps, step{part: p, calls: []model.Call{undo}, times: times, optional: optional})
	}
	return steps
}

// isOpenEnded reports whether the manual leaves it to the limiter what a part does to the key, or when.
func (k *storedKey) isOpenEnded(p *part) bool {
	switch {
	case p.waits(), p.mayLease(), p.usedLocally():
		return true
	case p.Verb == model.AllowUpTo && k.isPool():
		return !p.isDirect() || p.limit.Shadow // only an answer says what its member's share was
	case p.takes() && p.limit.Algorithm == model.Concurrency:
		// A permit renews all of its places together.
		return slices.ContainsFunc(p.Requests, func(r model.Request) bool {
			return r.Limit.Algorithm == model.Concurrency && r.Limit.Per < neverRenewed
		})
	case p.Verb == model.Settle:
		// After a failure it isn't known what a Settle corrects, and undoing several charges takes several trips.
		return slices.ContainsFunc(p.indexes, func(i int) bool {
			of := k.partOf(p.of)
			return slices.ContainsFunc(k.corrections(of, i), func(earlier *part) bool {
				return earlier.from.Before(p.from) && (earlier.source == unanswered || earlier.Cost > p.Cost)
			})
		})
	}
	return false
}

// refusals returns the ways in which a part may have been run without being charged.
func (p *part) refusals() []model.Call {
	calls := []model.Call{p.alone(false)}
	if p.limit.Algorithm == model.FairShare && p.takes() {
		overShare := p.alone(false)
		overShare.Requests[p.indexes[0]].OverShare = true
		calls = append(calls, overShare)
	}
	return calls
}

// alone returns the part's call with stand-ins for its requests on other keys, which all pass or all refuse.
func (p *part) alone(othersPass bool) model.Call {
	call := p.Call
	call.Requests = slices.Clone(call.Requests)
	for i := range call.Requests {
		if !slices.Contains(p.indexes, i) {
			call.Requests[i].Limit = model.Limit{Algorithm: model.FixedWindow, Name: "suspended", Per: time.Second}
			if othersPass {
				call.Requests[i].Limit = model.Limit{Algorithm: model.Unlimited, Name: "unlimited"}
			}
			call.Requests[i].Cost = 1
		}
	}
	return call
}
