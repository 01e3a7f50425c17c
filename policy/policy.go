// Package policy keeps limits, and the routes they apply to, in a YAML file:
//
//	trusted_proxies: [127.0.0.1/32]
//	limits:
//	  api:   {algorithm: token_bucket, rate: 100/s, burst: 200}
//	  login: {algorithm: sliding_log, rate: 5/15m, penalty: 1h}
//	  guest: {algorithm: sliding_window, rate: 600/m, precision: 1s}
//	routes:
//	  - match: POST /login
//	    use: [{limit: login, key: ip}]
//	  - match: /
//	    use: [{limit: guest, key: ip}, {limit: api, key: "header:X-Api-Key"}]
//
// [Load] reads such a file once, and [Watch] follows it as it changes. Either
// gives HTTP middleware, and limits by name; package grpcpolicy applies the same
// file to gRPC. [WithIdentity] tells the rules who is calling, and on which plan.
// The file's reference is docs/rules.md in the repository.
package policy

import (
	"fmt"
	"io"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/internal/adapter/caller"
)

// Rules are the contents of a valid rules file. They never change, and are safe
// for concurrent use. What their methods return is shared: do not modify it.
type Rules struct {
	proxies                    caller.Proxies
	exempt                     networks
	identityHeader, planHeader string

	limits    []*Definition
	byName    map[string]*Definition // by lower-case name
	plans     []string
	planNames map[string]string // from lower case to as declared

	routes       []Route
	tree         routeTree
	matchesHosts bool
	refuses      bool // some route has a limit that isn't in shadow

	warnings     []Problem
	hasEndMarker bool
}

// Load reads the rules file at path. If the file has mistakes, the error is an
// [*Error].
func Load(path string) (*Rules, error) {
	data, err := readFile(path)
	if err != nil {
		return nil, err
	}
	return parse(path, data)
}

// Parse reads the contents of a rules file, such as an embedded one. Its error
// is an [*Error].
func Parse(data []byte) (*Rules, error) { return parse("", data) }

// readFile reads no more than it takes to tell that a file is too large.
func readFile(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(io.LimitReader(f, maxFileSize+1))
}

// Limit returns the limit of this name, in any letter case. It leaves out
// overrides and exemptions: for those, see [Rules.LimitFor].
func (r *Rules) Limit(name string) (redislimit.Limit, bool) {
	def, ok := r.Definition(name)
	if !ok {
		return redislimit.Limit{}, false
	}
	return def.Limit, true
}

// LimitFor returns the limit of this name as it applies to key, the string that
// the limiter will be given: the key's override, Unlimited if the key is
// exempt, or else the limit itself. For plans and fair shares, see
// [Definition.Request].
func (r *Rules) LimitFor(name, key string) (redislimit.Limit, bool) {
	def, ok := r.Definition(name)
	if !ok {
		return redislimit.Limit{}, false
	}
	return def.For(key), true
}

// Definition returns all that the file says of the limit of this name, in any
// letter case.
func (r *Rules) Definition(name string) (*Definition, bool) {
	def, ok := r.byName[strings.ToLower(name)]
	return def, ok
}

// Definitions returns the limits, in the file's order.
func (r *Rules) Definitions() []*Definition { return r.limits }

// Routes returns the routes, in the file's order.
func (r *Rules) Routes() []Route { return r.routes }

// TrustedProxies returns the networks whose X-Forwarded-For is believed.
func (r *Rules) TrustedProxies() []netip.Prefix { return r.proxies.Trusted }

// Plans returns the names of the plans, in the file's order.
func (r *Rules) Plans() []string { return r.plans }

// IdentityHeaders returns the headers in which a gateway gives "redislimit serve"
// an [Identity]'s Key and Plan. Either may be empty. The middleware doesn't read
// them.
func (r *Rules) IdentityHeaders() (key, plan string) { return r.identityHeader, r.planHeader }

// Exempt returns the networks whose clients no limit applies to.
func (r *Rules) Exempt() []netip.Prefix { return r.exempt.list }

// Without returns rules with the same routes, less the uses that drop returns
// true for.
func (r *Rules) Without(drop func(Route, Use) bool) *Rules {
	rest := *r
	rest.routes = slices.Clone(r.routes)
	for i, route := range r.routes {
		rest.routes[i].Uses = slices.DeleteFunc(slices.Clone(route.Uses), func(u Use) bool { return drop(route, u) })
	}
	return &rest
}

// An Error lists the mistakes in a rules file.
type Error struct {
	// File is the file's path, or empty for [Parse].
	File string
	// Problems are the first mistakes found, in the order of their lines.
	Problems []Problem
}

// A Problem is one mistake or warning.
type Problem struct {
	// Line counts from 1. It is 0 for a fault of the whole file.
	Line  int    `json:"line"`
	Cause string `json:"cause"`
}

// Error gives a line of text to each problem.
func (e *Error) Error() string {
	lines := make([]string, len(e.Problems))
	for i, p := range e.Problems {
		lines[i] = p.Cause
		if p.Line > 0 {
			lines[i] = fmt.Sprintf("line %d: %s", p.Line, lines[i])
		}
		if e.File != "" {
			lines[i] = e.File + ": " + lines[i]
		}
	}
	return strings.Join(lines, "\n")
}
