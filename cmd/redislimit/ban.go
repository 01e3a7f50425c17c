package main

import (
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/redislimit/redislimit/overrides"
)

func (a *app) banCommand() *cobra.Command {
	var t lifetime
	cmd := &cobra.Command{
		Use:   "ban KEY [DURATION]",
		Short: "Refuse a key under every limit",
		Long: `Refuse a key under every limit, for DURATION or until unban. What it has used is
kept. Bans are in force in serve, and in services that use package overrides.` + keyHelp,
		Example: `  redislimit ban 203.0.113.9 1h
  redislimit ban "$API_KEY" --note "leaked"`,
		Args: namedArgs,
		RunE: a.inSession(func(ctx context.Context, s *session, args []string) (result, error) {
			return ban(ctx, s, args, t)
		}),
	}
	t.addFlags(cmd)
	return cmd
}

func (a *app) unbanCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "unban KEY",
		Short:   "Lift a key's bans",
		Long:    "Lift a key's bans. What it has used, its overrides and its blocks are kept." + keyHelp,
		Example: "  redislimit unban 203.0.113.9",
		Args:    namedArgs,
		RunE:    a.inSession(unban),
	}
}

func ban(ctx context.Context, s *session, args []string, t lifetime) (result, error) {
	if len(args) > 1 {
		if err := t.length.Set(args[1]); err != nil {
			return nil, usageError(err)
		}
	}
	// A ban is urgent and SCAN can be slow, so it runs only to find out how the key is spelled.
	spellings, _ := spellingsOf(args[0], s.keyReader("")) // find reports any error.
	s.noScan = len(spellings) == 1
	sub, err := s.find(ctx, "", args[0])
	if err != nil {
		return nil, err
	}
	s.noteRulesFor(sub)
	return s.setFor(ctx, sub, overrides.Override{Ban: true}, t, "Banned.")
}

func unban(ctx context.Context, s *session, args []string) (result, error) {
	sub, err := s.find(ctx, "", args[0])
	if err != nil {
		return nil, err
	}
	bans := filter(s.overridesOf(sub), func(o overrides.Override) bool { return o.Ban })
	for _, o := range bans {
		if o.Ban = false; o.N > 0 {
			err = s.store.Set(ctx, o)
		} else {
			err = s.store.Delete(ctx, o.Key, o.Limit)
		}
		if err != nil {
			return nil, err
		}
	}
	states, err := s.standings(ctx, sub.stored)
	if err != nil {
		return nil, err
	}
	if i := slices.IndexFunc(states, func(st standing) bool { return st.Blocked }); i >= 0 {
		s.note("Under limit %s the key is still %s. unblock lifts that.", states[i].Limit, states[i].status)
	}
	if len(bans) == 0 {
		return s.confirm(ctx, overrideChange{headline: fmt.Sprintf("Nothing to unban: %s has no ban.", s.spellAll(sub))})
	}
	return s.confirm(ctx, overrideChange{Changed: true, Removed: s.entries(bans), headline: "Unbanned."})
}
