package main

import (
	"fmt"
	"io"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/policy"
)

func (a *app) checkCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "check [FILE]",
		Short: "Validate the rules file and say what it means",
		Long: `Validate the rules file and say what it means. It needs no Redis.
Each mistake is reported with its line, and the exit code is then 1. What is valid
but probably not meant gets a note, and the exit code stays 0.`,
		Example: `  redislimit check --rules rules.yaml
  redislimit check rules.yaml --json`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			if len(args) == 1 {
				a.rulesFile = args[0]
			}
			rules, err := a.loadRules()
			if err != nil {
				return err
			}
			return a.print(explain(rules))
		},
	}
}

// An explanation is what a rules file means, with its defaults filled in.
type explanation struct {
	TrustedProxies []netip.Prefix   `json:"trusted_proxies"`
	Exempt         []netip.Prefix   `json:"exempt"`
	IdentityHeader string           `json:"identity_header,omitempty"`
	PlanHeader     string           `json:"plan_header,omitempty"`
	Limits         []explainedLimit `json:"limits"`
	Plans          []string         `json:"plans"`
	Routes         []explainedRoute `json:"routes"`
	Notes          []string         `json:"notes"`
}

type explainedLimit struct {
	Name      string               `json:"name"`
	Algorithm redislimit.Algorithm `json:"algorithm"`
	Meaning   string               `json:"meaning"`
	OnFailure string               `json:"on_failure,omitempty"`
	Exempt    []netip.Prefix       `json:"exempt,omitempty"`
	Plans     []explainedPlan      `json:"plans,omitempty"`
	Overrides []explainedOverride  `json:"overrides,omitempty"`
}

type explainedPlan struct {
	Plan    string `json:"plan"`
	Meaning string `json:"meaning"`
}

type explainedOverride struct {
	Key     string `json:"key"`
	Meaning string `json:"meaning"`
}

type explainedRoute struct {
	Match string         `json:"match"`
	Uses  []explainedUse `json:"use"`
}

type explainedUse struct {
	Limit   string         `json:"limit"`
	Key     policy.Source  `json:"key"`
	Header  string         `json:"header,omitempty"`
	Missing policy.Missing `json:"missing,omitempty"`
	Cost    int64          `json:"cost"`
}

func explain(rules *policy.Rules) explanation {
	e := explanation{
		TrustedProxies: append([]netip.Prefix{}, rules.TrustedProxies()...),
		Exempt:         append([]netip.Prefix{}, rules.Exempt()...),
		Limits:         []explainedLimit{},
		Plans:          append([]string{}, rules.Plans()...),
		Routes:         []explainedRoute{},
		Notes:          notes(rules),
	}
	e.IdentityHeader, e.PlanHeader = rules.IdentityHeaders()
	for _, def := range rules.Definitions() {
		limit := explainedLimit{Name: def.Limit.Name(), Algorithm: def.Limit.Algorithm(), Meaning: meaningWithWeight(def.For("")), OnFailure: def.OnFailure, Exempt: def.Exempt}
		for _, plan := range slices.Sorted(maps.Keys(def.Plans)) {
			limit.Plans = append(limit.Plans, explainedPlan{plan, meaningWithWeight(def.Plans[plan])})
		}
		for _, key := range slices.Sorted(maps.Keys(def.Overrides)) {
			limit.Overrides = append(limit.Overrides, explainedOverride{def.Spell(key), meaningWithWeight(def.Overrides[key])})
		}
		e.Limits = append(e.Limits, limit)
	}
	for _, route := range rules.Routes() {
		uses := []explainedUse{}
		for _, use := range route.Uses {
			uses = append(uses, explainedUse{use.Limit.Name(), use.Source, use.Header, use.Missing, use.Cost})
		}
		e.Routes = append(e.Routes, explainedRoute{route.Match, uses})
	}
	return e
}

func meaning(limit redislimit.Limit) string {
	return strings.TrimPrefix(limit.String(), limit.Name()+": ")
}

func meaningWithWeight(limit redislimit.Limit) string {
	if _, weight := limit.Member(); weight > 0 {
		return fmt.Sprintf("%s, weight %d", meaning(limit), weight)
	}
	return meaning(limit)
}

// A longer route gets a line of its own, or every row would be padded to its width.
const widestRoute = 60

func (e explanation) writeText(w io.Writer) {
	fmt.Fprintf(w, "The rules are valid: %s, %s.\n\nLimits\n", count(len(e.Limits), "limit"), count(len(e.Routes), "route"))
	for _, limit := range e.Limits {
		fmt.Fprintf(w, "  %s\t%s\n", limit.Name, limit.Meaning)
		if limit.OnFailure != "" {
			fmt.Fprintf(w, "\twithout Redis: fail %s\n", limit.OnFailure)
		}
		if len(limit.Exempt) > 0 {
			fmt.Fprintf(w, "\texempt: %s\n", joinNetworks(limit.Exempt))
		}
		for _, p := range limit.Plans {
			fmt.Fprintf(w, "\ton plan %s: %s\n", printable(p.Plan), p.Meaning)
		}
		for _, o := range limit.Overrides {
			fmt.Fprintf(w, "\tfor %s: %s\n", printable(o.Key), o.Meaning)
		}
	}

	if len(e.Routes) > 0 {
		fmt.Fprintln(w, "\nRoutes (the most specific applies)")
	}
	for _, route := range e.Routes {
		match := printable(route.Match)
		if len(match) > widestRoute {
			fmt.Fprintf(w, "  %s\n", match)
			match = ""
		}
		if len(route.Uses) == 0 {
			fmt.Fprintf(w, "  %s\tnot limited\n", match)
		}
		for _, use := range route.Uses {
			fmt.Fprintf(w, "  %s\t%s\n", match, use)
			match = ""
		}
	}

	fmt.Fprintf(w, "\nTrusted proxies: %s\n", joinNetworks(e.TrustedProxies))
	if len(e.Exempt) > 0 {
		fmt.Fprintf(w, "Exempt from every limit: %s\n", joinNetworks(e.Exempt))
	}
	if len(e.Plans) > 0 {
		fmt.Fprintf(w, "Plans: %s\n", printable(strings.Join(e.Plans, ", ")))
	}
	for _, note := range e.Notes {
		fmt.Fprintln(w, "Note:", note)
	}
}

func (u explainedUse) String() string {
	text := u.Limit + map[policy.Source]string{
		policy.SourceIP:       " for each address",
		policy.SourceGlobal:   " for all clients together",
		policy.SourceHeader:   " for each " + u.Header,
		policy.SourceIdentity: " for each identity",
	}[u.Key]
	if u.Cost != 1 {
		text += ", at a cost of " + number(u.Cost)
	}
	return text + map[policy.Missing]string{
		policy.MissingSkip:   " (skipped without one)",
		policy.MissingIP:     " (for each address without one)",
		policy.MissingRefuse: " (400 without one)",
	}[u.Missing]
}

func joinNetworks(networks []netip.Prefix) string {
	if len(networks) == 0 {
		return "none"
	}
	texts := make([]string, len(networks))
	for i, network := range networks {
		texts[i] = network.String()
	}
	return strings.Join(texts, ", ")
}
