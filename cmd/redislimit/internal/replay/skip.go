package replay

import (
	"github.com/redislimit/redislimit/cmd/redislimit/internal/accesslog"
	"github.com/redislimit/redislimit/policy"
)

// A Skip is a limit that was not applied on a route.
type Skip struct {
	Route  string `json:"route"`
	Limit  string `json:"limit"`
	Reason string `json:"reason"`
}

// headersOf returns the request headers that the rules read.
func headersOf(rules *policy.Rules) []string {
	headers := []string{accesslog.ForwardedFor}
	for _, route := range rules.Routes() {
		for _, use := range route.Uses {
			if use.Source == policy.SourceHeader {
				headers = append(headers, use.Header)
			}
		}
	}
	return headers
}

// withoutUnknowable returns the rules less the uses that the log has too little
// for, and those uses.
func withoutUnknowable(rules *policy.Rules, log *accesslog.Reader) (*policy.Rules, []Skip) {
	skipped := []Skip{}
	rest := rules.Without(func(route policy.Route, use policy.Use) bool {
		var reason string
		switch {
		case use.HoldsPermits():
			reason = "a replay does not know how long requests ran"
		case use.Source == policy.SourceHeader && !log.HasHeader(use.Header):
			reason = "this log has no " + use.Header + " header"
		case use.Source == policy.SourceIdentity && !log.HasIdentity():
			reason = "no identity is known; for a JSON log, give --field identity=PATH"
		default:
			return false
		}
		skipped = append(skipped, Skip{route.Match, use.Limit.Name(), reason})
		return true
	})
	return rest, skipped
}

// skipsForHosts returns the uses that no request can reach if a log has no hosts.
func skipsForHosts(rules *policy.Rules) []Skip {
	var skipped []Skip
	for _, route := range rules.Routes() {
		if route.Host != "" {
			for _, use := range route.Uses {
				skipped = append(skipped, Skip{route.Match, use.Limit.Name(), "this log has no virtual hosts"})
			}
		}
	}
	return skipped
}
