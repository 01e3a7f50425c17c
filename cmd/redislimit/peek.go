package main

import (
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"github.com/redislimit/redislimit"
)

const keyHelp = `

KEY is an address, an API key or a customer's ID, or a key as this command
prints it. The rules say which; or write ip:, header:, identity: or raw: before
it. Put -- before a KEY that starts with a dash.`

func (a *app) peekCommand() *cobra.Command {
	return a.withStateFlags(&cobra.Command{
		Use:   "peek LIMIT KEY",
		Short: "Show what a key has used of one limit",
		Long:  "Show what a key has used of one limit, without charging it." + keyHelp,
		Example: `  redislimit peek login 203.0.113.9
  redislimit peek api "$API_KEY" --json`,
		Args: namedArgs,
		RunE: a.inSession(peek),
	})
}

func (a *app) withStateFlags(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().StringVar(&a.plan, "plan", "", "the key's `PLAN` in the rules")
	if cmd.Name() != "show" {
		cmd.Flags().StringVar(&a.member, "member", "", "the member `NAME` of the fair share whose pool is KEY")
	}
	return cmd
}

func peek(ctx context.Context, s *session, args []string) (result, error) {
	sub, found, err := s.lookUp(ctx, args)
	if err != nil {
		return nil, err
	}
	return s.report(ctx, sub, &keyReport{}, found)
}

// lookUp returns where KEY stands under LIMIT.
func (s *session) lookUp(ctx context.Context, args []string) (subject, []standing, error) {
	sub, err := s.findNamed(ctx, args)
	if err != nil {
		return sub, nil, err
	}
	found, err := s.standingsOf(ctx, sub)
	return sub, found, err
}

// standingsOf peeks at the states that SCAN found for a subject, and at the rules' own.
func (s *session) standingsOf(ctx context.Context, sub subject) ([]standing, error) {
	if s.noScan && len(s.definitionsFor(sub)) == 0 {
		return nil, fmt.Errorf("%w, so only a rules file that has the limit can say where it is stored", errNoScan)
	}
	if s.noScan && len(sub.secrets) > 0 {
		s.note(notAnAPIKey)
	}
	states := slices.Clone(sub.stored)
	for i := range states {
		states[i].member = sub.member
	}
	for _, def := range s.definitionsFor(sub) {
		for _, key := range sub.keys {
			if own := s.ownPlace(sub, key, def); own.state != "" && !slices.Contains(states, own) {
				states = append(states, own)
			}
		}
	}
	found, err := s.standings(ctx, states)
	for _, st := range found {
		if sub.member != "" && !st.pool {
			return nil, usageErrorf("--member is for a fair share, and limit %s is not one", st.Limit)
		}
		s.noteIfNotByRules(st)
	}
	slices.SortFunc(found, fullerFirst)
	return found, err
}

const notAnAPIKey = "The key was taken for an API key. If it is a customer's ID, write identity: or raw: before it."

func (s *session) isOwn(st standing) bool { return st.state == s.ownState(st.client(), st.Limit) }

func (s *session) noteIfNotByRules(st standing) {
	if st.inUse() && s.definition(st.Limit) != nil && !s.isOwn(st) {
		s.note("Redis holds limit %s in a form that the rules don't give. A service defines it differently, or once did.", st.Limit)
	}
}

// A keyReport is where a key stands under one limit. Its own fields are those of the first of its States.
type keyReport struct {
	Changed *bool  `json:"changed,omitempty"`
	Limit   string `json:"limit"`
	Key     string `json:"key"`
	*standing
	States []standing `json:"states"`
	Before []standing `json:"before,omitempty"`
	overrideReport

	headline string
}

// report leaves out idle states, unless there are no others.
func (s *session) report(ctx context.Context, sub subject, r *keyReport, found []standing) (result, error) {
	if ruled, known := s.ruledLimit(sub.keys[0], sub.limit); known && ruled.Algorithm() == redislimit.AlgorithmUnlimited {
		r.States = append(r.States, s.unlimitedStanding(sub.keys[0], ruled))
	}
	r.States = append(r.States, filter(found, standing.inUse)...)
	if len(r.States) == 0 {
		r.States = filter(found, s.isOwn)
	}
	if len(r.States) == 0 {
		r.States = append(r.States, found...)
	}
	return s.finish(ctx, sub, r)
}

// finish completes a report whose States are chosen.
func (s *session) finish(ctx context.Context, sub subject, r *keyReport) (_ result, err error) {
	r.Limit, r.Key = sub.limit, s.spell(sub.keys[0], sub.limit)
	s.spellKeys(r.States, sub.limit)
	s.spellKeys(r.Before, sub.limit)
	if len(r.States) > 0 {
		r.standing, r.Key = &r.States[0], r.States[0].Key
	}
	r.overrideReport, err = s.reportOverrides(ctx, s.overridesOf(sub))
	return r, err
}

func (r *keyReport) writeText(w io.Writer) {
	if r.headline != "" {
		fmt.Fprintln(w, r.headline)
	}
	if len(r.States) == 0 {
		fmt.Fprintf(w, "Redis holds nothing for %s under limit %s.\n", printable(r.Key), r.Limit)
	}
	for i, st := range r.States {
		if i > 0 {
			fmt.Fprintln(w)
		}
		st.writeText(w)
		for _, old := range r.Before {
			if old.stored == st.stored && old.inUse() {
				fmt.Fprintf(w, "before\tused %s; %s\n", old.usage(), old.status)
			}
		}
	}
	r.writeAfter(w)
}

// filter never returns nil.
func filter[T any](list []T, keep func(T) bool) []T {
	return slices.DeleteFunc(append([]T{}, list...), func(item T) bool { return !keep(item) })
}
