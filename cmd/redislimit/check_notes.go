package main

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/policy"
)

// notes points out what is valid, but may not be meant.
func notes(rules *policy.Rules) []string {
	notes := []string{}
	note := func(format string, args ...any) { notes = append(notes, fmt.Sprintf(format, args...)) }
	for _, warning := range rules.Warnings() {
		note("On line %d, %s.", warning.Line, warning.Cause)
	}

	catchAll := false
	for _, route := range rules.Routes() {
		catchAll = catchAll || route.Match == "/"
		if len(route.Uses) > 0 && !slices.ContainsFunc(route.Uses, func(u policy.Use) bool { return u.Source != policy.SourceHeader }) {
			note("Route %q counts only by header. Unless authentication comes first, each made-up value has a full allowance.", route.Match)
		}
	}
	if len(rules.Routes()) > 0 && !catchAll {
		note(`No route is "/", so requests that match none are not limited.`)
	}

	sources := sourcesByLimit(rules)
	for _, def := range rules.Definitions() {
		name, by := def.Limit.Name(), sources[def]
		if len(by) == 0 {
			note("No route uses limit %q. Only code that looks it up applies it.", name)
		}
		if by[policy.SourceHeader] && def.Limit.Algorithm() == redislimit.AlgorithmFairShare {
			note("Limit %q takes its members from a header, which clients can make up, and each new value gets a share. Use key: identity.", name)
		}
		if by[policy.SourceGlobal] && len(def.Plans) > 0 {
			note("Limit %q has one count for all clients, and plans change it. What one plan's clients use is then missing for the others.", name)
		}
		if by[policy.SourceIdentity] && by[policy.SourceHeader] && len(def.Overrides) > 0 {
			note(`Limit %q counts by identity and by header, so a key with no prefix stands for both. Put "identity:" before an ID, or a client can send it as the header.`, name)
		}
	}

	if key, plan := rules.IdentityHeaders(); key != "" {
		note("serve believes %s. Your gateway must replace what a client sends there.", strings.TrimSuffix(key+" and "+plan, " and "))
	}
	if slices.ContainsFunc(rules.TrustedProxies(), func(p netip.Prefix) bool { return p.Bits() == 0 }) {
		note("Every address is a trusted proxy, so any client can choose its own.")
	}
	return notes
}

// sourcesByLimit returns where the routes get each limit's keys.
func sourcesByLimit(rules *policy.Rules) map[*policy.Definition]map[policy.Source]bool {
	sources := map[*policy.Definition]map[policy.Source]bool{}
	for _, route := range rules.Routes() {
		for _, use := range route.Uses {
			if sources[use.Definition] == nil {
				sources[use.Definition] = map[policy.Source]bool{}
			}
			sources[use.Definition][use.Source] = true
		}
	}
	return sources
}

func countsByIdentity(rules *policy.Rules) bool {
	for _, by := range sourcesByLimit(rules) {
		if by[policy.SourceIdentity] {
			return true
		}
	}
	return false
}
