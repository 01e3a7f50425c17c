package conformance

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/redislimit/redislimit/internal/testkit/model"
)

// A Mix makes up valid calls of every kind, as one caller might.
type Mix struct {
	Random *rand.Rand
	Keys   []string
	Limits []model.Limit
	Modest bool // no Settle leaves a debt that saturates, which the model can only bound

	charged []admission // what Settle may correct
	holding []string    // what Release may release
}

// An admission is one request of a call that was admitted.
type admission struct {
	model.Request
	id    string
	part  int
	whole bool // the call has parts, and may be settled as a whole
}

// Next returns a call with the given ID.
func (m *Mix) Next(id string) model.Call {
	c := m.next()
	c.ID = id
	return c
}

func (m *Mix) next() model.Call {
	r, request := m.Random, m.request()
	switch roll := r.IntN(100); {
	case roll < 20 && len(m.charged) > 0:
		return m.settle()
	case 20 <= roll && roll < 26 && len(m.holding) > 0:
		return model.Call{Verb: model.Release, Of: recent(r, m.holding), Part: model.Whole}
	case 26 <= roll && roll < 28:
		return single(model.Reset, request)
	case 28 <= roll && roll < 30:
		c := single(model.Block, request)
		c.For = randomPause(r, request.Limit) + time.Millisecond
		return c
	case 30 <= roll && roll < 38:
		return single(pick(r, model.Peek, model.Peek, model.Peek, model.Unblock), request)
	case 38 <= roll && roll < 56:
		return m.several()
	case request.Limit.Algorithm == model.Concurrency:
		return single(model.Acquire, request)
	case 56 <= roll && roll < 64 && (request.Limit.Algorithm != model.FairShare || !request.Limit.Shadow): // whose Cost hides the share
		request.Cost = pick(r, request.Cost, request.Cost, request.Limit.Max()+1)
		return single(model.AllowUpTo, request)
	case 64 <= roll && roll < 76:
		return single(model.AllowAll, request)
	case 76 <= roll && roll < 80 && (!m.Modest || lifetime(request.Limit) < model.Century/100):
		request.Cost = min(pick(r, request.Cost, request.Cost, request.Cost+request.Limit.Max()), model.MaxCount)
		return single(model.Charge, request)
	default:
		return single(model.AllowN, request)
	}
}

func (m *Mix) request() model.Request {
	l := pick(m.Random, m.Limits...)
	return model.Request{Key: pick(m.Random, m.Keys...), Limit: l, Cost: randomCost(m.Random, l)}
}

// several returns a call of a few requests, which may share their state.
func (m *Mix) several() model.Call {
	c := model.Call{Verb: pick(m.Random, model.AllowAll, model.AllowAll, model.AcquireAll)}
	for range 2 + m.Random.IntN(3) {
		request := m.request()
		request.Cost = pick(m.Random, 0, request.Cost/3, request.Cost)
		if request.Limit.Algorithm == model.Concurrency {
			c.Verb = model.AcquireAll
		}
		c.Requests = append(c.Requests, request)
	}
	return c
}

func (m *Mix) settle() model.Call {
	r := m.Random
	a := recent(r, m.charged)
	if a.whole && oneIn(r, 4) {
		return model.Call{Verb: model.Settle, Of: a.id, Part: model.Whole}
	}
	cost := pick(r, 0, 0, r.Int64N(a.Cost+1), r.Int64N(a.Cost+1), a.Cost+randomCost(r, a.Limit))
	switch {
	case m.Modest && lifetime(a.Limit) > model.Century/100:
		cost = 0
	case !m.Modest && oneIn(r, 25):
		cost = between(r, 1, model.MaxCount)
	}
	return model.Call{Verb: model.Settle, Of: a.id, Part: a.part, Cost: min(cost, model.MaxCount)}
}

// Refund returns a call that settles the latest admission on a state to 0, if there has been one.
func (m *Mix) Refund(state model.State) (model.Call, bool) {
	for _, a := range slices.Backward(m.charged) {
		if model.StateOf(a.Key, a.Limit) == state {
			return model.Call{Verb: model.Settle, Of: a.id, Part: a.part}, true
		}
	}
	return model.Call{}, false
}

// Record notes a call's answer, so that later calls can settle or release it.
func (m *Mix) Record(c model.Call, a Answer) {
	if !a.Decision.Allowed || c.Verb == model.Peek {
		return
	}
	if slices.ContainsFunc(c.Requests, func(r model.Request) bool { return r.Limit.Algorithm == model.Concurrency }) {
		m.holding = append(m.holding, c.ID)
	}
	for i, part := range PartsOf(a.Decision) {
		if part.Cost > 0 && !part.Shadowed && part.Limit.Algorithm != model.Concurrency {
			request := model.Request{Key: part.Key, Limit: part.Limit, Cost: part.Cost}
			m.charged = append(m.charged, admission{request, c.ID, i, c.Verb.HasParts()})
		}
	}
}

// Forget keeps later calls from naming a call, whose state is no longer known.
func (m *Mix) Forget(id string) {
	m.charged = slices.DeleteFunc(m.charged, func(a admission) bool { return a.id == id })
}

// recent picks an element, most often one of the last few.
func recent[T any](r *rand.Rand, list []T) T {
	return list[len(list)-int(between(r, 1, int64(len(list))))]
}

// PartsOf returns a decision for each request of a call.
func PartsOf(d model.Decision) []model.Decision {
	if d.Parts == nil {
		return []model.Decision{d}
	}
	return d.Parts
}
