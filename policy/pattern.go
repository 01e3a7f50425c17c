package policy

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// anyExtension ends a pattern such as /sessions.*, which net/http doesn't have.
const anyExtension = ".*"

// A pattern is a route's match. It means what it does in net/http, except that
// letter case doesn't count.
type pattern struct {
	method, host string // empty for any
	segments     []segment
}

// A segment is the part of a pattern between two slashes.
type segment struct {
	kind    segmentKind
	text    string // decoded, in lower case
	written string // decoded, in the file's letter case
}

type segmentKind uint8

const (
	literal  segmentKind = iota // this text; {$} is the empty text after a final slash
	stem                        // this text, with any extension or none
	wildcard                    // {name}
	subtree                     // {name...} or a final slash: one segment or more
)

// newRoute reads "[METHOD ][HOST]/PATH", and returns a route without uses.
func newRoute(text string) (Route, error) {
	var method, target string
	switch words := strings.Fields(text); {
	case len(words) == 1:
		target = words[0]
	case len(words) == 2 && !strings.ContainsAny(words[0], "/,|*"):
		method, target = strings.ToUpper(words[0]), words[1]
	default:
		return Route{}, errors.New("a pattern is one path, after one method at most")
	}
	match := strings.TrimSpace(method + " " + target)
	target, hasExtension := strings.CutSuffix(target, anyExtension)
	if err := checkTarget(method, target); err != nil {
		return Route{}, err
	}

	host, path, _ := strings.Cut(target, "/")
	p := pattern{method: method, host: foldHost(host), segments: parseSegments(path)}
	if hasExtension {
		last := &p.segments[len(p.segments)-1]
		if last.kind != literal || last.text == "" || strings.Contains(last.text, ".") {
			return Route{}, errors.New(".* must follow a name with no dot in it, as in /sessions.*")
		}
		last.kind = stem
	}
	return Route{Match: match, Host: host, pattern: p}, nil
}

func checkTarget(method, target string) error {
	if err := checkSyntax(strings.TrimSpace(method + " " + target)); err != nil {
		return err
	}
	// net/http accepts these, though they would never match as meant.
	switch host, path, _ := strings.Cut(target, "/"); {
	case strings.Contains(target, "*"):
		return errors.New("* is no wildcard: end with / for a whole tree or .* for any extension, or use {name} for one segment")
	case strings.Contains(target, "?"):
		return errors.New("a pattern cannot match a query")
	case strings.Contains(host, ":"):
		return errors.New("a pattern's host has no scheme or port")
	case slices.Contains([]string{"get", "head", "post", "put", "patch", "delete", "options"}, strings.ToLower(host)):
		return errors.New("a space is missing after the method")
	case cleanPath("/"+path) != "/"+path:
		return errors.New("a pattern's path cannot have //, . or .. in it")
	}
	return nil
}

// checkSyntax turns net/http's panic at a bad pattern into an error.
func checkSyntax(text string) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = errors.New(strings.TrimPrefix(fmt.Sprint(cause), fmt.Sprintf("parsing %q: ", text)))
		}
	}()
	http.NewServeMux().Handle(text, http.NotFoundHandler())
	return nil
}

func parseSegments(path string) []segment {
	segments := make([]segment, 0, strings.Count(path, "/")+1)
	for text := range strings.SplitSeq(path, "/") {
		var s segment
		switch {
		case text == "{$}":
		case text == "" || strings.HasSuffix(text, "...}") && text[0] == '{':
			s.kind, s.written = subtree, text
		case text[0] == '{':
			s.kind = wildcard
		default:
			s.written = decodeSegment(text)
			s.text = strings.ToLower(s.written)
		}
		segments = append(segments, s)
	}
	return segments
}

func foldHost(hostPort string) string {
	host := (&url.URL{Host: hostPort}).Hostname()
	return strings.TrimSuffix(strings.ToLower(host), ".")
}

// stemOf returns a segment without its extensions.
func stemOf(text string) string {
	name, _, _ := strings.Cut(text, ".")
	return name
}

func (p *pattern) isSubtree() bool { return p.segments[len(p.segments)-1].kind == subtree }

// capturesRest reports whether p ends in {name...}.
func (p *pattern) capturesRest() bool {
	return p.isSubtree() && p.segments[len(p.segments)-1].written != ""
}

// isSpelledAs reports whether a path that p matches has p's own letter case, or
// lower case.
func (p *pattern) isSpelledAs(path []string) bool {
	for i, s := range p.segments {
		text := path[i]
		if s.kind == stem {
			text = stemOf(text)
		}
		if (s.kind == literal || s.kind == stem) && text != s.written && text != s.text {
			return false
		}
	}
	return true
}

// conflictsWith reports whether a request can match both patterns, with neither
// more specific. A pattern with a host beats one without.
func (p *pattern) conflictsWith(q *pattern) bool {
	return p.host == q.host && p.overlaps(q) && p.within(q) == q.within(p)
}

// overlaps reports whether some method and path match both patterns.
func (p *pattern) overlaps(q *pattern) bool {
	if !methodWithin(p.method, q.method) && !methodWithin(q.method, p.method) {
		return false
	}
	for i := range min(len(p.segments), len(q.segments)) {
		switch a, b := &p.segments[i], &q.segments[i]; {
		case a.kind == subtree || b.kind == subtree:
			return true
		case !a.within(b) && !b.within(a):
			return false
		}
	}
	return len(p.segments) == len(q.segments)
}

// within reports whether q matches every method and path that p does.
func (p *pattern) within(q *pattern) bool {
	if !methodWithin(p.method, q.method) {
		return false
	}
	for i := range min(len(p.segments), len(q.segments)) {
		switch a, b := &p.segments[i], &q.segments[i]; {
		case b.kind == subtree:
			return true
		case !a.within(b):
			return false
		}
	}
	return len(p.segments) == len(q.segments)
}

func methodWithin(a, b string) bool {
	return b == "" || a == b || a == http.MethodHead && b == http.MethodGet
}

// within reports whether other, which is no subtree, matches all that s does.
func (s *segment) within(other *segment) bool {
	switch other.kind {
	case wildcard:
		return s.kind == wildcard || s.text != ""
	case stem:
		return stemOf(s.text) == other.text
	default:
		return s.kind == literal && s.text == other.text
	}
}

// conflictsWith is the patterns' rule, with one exception: an exempt "OPTIONS /"
// wins over routes that name no method, since that is how to let CORS preflights
// through.
func (r *Route) conflictsWith(other *Route) bool {
	if r.exemptsPreflights() && other.pattern.method == "" || other.exemptsPreflights() && r.pattern.method == "" {
		return false
	}
	return r.pattern.conflictsWith(&other.pattern)
}

func (r *Route) exemptsPreflights() bool {
	return len(r.Uses) == 0 && r.pattern.method == http.MethodOptions && r.pattern.segments[0].kind == subtree
}
