package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"
)

func (a *app) showCommand() *cobra.Command {
	return a.withStateFlags(&cobra.Command{
		Use:   "show KEY",
		Short: "Show all that Redis holds for a key",
		Long: `Show every limit that is stored for a key: what is used, when it resets, and any
block, override or ban. Redis doesn't hold a limit's n; the rules do.` + keyHelp,
		Example: `  redislimit show 203.0.113.9
  redislimit show "$API_KEY" --json`,
		Args: namedArgs,
		RunE: a.inSession(show),
	})
}

// A profile is all that Redis holds for a key.
type profile struct {
	Keys   []string   `json:"keys"`
	States []standing `json:"states"`
	overrideReport

	keys string
}

func show(ctx context.Context, s *session, args []string) (result, error) {
	sub, err := s.find(ctx, "", args[0])
	if err != nil {
		return nil, err
	}
	found, err := s.standingsOf(ctx, sub)
	if err != nil {
		return nil, err
	}
	p := profile{Keys: mapped(sub.keys, func(key string) string { return s.spell(key, "") }), keys: s.spellAll(sub)}
	p.States = filter(found, func(st standing) bool {
		if st.member != "" {
			return st.isRefused() // Redis doesn't say whether a key is a member.
		}
		return st.inUse() || slices.Contains(sub.stored, st.stored)
	})
	slices.SortStableFunc(p.States, func(a, b standing) int { return cmp.Compare(a.Limit, b.Limit) })
	s.spellKeys(p.States, "")
	if err := s.noteSecretMembers(ctx, sub); err != nil {
		return nil, err
	}
	s.noteRulesFor(sub)
	p.overrideReport, err = s.reportOverrides(ctx, s.overridesOf(sub))
	return p, err
}

// noteRulesFor tells what the rules do to a key that leaves no trace in Redis.
func (s *session) noteRulesFor(sub subject) {
	for _, def := range s.definitionsFor(sub) {
		for _, key := range slices.Concat(sub.keys, sub.secrets) {
			if own, ok := def.Overrides[key]; def.IsExempt(key) {
				s.note("The rules exempt the key from limit %s, where no ban or override applies.", def.Limit.Name())
			} else if ok {
				s.note("The rules give the key its own limit %v.", own)
			}
		}
	}
}

func (p profile) writeText(w io.Writer) {
	if len(p.States) == 0 {
		fmt.Fprintf(w, "Redis holds no usage or block for %s.\n", p.keys)
	} else {
		fmt.Fprintln(w, "LIMIT\tKEY\tUSED\tRESETS IN\tSTATUS\tRULE")
	}
	for _, st := range p.States {
		fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%s\t%s\n", st.Limit, printable(cmp.Or(st.Member, st.Key)), st.usage(), st.resetsIn(), st.status, st.describeLimit())
	}
	p.writeAfter(w)
}
