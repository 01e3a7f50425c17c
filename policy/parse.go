package policy

import (
	"cmp"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v4"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/httplimit"
	"github.com/redislimit/redislimit/internal/adapter/admit"
)

const (
	// The mux may compare each pattern with every other.
	maxRoutes = 2000
	// A request may meet two routes: see usesFor.
	maxUses = redislimit.MaxRequests / 2
)

// A parser builds Rules from a document.
type parser struct {
	document
	rules     *Rules
	onFailure failure // of limits that have none
	zones     map[string]*time.Location
	declared  map[*Definition]declaration
	patterns  []string // the routes', as the mux has them
}

// A declaration is what the later steps need to know of a limit.
type declaration struct {
	line     int
	fields   fields
	dearest  int64 // the highest cost that a route charges
	mistaken bool
}

func parse(file string, data []byte) (*Rules, error) {
	p := parser{
		rules:    &Rules{byName: map[string]*Definition{}, mux: http.NewServeMux()},
		zones:    map[string]*time.Location{},
		declared: map[*Definition]declaration{},
	}
	if text, root := p.load(data); root != nil {
		p.file(root)
		p.rules.outline = newOutline(text, root)
	}
	if len(p.problems) > 0 {
		slices.SortFunc(p.problems, func(a, b Problem) int { return cmp.Compare(a.Line, b.Line) })
		return nil, &Error{file, p.problems}
	}
	return p.rules, nil
}

func (p *parser) file(root *yaml.Node) {
	f := p.fields(root, "the file", "trusted_proxies", "exempt", "on_failure", "limits", "routes")
	if f == nil || !p.require(root.Line, f, "the file", "limits") {
		return
	}
	p.rules.trustedProxies = p.networks(f, "trusted_proxies")
	p.rules.ipKey = httplimit.ByIP(p.rules.trustedProxies...)
	p.rules.exempt = newNetworks(p.networks(f, "exempt"))
	p.onFailure = field(&p.document, f, "on_failure", failure{}, parseFailure)

	for _, e := range p.entries(f["limits"].value, "limits") {
		p.declare(e)
	}
	routes := p.list(f["routes"].value, "routes")
	if len(routes) > maxRoutes {
		p.fail(routes[maxRoutes].Line, "too many routes: the most is %d", maxRoutes)
		return
	}
	for _, n := range routes {
		p.route(n)
	}
	// What a key stands for depends on the routes, so keys come last.
	for _, def := range p.rules.limits {
		if !p.declared[def].mistaken {
			p.exceptions(def)
		}
	}
}

func (p *parser) networks(f fields, name string) []netip.Prefix {
	var list []netip.Prefix
	for _, n := range p.list(f[name].value, name) {
		list = append(list, scalar(&p.document, n, name, netip.Prefix{}, parseNetwork))
	}
	return list
}

func (p *parser) declare(e entry) {
	what := fmt.Sprintf("limit %q", e.name)
	if first, twice := p.rules.Definition(e.name); twice {
		p.fail(e.line, "%s is given twice, first on line %d", what, p.declared[first].line)
		return
	}
	before := p.mistakes
	f := p.fields(e.value, what, limitFields...)
	def := new(p.limit(e.name, e.line, f, what))
	def.everyone, def.sources = &p.rules.exempt, map[Source]bool{}

	p.declared[def] = declaration{line: e.line, fields: f, mistaken: p.mistakes > before}
	p.rules.limits = append(p.rules.limits, def)
	p.rules.byName[strings.ToLower(e.name)] = def
}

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
	route, pattern, err := newRoute(text)
	if err != nil {
		p.fail(line, "invalid pattern %q: %v", text, err)
		return
	}
	if err := register(p.rules.mux, pattern, len(p.rules.routes)); err != nil {
		cause := err.Error()
		if i := slices.IndexFunc(p.patterns, func(earlier string) bool { return conflict(earlier, pattern) }); i >= 0 {
			other := p.rules.routes[i]
			cause = fmt.Sprintf("conflicts with %q on line %d: a request can match both, and neither is more specific", other.Match, other.Line)
		}
		p.fail(line, "route %q %s", route.Match, cause)
		return
	}
	route.Line, route.Uses = line, uses
	p.rules.routes, p.patterns = append(p.rules.routes, route), append(p.patterns, pattern)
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
		uses = append(uses, use)
	}

	// Leaving a header out must never leave a client unlimited by accident.
	missing := MissingIP
	if slices.ContainsFunc(uses, limitsEachAddress) {
		missing = MissingSkip
	}
	for i := range uses {
		use := &uses[i]
		use.sources[use.Source] = true
		if use.Source == SourceHeader {
			use.Missing = cmp.Or(use.Missing, missing)
			use.headerKey = httplimit.ByHeader(use.Header)
		}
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
	case use.Missing != "" && use.Source != SourceHeader:
		p.fail(f["missing"].line, "missing applies only to a key from a header")
	case use.Cost == 0:
		p.fail(f["cost"].line, "cost must be at least 1")
	case !fits(use.Cost, use.Limit):
		p.fail(f["cost"].line, "a cost of %d can never fit in limit %q", use.Cost, use.Limit.Name())
	}
	declared.dearest = max(declared.dearest, use.Cost)
	p.declared[use.Definition] = declared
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

// exceptions reads a limit's exemptions and overrides. Its messages leave the
// keys out, since they may be secrets.
func (p *parser) exceptions(def *Definition) {
	name, declared := def.Limit.Name(), p.declared[def]
	def.Overrides = map[string]redislimit.Limit{}
	def.holdsPermits = def.Limit.Algorithm() == redislimit.AlgorithmConcurrency
	lines := map[string]int{}
	add := func(text string, line int, limit redislimit.Limit) {
		key, err := def.Key(text)
		if err != nil {
			p.fail(line, "%v", err)
		} else if first, twice := lines[key]; twice {
			p.fail(line, "this key is given twice in limit %q, first on line %d", name, first)
		}
		def.Overrides[key], lines[key] = limit, line
	}

	for _, n := range p.list(declared.fields["exempt"].value, "exempt") {
		text, ok := p.text(n, "an item of exempt")
		if network, err := parseNetwork(text); err == nil {
			def.Exempt = append(def.Exempt, network)
		} else if ok {
			add(text, n.Line, redislimit.Unlimited(name))
		}
	}
	def.exempt = newNetworks(def.Exempt)

	what := fmt.Sprintf("an override of limit %q", name)
	for _, e := range p.entries(declared.fields["overrides"].value, "overrides") {
		f := inherit(p.fields(e.value, what, overrideFields...), declared.fields)
		limit := p.limit(name, e.line, f, what).Limit
		if limit.Validate() == nil && !fits(declared.dearest, limit) {
			p.fail(e.line, "a route's cost of %d can never fit in this override", declared.dearest)
		}
		add(e.name, e.line, limit)
		def.holdsPermits = def.holdsPermits || limit.Algorithm() == redislimit.AlgorithmConcurrency
	}
}
