package policy

import (
	"net/url"
	"path"
	"slices"
	"strings"
)

// maxReadingsSize bounds the work that one request's path can cause.
const maxReadingsSize = 1 << 20

// hasDotSegment reports whether some back end would find a . or .. in a decoded
// path.
func hasDotSegment(p string) bool {
	if !strings.Contains(p, ".") {
		return false
	}
	for text := range strings.SplitSeq(slashesForBackslashes(p), "/") {
		if name, _, _ := strings.Cut(text, ";"); name == "." || name == ".." {
			return true
		}
	}
	return false
}

// readingSteps are the points on which back ends differ, in the order in which
// they are applied. A back end takes one choice from each.
var readingSteps = [][]func(string) string{
	{unchanged, dropFragment},
	{unchanged, dropParameters},
	{decodeSegments, decode},
	{unchanged, slashesForBackslashes},
	{unchanged, func(p string) string { return dropParameters(dropFragment(p)) }},
	{unchanged, dropFinalDots},
}

// appendReadings appends each decoded path that a back end might take u's to be.
// Most paths have one. It returns false if there are too many long ones.
func appendReadings(buf []string, u *url.URL) ([]string, bool) {
	if u.RawPath == "" && !strings.ContainsAny(u.Path, `#;\`) && dropFinalDots(u.Path) == u.Path {
		return append(buf, rooted(u.Path)), true
	}
	paths := []string{rooted(rawPath(u))}
	for _, choices := range readingSteps {
		var next []string
		for _, p := range paths {
			for _, choice := range choices {
				if read := choice(p); !slices.Contains(next, read) {
					next = append(next, read)
				}
			}
		}
		if paths = next; len(paths) > 1 && len(paths)*len(u.Path) > maxReadingsSize {
			return append(buf, rooted(u.Path)), false
		}
	}
	return append(buf, paths...), true
}

// rawPath returns the path as it was sent. EscapedPath would encode it afresh if
// it has a character that should have been escaped.
func rawPath(u *url.URL) string {
	if u.RawPath != "" && decode(u.RawPath) == u.Path {
		return u.RawPath
	}
	return u.EscapedPath()
}

func unchanged(p string) string { return p }

func dropFragment(p string) string {
	p, _, _ = strings.Cut(p, "#")
	return p
}

// dropParameters removes ";name=value" from each segment, as Java's servers do.
func dropParameters(p string) string {
	return mapSegments(p, ";", func(text string) string {
		name, _, _ := strings.Cut(text, ";")
		return name
	})
}

// dropFinalDots removes dots and spaces from the end, as Caddy and Windows do.
func dropFinalDots(p string) string { return strings.TrimRight(p, ". ") }

func slashesForBackslashes(p string) string { return strings.ReplaceAll(p, `\`, "/") }

// decode reads %2F as a slash, as nginx and gin do.
func decode(p string) string {
	if decoded, err := url.PathUnescape(p); err == nil {
		return decoded
	}
	return p
}

// decodeSegments reads %2F as part of a segment, as net/http does.
func decodeSegments(p string) string { return mapSegments(p, "%", decodeSegment) }

func decodeSegment(text string) string { return strings.ReplaceAll(decode(text), "/", "%2f") }

// mapSegments applies change to each segment of a path that has sign in it.
func mapSegments(p, sign string, change func(string) string) string {
	if !strings.Contains(p, sign) {
		return p
	}
	var changed strings.Builder
	changed.Grow(len(p))
	for text := range strings.SplitSeq(p[1:], "/") {
		changed.WriteByte('/')
		changed.WriteString(change(text))
	}
	return changed.String()
}

func rooted(p string) string {
	if strings.HasPrefix(p, "/") {
		return p
	}
	return "/" + p
}

// cleanPath is path.Clean, but it keeps a final slash.
func cleanPath(p string) string {
	if !strings.Contains(p, "//") && !strings.Contains(p, "/.") {
		return p
	}
	clean := path.Clean(p)
	if clean != "/" && strings.HasSuffix(p, "/") {
		return clean + "/"
	}
	return clean
}
