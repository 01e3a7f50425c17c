package replay

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/cmd/redislimit/internal/accesslog"
	"github.com/redislimit/redislimit/policy"
)

const (
	maxNamedLines = 1000
	maxClients    = 100_000
)

// A Report says what the rules would have done.
type Report struct {
	// Requests is Admitted plus Refused.
	Requests int `json:"requests"`
	Admitted int `json:"admitted"`
	Refused  int `json:"refused"`
	// From and To are the times of the first and last request.
	From time.Time `json:"from,omitzero"`
	To   time.Time `json:"to,omitzero"`

	// Limits are those that met a request, in the file's order.
	Limits []LimitCount `json:"limits"`
	// Clients are those refused, by shadow limits too, the most often first.
	Clients []ClientCount `json:"clients"`
	// ClientsApproximate is whether so many were refused that those refused
	// least were forgotten. A client's count may then be too low.
	ClientsApproximate bool `json:"clients_approximate"`

	// Timeline has an interval for every StepSeconds from From to To.
	Timeline    []Interval `json:"timeline"`
	StepSeconds int64      `json:"step_seconds"`

	// Skipped are the parts of the rules that a log has too little for.
	Skipped []Skip `json:"skipped"`
	// Unreadable and OutOfOrder lines are not among the Requests.
	Unreadable Lines `json:"unreadable"`
	OutOfOrder Lines `json:"out_of_order"`
}

// A LimitCount is what one limit did. A shadow limit's Refused were admitted.
type LimitCount struct {
	Limit    string `json:"limit"`
	Shadow   bool   `json:"shadow"`
	Requests int    `json:"requests"`
	Refused  int    `json:"refused"`
}

// A ClientCount is how often one limit refused one client.
type ClientCount struct {
	Client  string    `json:"client"`
	Limit   string    `json:"limit"`
	Shadow  bool      `json:"shadow"`
	Refused int       `json:"refused"`
	First   time.Time `json:"first"`
	Last    time.Time `json:"last"`
}

// A Skip is a limit that was not applied on a route.
type Skip struct {
	Route  string `json:"route"`
	Limit  string `json:"limit"`
	Reason string `json:"reason"`
}

// Lines counts lines that were left out, and names the first of them.
type Lines struct {
	Count int                   `json:"count"`
	First []accesslog.LineError `json:"lines,omitempty"`
}

func (l *Lines) add(line accesslog.LineError) {
	if l.Count++; len(l.First) < maxNamedLines {
		l.First = append(l.First, line)
	}
}

// A tally builds a Report in bounded memory.
type tally struct {
	Report
	rules    *policy.Rules
	limits   map[string]*LimitCount
	clients  map[clientLimit]*ClientCount
	timeline timeline
	sawHost  bool
}

type clientLimit struct{ client, limit string }

func newTally(rules *policy.Rules) *tally {
	t := &tally{
		Report:  Report{Limits: []LimitCount{}, Clients: []ClientCount{}, Skipped: []Skip{}},
		rules:   rules,
		limits:  map[string]*LimitCount{},
		clients: map[clientLimit]*ClientCount{},
	}
	for _, def := range rules.Definitions() {
		t.limits[def.Limit.Name()] = &LimitCount{Limit: def.Limit.Name(), Shadow: def.Limit.IsShadow()}
	}
	return t
}

// skip reports whether a log has too little for use, and notes it if so.
func (t *tally) skip(route policy.Route, use policy.Use) bool {
	var reason string
	switch {
	case use.Source == policy.SourceHeader:
		reason = "a log has no " + use.Header + " header"
	case use.HoldsPermits():
		reason = "a log does not say how long requests ran"
	default:
		return false
	}
	t.Skipped = append(t.Skipped, Skip{route.Match, use.Limit.Name(), reason})
	return true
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
		limit := &c.charges[i].Limit
		count := t.limits[limit.Name()]
		count.Requests++
		if c.overLimit&(1<<i) != 0 {
			count.Refused++
			t.addRefusal(c, limit)
		}
	}
}

func (t *tally) addRefusal(c *call, limit *redislimit.Limit) {
	who := clientLimit{c.client, limit.Name()}
	count := t.clients[who]
	if count == nil {
		if len(t.clients) == maxClients {
			t.forgetClients()
		}
		count = &ClientCount{Client: who.client, Limit: who.limit, Shadow: limit.IsShadow(), First: c.at}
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

func (t *tally) report() *Report {
	for _, def := range t.rules.Definitions() {
		if count := t.limits[def.Limit.Name()]; count.Requests > 0 {
			t.Limits = append(t.Limits, *count)
		}
	}
	for _, count := range t.rankClients() {
		t.Clients = append(t.Clients, *count)
	}
	for _, route := range t.rules.Routes() {
		if route.Host != "" && !t.sawHost {
			for _, use := range route.Uses {
				t.Skipped = append(t.Skipped, Skip{route.Match, use.Limit.Name(), "this log has no virtual hosts"})
			}
		}
	}
	t.Timeline, t.StepSeconds = t.timeline.intervals(t.From.Location()), steps[t.timeline.scale]
	return &t.Report
}
