package main

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/spf13/cobra"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/internal/duration"
)

func (a *app) resetCommand() *cobra.Command {
	return a.withStateFlags(&cobra.Command{
		Use:     "reset LIMIT KEY",
		Short:   "Forget what a key has used, and lift any block",
		Long:    "Forget what a key has used of a limit, and lift any block or penalty." + keyHelp,
		Example: "  redislimit reset login 203.0.113.9",
		Args:    namedArgs,
		RunE:    a.inSession(reset),
	})
}

func (a *app) unblockCommand() *cobra.Command {
	return a.withStateFlags(&cobra.Command{
		Use:     "unblock LIMIT KEY",
		Short:   "Lift a key's block or penalty, and keep what it has used",
		Long:    "Lift a key's block or penalty under a limit, and keep what it has used." + keyHelp,
		Example: "  redislimit unblock login 203.0.113.9",
		Args:    namedArgs,
		RunE:    a.inSession(unblock),
	})
}

func (a *app) blockCommand() *cobra.Command {
	return a.withStateFlags(&cobra.Command{
		Use:   "block LIMIT KEY DURATION",
		Short: "Refuse a key under one limit for a while",
		Long: `Refuse a key under one limit for a while. DURATION is like 90s, 1h30m or 7d.
A longer block stays as it is; unblock lifts one. See also ban.` + keyHelp,
		Example: `  redislimit block guest 203.0.113.9 1h
  redislimit block api "$API_KEY" 7d`,
		Args: namedArgs,
		RunE: a.inSession(block),
	})
}

// A change is a call such as Limiter.Reset.
type change func(ctx context.Context, key string, limit redislimit.Limit) error

func reset(ctx context.Context, s *session, args []string) (result, error) {
	sub, before, err := s.lookUp(ctx, args)
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(before, func(st standing) bool { return st.member != "" && st.Used > 0 }) {
		s.note("A member's share starts afresh, and the pool keeps the units.")
	}
	return s.lift(ctx, sub, before, s.Reset, standing.inUse, "Reset.", "Nothing to reset.")
}

func unblock(ctx context.Context, s *session, args []string) (result, error) {
	sub, found, err := s.lookUp(ctx, args)
	if err != nil {
		return nil, err
	}
	before, err := withoutWholePools(found)
	if err != nil {
		return nil, err
	}
	return s.lift(ctx, sub, before, s.Unblock, func(st standing) bool { return st.Blocked }, "Unblocked.", "Nothing to unblock.")
}

// lift makes a change to a key's states. It has done something if any of them needed it.
func (s *session) lift(ctx context.Context, sub subject, before []standing, do change, needs func(standing) bool, done, notNeeded string) (result, error) {
	after, err := s.apply(ctx, before, do)
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(after, func(st standing) bool { return st.Banned }) {
		s.note("The key is still banned. unban lifts that.")
	}
	changed := filter(before, needs)
	if len(changed) == 0 {
		return s.report(ctx, sub, &keyReport{headline: notNeeded, Changed: new(false)}, after)
	}
	after = filter(after, func(st standing) bool {
		return st.inUse() || slices.ContainsFunc(changed, func(old standing) bool { return old.stored == st.stored })
	})
	return s.finish(ctx, sub, &keyReport{headline: done, Changed: new(true), Before: changed, States: after})
}

// apply makes a change to some states, and returns where they stand after it.
func (s *session) apply(ctx context.Context, before []standing, do change) ([]standing, error) {
	for _, st := range before {
		if err := do(ctx, st.key, s.narrow(s.shapes[st.state].probe, st.stored)); err != nil {
			return nil, err
		}
	}
	after, err := s.standings(ctx, mapped(before, func(st standing) stored { return st.stored }))
	slices.SortFunc(after, fullerFirst)
	return after, err
}

func block(ctx context.Context, s *session, args []string) (result, error) {
	d, err := duration.Parse(args[2])
	if err != nil {
		return nil, usageError(err)
	}
	sub, found, err := s.lookUp(ctx, args)
	if err != nil {
		return nil, err
	}
	before, err := s.statesToBlock(ctx, sub, found)
	if err != nil {
		return nil, err
	}
	after, err := s.apply(ctx, before, func(ctx context.Context, key string, limit redislimit.Limit) error {
		return s.Block(ctx, key, limit, d)
	})
	if err != nil {
		return nil, err
	}
	return s.finish(ctx, sub, &keyReport{headline: "Blocked.", Changed: new(true), Before: before, States: after})
}

// statesToBlock adds to an idle key's states those that other keys have under the limit, since that is
// where the service will look when the key calls.
func (s *session) statesToBlock(ctx context.Context, sub subject, found []standing) ([]standing, error) {
	def := s.definition(sub.limit)
	if def != nil && def.IsExempt(sub.keys[0]) {
		return nil, fmt.Errorf("a block would do nothing: the rules exempt this key from limit %q", sub.limit)
	}
	if !slices.ContainsFunc(found, func(st standing) bool { return st.Used > 0 && !st.pool }) {
		more, err := s.statesOfOthers(ctx, sub, found)
		if err != nil {
			return nil, err
		}
		found = append(found, more...)
		if len(sub.secrets) > 0 {
			s.note(notAnAPIKey)
		}
	}
	found, err := withoutWholePools(found)
	switch canRefuse := filter(found, func(st standing) bool { return !st.shadow }); {
	case err != nil:
		return nil, err
	case len(canRefuse) > 0:
		return canRefuse, nil
	case def == nil && len(found) == 0:
		return nil, fmt.Errorf("nothing was blocked: Redis holds nothing for limit %q, so only a rules file can say where its block belongs. ban needs neither", sub.limit)
	default:
		return nil, fmt.Errorf("a block would do nothing: for this key, limit %q is unlimited or in shadow", sub.limit)
	}
}

func (s *session) statesOfOthers(ctx context.Context, sub subject, found []standing) ([]standing, error) {
	def, states := s.definition(sub.limit), map[stored]bool{}
	err := s.tryScan(ctx, nil, sub.limit, func(other stored) {
		if def == nil || other.state != s.ownState(other.key, sub.limit) { // The rules' own are known.
			for _, key := range sub.keys {
				states[stored{key, other.state, sub.member}] = true
			}
		}
	})
	if err != nil {
		return nil, err
	}
	for _, st := range found {
		delete(states, st.stored)
	}
	return s.standings(ctx, slices.Collect(maps.Keys(states)))
}
