package policy

import (
	"net/http"
	"strings"
)

// A routeTree finds the most specific pattern for a request, in a time that
// doesn't depend on how many there are. Its patterns must not conflict.
type routeTree struct {
	byHost map[string]map[string]*node // then by method
	depth  int                         // the most segments in a pattern
}

// A node stands for the segments that lead to it.
type node struct {
	literals, stems   map[string]*node
	wildcard, subtree *node

	pattern *pattern // that ends here, or nil
	route   int      // the index of the pattern's route
}

func (t *routeTree) add(p pattern, route int) {
	if t.byHost == nil {
		t.byHost = map[string]map[string]*node{}
	}
	byMethod := t.byHost[p.host]
	n := childIn(&byMethod, p.method)
	t.byHost[p.host] = byMethod
	for _, s := range p.segments {
		switch s.kind {
		case literal:
			n = childIn(&n.literals, s.text)
		case stem:
			n = childIn(&n.stems, s.text)
		case wildcard:
			n = childAt(&n.wildcard)
		case subtree:
			n = childAt(&n.subtree)
		}
	}
	n.pattern, n.route = &p, route
	t.depth = max(t.depth, len(p.segments))
}

func childIn(children *map[string]*node, name string) *node {
	if *children == nil {
		*children = map[string]*node{}
	}
	if (*children)[name] == nil {
		(*children)[name] = &node{}
	}
	return (*children)[name]
}

func childAt(child **node) *node {
	if *child == nil {
		*child = &node{}
	}
	return *child
}

// A query is a request as the tree reads it.
type query struct {
	method, host string
	path         []string // in lower case
	written      []string // as it was sent; nil unless letter case counts
}

// match returns the node of the path's route, or nil. A path that no pattern
// names has the route of the same path with or without a final slash, if that
// is named, since many back ends serve both alike. With asSent, letter case
// counts, and so does a final slash that a {name...} would capture.
func (t *routeTree) match(method, host, path string, asSent bool) *node {
	var buf [8]string
	q := query{method: method, host: host, path: t.split(buf[:0], strings.ToLower(path))}
	if asSent {
		q.written = append(t.split(nil, path), "") // The extra one is for a final slash.
	}
	n := t.lookUp(q)
	if n.names(q.path) || asSent && n != nil && n.pattern.capturesRest() {
		return n
	}
	if last := len(q.path) - 1; q.path[last] == "" {
		q.path = q.path[:last]
	} else {
		q.path = append(q.path, "")
	}
	if other := t.lookUp(q); other.names(q.path) {
		return other
	}
	return n
}

// split appends a path's segments to buf, but none that is too deep to matter.
func (t *routeTree) split(buf []string, path string) []string {
	for text := range strings.SplitSeq(path[1:], "/") {
		if buf = append(buf, text); len(buf) > t.depth+1 {
			break
		}
	}
	return buf
}

// names reports whether n's pattern is for this very path, and doesn't merely
// have it in its subtree.
func (n *node) names(path []string) bool {
	return n != nil && (!n.pattern.isSubtree() || len(path) == len(n.pattern.segments) && path[len(path)-1] == "")
}

// lookUp tries the more specific choice first at each step, as net/http does.
func (t *routeTree) lookUp(q query) *node {
	for _, host := range [...]string{q.host, ""} {
		byMethod := t.byHost[host]
		if byMethod == nil {
			continue
		}
		n := byMethod[q.method].find(q.path, q.written)
		if n == nil && q.method == http.MethodHead {
			n = byMethod[http.MethodGet].find(q.path, q.written)
		}
		if n == nil {
			n = byMethod[""].find(q.path, q.written)
		}
		if n != nil {
			return n
		}
	}
	return nil
}

func (n *node) find(path, written []string) *node {
	switch {
	case n == nil:
		return nil
	case len(path) > 0:
	case n.pattern == nil || written != nil && !n.pattern.isSpelledAs(written):
		return nil
	default:
		return n
	}
	text, rest := path[0], path[1:]
	found := n.literals[text].find(rest, written)
	if found == nil && n.stems != nil {
		found = n.stems[stemOf(text)].find(rest, written)
	}
	if found == nil && (text != "" || len(rest) > 0) { // chi and gin match /users//posts to /users/{id}/posts.
		found = n.wildcard.find(rest, written)
	}
	if found == nil {
		found = n.subtree.find(nil, written)
	}
	return found
}
