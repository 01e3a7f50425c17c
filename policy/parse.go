package policy

import (
	"cmp"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v4"

	"github.com/redislimit/redislimit/internal/adapter/caller"
)

// endMarker is YAML's "...", as the last thing in a file but for comments.
var endMarker = regexp.MustCompile(`[\r\n]\.\.\.(\s|#[^\r\n]*)*$`)

// A parser builds Rules from a document.
type parser struct {
	document
	rules     *Rules
	onFailure failure // of limits that have none
	zones     map[string]*time.Location
	declared  map[*Definition]*declaration
	warnings  []Problem
}

// A declaration is what the later steps need to know of a limit.
type declaration struct {
	line        int
	fields      fields
	highestCost int64 // that a route charges; 0 if none uses the limit
	mistaken    bool
}

func parse(file string, data []byte) (*Rules, error) {
	p := parser{
		rules:    &Rules{byName: map[string]*Definition{}, planNames: map[string]string{}},
		zones:    map[string]*time.Location{},
		declared: map[*Definition]*declaration{},
	}
	if text, root := p.load(data); root != nil {
		p.file(root)
		p.rules.hasEndMarker = endMarker.Match(text)
	}
	if len(p.problems) > 0 {
		return nil, &Error{file, byLine(p.problems)}
	}
	p.rules.warnings = slices.Compact(byLine(p.warnings))
	return p.rules, nil
}

func byLine(problems []Problem) []Problem {
	slices.SortFunc(problems, func(a, b Problem) int { return cmp.Or(cmp.Compare(a.Line, b.Line), cmp.Compare(a.Cause, b.Cause)) })
	return problems
}

func (p *parser) file(root *yaml.Node) {
	f := p.fields(root, "the file", "trusted_proxies", "exempt", "on_failure", "identity", "limits", "plans", "routes")
	if f == nil || !p.require(root.Line, f, "the file", "limits") {
		return
	}
	p.rules.proxies = caller.Proxies{Trusted: p.networks(f, "trusted_proxies"), Setting: "trusted_proxies"}
	p.rules.exempt = newNetworks(p.networks(f, "exempt"))
	p.warnOfPrivateRange(f["exempt"].line, p.rules.exempt.list)
	p.onFailure = field(&p.document, f, "on_failure", failure{}, parseFailure)
	p.identityHeaders(f["identity"])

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
	// The routes say which costs must fit and what a key stands for, so plans
	// and keys come last.
	for _, e := range p.entries(f["plans"].value, "plans") {
		p.plan(e)
	}
	for _, def := range p.rules.limits {
		if declared := p.declared[def]; !declared.mistaken {
			p.exceptions(def)
			p.rules.refuses = p.rules.refuses || declared.highestCost > 0 && def.canRefuse()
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

func (p *parser) identityHeaders(e entry) {
	f := p.fields(e.value, "identity", "header", "plan_header")
	if f == nil || !p.require(e.line, f, "identity", "header") {
		return
	}
	r := p.rules
	r.identityHeader = field(&p.document, f, "header", "", parseHeaderName)
	r.planHeader = field(&p.document, f, "plan_header", "", parseHeaderName)
	if r.planHeader != "" && r.planHeader == r.identityHeader {
		p.fail(f["plan_header"].line, "plan_header must not be the same as header")
	}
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
	def.rules, def.sources = p.rules, sourceSet{}

	p.declared[def] = &declaration{line: e.line, fields: f, mistaken: p.mistakes > before}
	p.rules.limits = append(p.rules.limits, def)
	p.rules.byName[strings.ToLower(e.name)] = def
}
