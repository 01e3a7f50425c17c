package replay

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/policy"
)

const maxClients = 100_000

// A tally adds up Counts in bounded memory.
type tally struct {
	Counts
	rules    *policy.Rules
	limits   map[string]*LimitCount
	clients  map[clientLimit]*ClientCount
	timeline timeline
}

type clientLimit struct{ client, limit string }

func newTally(rules *policy.Rules) *tally {
	t := &tally{
		Counts:  Counts{Limits: []LimitCount{}, Clients: []ClientCount{}},
		rules:   rules,
		limits:  map[string]*LimitCount{},
		clients: map[clientLimit]*ClientCount{},
	}
	for _, def := range rules.Definitions() {
		t.limits[def.Limit.Name()] = &LimitCount{Limit: def.Limit.Name(), Shadow: def.Limit.IsShadow()}
	}
	return t
}

func (t *tally) add(c *call) {
	if t.Requests++; t.Requests == 1 {
		t.From = c.at
	}
	t.To = c.at
	if c.refused {
		t.Refused++
	} else {
		t.Admitted++
	}
	t.timeline.add(c.at, !c.refused)

	for i := range c.charges {
		count := t.limits[c.charges[i].Limit.Name()]
		count.Requests++
		if c.overLimit&(1<<i) != 0 {
			count.Refused++
			t.addRefusal(c, &c.charges[i])
		}
	}
}

func (t *tally) addRefusal(c *call, charge *redislimit.Request) {
	def, _ := t.rules.Definition(charge.Limit.Name())
	who := clientLimit{c.client(def, charge), charge.Limit.Name()}
	count := t.clients[who]
	if count == nil {
		if len(t.clients) == maxClients {
			t.forgetClients()
		}
		count = &ClientCount{Client: who.client, Limit: who.limit, Shadow: charge.Limit.IsShadow(), First: c.at}
		t.clients[who] = count
	}
	count.Refused++
	count.Last = c.at
}

// forgetClients drops the half of the clients that were refused least.
func (t *tally) forgetClients() {
	for _, c := range t.rankClients()[maxClients/2:] {
		delete(t.clients, clientLimit{c.Client, c.Limit})
	}
	t.ClientsApproximate = true
}

func (t *tally) rankClients() []*ClientCount {
	return slices.SortedFunc(maps.Values(t.clients), func(a, b *ClientCount) int {
		return cmp.Or(cmp.Compare(b.Refused, a.Refused), strings.Compare(a.Client, b.Client), strings.Compare(a.Limit, b.Limit))
	})
}

func (t *tally) counts() Counts {
	for _, def := range t.rules.Definitions() {
		if count := t.limits[def.Limit.Name()]; count.Requests > 0 {
			t.Limits = append(t.Limits, *count)
		}
	}
	for _, count := range t.rankClients() {
		t.Clients = append(t.Clients, *count)
	}
	t.Timeline, t.StepSeconds = t.timeline.intervals(t.From.Location()), steps[t.timeline.scale]
	return t.Counts
}
