package policy

import (
	"cmp"
	"fmt"
	"slices"

	"go.yaml.in/yaml/v4"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/internal/adapter/admit"
	"github.com/redislimit/redislimit/internal/adapter/caller"
)

const (
	// Each pattern is compared with every other.
	maxRoutes = 2000
	// A request may meet more than one route: see usesFor.
	maxUses = redislimit.MaxRequests / 2
)

// A Route is an entry of the file's routes.
type Route struct {
	// Match is the pattern, with its method in upper case.
	Match string
	// Host is the pattern's host, if it has one.
	Host string
	// Line is where the pattern is in the file.
	Line int
	// Uses are charged together, or not at all. With none the route is exempt.
	Uses []Use

	pattern pattern
}

// A Use applies a limit to a route.
type Use struct {
	*Definition
	// Source is where the key comes from.
	Source Source
	// Cost is what one request is charged.
	Cost int64
	// Header is the header that holds the key, for SourceHeader.
	Header string
	// Missing is what happens to a request without the header or the identity.
	// It is empty for the other sources.
	Missing Missing

	headerKey func(caller.Headers) (string, error)
}

// A Source is the part of a request that a key is made from.
type Source string

// The sources of keys.
const (
	SourceIP       Source = "ip"       // the client's address
	SourceHeader   Source = "header"   // a hash of a header's value
	SourceIdentity Source = "identity" // the Key of the request's Identity
	SourceGlobal   Source = "global"   // nothing: all requests share one key
	SourceCode     Source = "code"     // no route: code looks the limit up, and passes its own key
)

// Missing says what a limit does with a request that lacks its header or an
// identity. The route's other limits are not affected.
type Missing string

// The choices for a missing header or identity.
const (
	MissingSkip   Missing = "skip"   // this limit passes the request over
	MissingIP     Missing = "ip"     // the request counts against its address
	MissingRefuse Missing = "refuse" // the reply is a 400
)

func (p *parser) route(n *yaml.Node) {
	f := p.fields(n, "a route", "match", "use")
	if f == nil || !p.require(n.Line, f, "the route", "match", "use") {
		return
	}
	uses := p.uses(f["use"])
	text, ok := p.text(f["match"].value, "match")
	if !ok || len(p.problems) == maxProblems {
		return
	}
	line := f["match"].value.Line
	route, err := newRoute(text)
	if err != nil {
		p.fail(line, "invalid pattern %q: %v", text, err)
		return
	}
	route.Line, route.Uses = line, uses
	r := p.rules
	for i := range r.routes {
		if other := &r.routes[i]; route.conflictsWith(other) {
			p.fail(line, "route %q conflicts with %q on line %d: a request can match both, and neither is more specific", route.Match, other.Match, other.Line)
			return
		}
	}
	r.tree.add(route.pattern, len(r.routes))
	r.routes = append(r.routes, route)
	r.matchesHosts = r.matchesHosts || route.Host != ""
}

func (p *parser) uses(e entry) []Use {
	items := p.list(e.value, "use")
	if len(items) > maxUses {
		p.fail(e.line, "a route uses too many limits: the most is %d", maxUses)
		return nil
	}
	var uses []Use
	for _, n := range items {
		use, ok := p.use(n)
		if !ok {
			continue
		}
		if slices.ContainsFunc(uses, func(u Use) bool {
			return u.Definition == use.Definition && u.Source == use.Source && u.Header == use.Header
		}) {
			p.fail(n.Line, "the route uses limit %q twice with the same key: give it a cost instead", use.Limit.Name())
		}
		if isPool(use.Limit) && slices.ContainsFunc(uses, func(u Use) bool { return u.Definition == use.Definition }) {
			p.fail(n.Line, "the route uses limit %q twice, and a request can be only one member of a fair_share", use.Limit.Name())
		}
		uses = append(uses, use)
	}

	// Leaving a header out must never leave a client unlimited by accident.
	missingHeader := MissingIP
	if slices.ContainsFunc(uses, limitsEachAddress) {
		missingHeader = MissingSkip
	}
	for i := range uses {
		use := &uses[i]
		switch use.Source {
		case SourceHeader:
			use.Missing = cmp.Or(use.Missing, missingHeader)
			use.headerKey = caller.ByHeader(use.Header, "header")
		case SourceIdentity:
			use.Missing = cmp.Or(use.Missing, MissingIP)
		}
		use.sources[use.Source] = true
		if use.Missing == MissingIP {
			use.sources[SourceIP] = true
		}
	}
	return uses
}

func limitsEachAddress(u Use) bool {
	return u.Source == SourceIP && admit.CanRefuse(u.Limit) && u.Limit.Algorithm() != redislimit.AlgorithmConcurrency
}

func (p *parser) use(n *yaml.Node) (Use, bool) {
	before := p.mistakes
	f := p.fields(n, "an item of use", "limit", "key", "cost", "missing")
	if f == nil || !p.require(n.Line, f, "the item of use", "limit", "key") {
		return Use{}, false
	}
	use := field(&p.document, f, "key", Use{}, parseSource)
	use.Definition = field(&p.document, f, "limit", nil, p.definition)
	use.Cost = field(&p.document, f, "cost", 1, parseCount)
	use.Missing = field(&p.document, f, "missing", "", oneOf(MissingSkip, MissingIP, MissingRefuse))
	declared := p.declared[use.Definition]
	if p.mistakes > before || declared.mistaken {
		return Use{}, false
	}

	switch {
	case use.Missing != "" && use.Source != SourceHeader && use.Source != SourceIdentity:
		p.fail(f["missing"].line, "missing applies only to a key from a header or an identity")
	case use.Source == SourceGlobal && isPool(use.Limit):
		p.fail(f["key"].line, "the key of a fair_share is the member, so it cannot be global: use identity")
	case use.Cost == 0:
		p.fail(f["cost"].line, "cost must be at least 1")
	case !fits(use.Cost, use.Limit):
		p.fail(f["cost"].line, "a cost of %d can never fit in limit %q", use.Cost, use.Limit.Name())
	}
	declared.highestCost = max(declared.highestCost, use.Cost)
	return use, true
}

func (p *parser) definition(name string) (*Definition, error) {
	def, ok := p.rules.Definition(name)
	if !ok {
		return nil, fmt.Errorf("unknown limit %q: it is missing from limits", name)
	}
	return def, nil
}

// fits reports whether the limiter takes a call of this cost without an error.
func fits(cost int64, limit redislimit.Limit) bool {
	if limit.Algorithm() == redislimit.AlgorithmConcurrency {
		return cost <= 1
	}
	n, _ := limit.Rate()
	return cost <= limit.Max() || n == 0
}
