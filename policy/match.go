package policy

import (
	"slices"
	"strings"

	"github.com/redislimit/redislimit/internal/adapter/admit"
)

// usesFor returns the uses of a call's route.
//
// Back ends disagree about some paths: "/a%2Fb" is one segment to net/http and
// two to nginx. Choosing either reading would open a way round the other's
// limits, so such a call meets the routes of all.
func (r *Rules) usesFor(c *Call) ([]Use, error) {
	var buf [1]string
	paths, ok := appendReadings(buf[:0], c.URL)
	if r.refuses && (!ok || hasDotSegment(c.URL.Path)) {
		return nil, ErrAmbiguousPath
	}
	method, host := strings.ToUpper(c.Method), ""
	if r.matchesHosts {
		host = foldHost(c.Host)
	}

	met := make([]*Route, 0, 4)
	for _, path := range paths {
		if n := r.tree.match(method, host, cleanPath(path), false); n != nil && !slices.Contains(met, &r.routes[n.route]) {
			met = append(met, &r.routes[n.route])
		}
	}
	// Other back ends take a path as it is: /items/FREE is then one of /items/{id},
	// whatever the rules say of /items/free. chi and echo don't even decode it.
	if c.URL.RawPath != "" {
		paths = append(paths, rooted(rawPath(c.URL)))
	}
	for _, path := range paths {
		clean := cleanPath(path)
		if c.URL.RawPath == "" && method == c.Method && path == strings.ToLower(clean) && !strings.HasSuffix(path, "/") {
			continue // The usual case, in which all back ends agree.
		}
		for _, path := range slices.Compact([]string{path, clean}) {
			if n := r.tree.match(c.Method, host, path, true); n != nil && !slices.ContainsFunc(met, r.routes[n.route].isCoveredBy) {
				met = append(met, &r.routes[n.route])
			}
		}
	}

	if len(met) == 1 {
		return met[0].Uses, nil
	}
	var uses []Use
	for _, route := range met {
		uses = append(uses, route.Uses...)
	}
	return uses, nil
}

// isCoveredBy reports whether a call that meets other needn't meet r too. That
// is so for a subtree around a limited route, so /LOGIN costs what /login does.
func (r *Route) isCoveredBy(other *Route) bool {
	return r == other || r.pattern.isSubtree() && other.pattern.within(&r.pattern) &&
		slices.ContainsFunc(other.Uses, func(u Use) bool { return admit.CanRefuse(u.Limit) })
}
