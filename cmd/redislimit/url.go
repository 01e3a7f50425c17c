package main

import (
	"errors"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"
)

// A target is where a URL points. Only one field is set, except for a lone
// address, which may turn out to be a node of a Cluster.
type target struct {
	single   *redis.Options
	cluster  *redis.ClusterOptions
	sentinel *redis.FailoverOptions
}

// parseTarget's errors hold no part of a password, however mangled the URL.
func parseTarget(text string) (target, error) {
	text = strings.TrimSpace(text)
	if !strings.Contains(text, "://") {
		text = "redis://" + text
	}
	u, err := url.Parse(escapePasswords(text))
	// An unescaped / ? or # cuts a password in two, and the parts pass for a
	// port, a path or an option, which errors would quote.
	if err != nil || strings.Contains(text, "#") || u.Scheme != "unix" && strings.Contains(u.Path+u.RawQuery, "@") {
		return target{}, errors.New("it must have a scheme, a host and a numeric port, with any of / ? # @ % in a password percent-encoded")
	}
	t, err := parseOptions(u)
	if err != nil && strings.Contains(strings.ToLower(u.RawQuery), "pass") {
		return target{}, errors.New("an option is wrong; only a Sentinel URL takes a password as one")
	}
	return t, err
}

var (
	credentials  = regexp.MustCompile(`^([^/]*//)([^/?#]*)@`)
	notInUser    = regexp.MustCompile(`[^\w%:.~-]+`)
	queryEscaper = strings.NewReplacer("+", "%2B", ";", "%3B")
)

// escapePasswords encodes what is unambiguous in a password, but which net/url refuses or reads as a space.
func escapePasswords(text string) string {
	if parts := credentials.FindStringSubmatch(text); parts != nil {
		text = parts[1] + notInUser.ReplaceAllStringFunc(parts[2], url.PathEscape) + "@" + text[len(parts[0]):]
	}
	if start, query, ok := strings.Cut(text, "?"); ok {
		text = start + "?" + queryEscaper.Replace(query)
	}
	return text
}

func parseOptions(u *url.URL) (t target, err error) {
	scheme, topology, _ := strings.Cut(strings.ReplaceAll(u.Scheme, "-", "+"), "+")
	if !slices.Contains([]string{"redis", "rediss", "unix"}, scheme) || !slices.Contains([]string{"", "cluster", "sentinel"}, topology) {
		return t, errors.New("the scheme must be redis, rediss or unix, and may end in +cluster or +sentinel")
	}
	u.Scheme = scheme
	query, defaultDB := u.Query(), slices.Contains([]string{"", "/", "/0"}, u.Path)

	switch {
	case topology == "sentinel" || query.Has("master_name"):
		if query.Get("master_name") == "" {
			return t, errors.New("a Sentinel URL needs ?master_name=NAME")
		}
		t.sentinel, err = redis.ParseFailoverURL(u.String())
	case topology == "cluster" || query.Has("addr"):
		if !defaultDB {
			return t, errors.New("a Cluster has only database 0")
		}
		t.cluster, err = redis.ParseClusterURL(u.String())
	default:
		if t.single, err = redis.ParseURL(u.String()); err == nil && defaultDB {
			t.cluster, _ = redis.ParseClusterURL(u.String()) // nil if an option rules a Cluster out
		}
	}
	return t, err
}
