package main

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/overrides"
	"github.com/redislimit/redislimit/policy"
)

func (a *app) overrideCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "override",
		Short: "Change one key's numbers while services run",
		Long: `Change one key's numbers while services run. What the key has used is kept.
Overrides are in force in serve, and in services that use package overrides.`,
		Example: `  redislimit override set api acme 500 --for 7d --note "launch week"
  redislimit override list
  redislimit override rm api acme`,
		Args: cobra.NoArgs,
		RunE: needCommand,
	}
	cmd.AddCommand(a.overrideSetCommand(), a.exportCommand(), a.importCommand(), &cobra.Command{
		Use:     "list [LIMIT]",
		Short:   "List the overrides and bans in force",
		Example: "  redislimit override list api",
		Args:    namedArgs,
		RunE:    a.inSession(listOverrides),
	}, &cobra.Command{
		Use:     "rm LIMIT KEY",
		Short:   "Remove a key's override",
		Long:    "Remove a key's override." + keyHelp,
		Example: "  redislimit override rm api acme",
		Args:    namedArgs,
		RunE:    a.inSession(removeOverride),
	})
	return cmd
}

// A lifetime is when an override ends, and its note.
type lifetime struct {
	length durationFlag
	until  string
	note   string
}

func (t *lifetime) addFlags(cmd *cobra.Command) {
	cmd.Flags().StringVar(&t.until, "until", "", "end it at this `TIME`, such as 2030-01-04T18:00:00+01:00")
	cmd.Flags().StringVar(&t.note, "note", "", "`TEXT` for whoever sees it later")
}

// applyTo gives an override its end and its note.
func (t *lifetime) applyTo(o *overrides.Override, now time.Time) (err error) {
	o.Note = t.note
	switch {
	case t.length > 0 && t.until != "":
		return usageErrorf("give a duration or --until, not both")
	case t.length > 0:
		o.Until = now.Add(time.Duration(t.length))
	case t.until != "":
		if o.Until, err = parseTime(t.until); err != nil {
			return usageErrorf("--until: %w", err)
		}
	}
	return nil
}

// parseTime wants an offset, since the reader and the writer may be in different zones.
func parseTime(text string) (time.Time, error) {
	tidy := strings.Replace(strings.ToUpper(strings.TrimSpace(text)), " ", "T", 1)
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04Z07:00", "2006-01-02T15:04:05Z0700", "2006-01-02T15:04:05Z07"} {
		if t, err := time.Parse(layout, tidy); err == nil {
			return t, nil
		}
	}
	return time.Time{}, fmt.Errorf("%.60q is not a time with its offset, such as 2030-01-04T18:00:00Z or 2030-01-04T18:00+01:00", text)
}

// parseCount takes no commas or points, since 1,000 and 1.000 each have two meanings.
func parseCount(text string) (int64, error) {
	n, err := strconv.ParseInt(strings.ReplaceAll(strings.TrimSpace(text), "_", ""), 10, 64)
	if err != nil {
		return 0, fmt.Errorf("%.60q is not a whole number in plain digits, such as 5000 or 5_000", text)
	}
	return n, nil
}

func (a *app) overrideSetCommand() *cobra.Command {
	var t lifetime
	var maxText string
	cmd := &cobra.Command{
		Use:   "set LIMIT KEY N",
		Short: "Give a key another count under a limit",
		Long:  "Give a key the count N in the limit's own period, in place of any override it has." + keyHelp,
		Example: `  redislimit override set api "$API_KEY" 500 --max 1000 --for 7d
  redislimit override set monthly acme 2_000_000 --note "ticket 4711"`,
		Args: namedArgs,
		RunE: a.inSession(func(ctx context.Context, s *session, args []string) (result, error) {
			return setOverride(ctx, s, args, maxText, t)
		}),
	}
	cmd.Flags().StringVar(&maxText, "max", "0", "a bucket's burst or capacity, `M`; 0 scales it with N")
	cmd.Flags().Var(&t.length, "for", "end it after this long, such as 7d (default: never)")
	t.addFlags(cmd)
	return cmd
}

func setOverride(ctx context.Context, s *session, args []string, maxText string, t lifetime) (_ result, err error) {
	var o overrides.Override
	if o.N, err = parseCount(args[2]); err != nil {
		return nil, usageErrorf("N: %w", err)
	}
	if o.Max, err = parseCount(maxText); err != nil {
		return nil, usageErrorf("--max: %w", err)
	}
	sub, err := s.findNamed(ctx, args)
	if err != nil {
		return nil, err
	}
	if def := s.definition(sub.limit); def != nil && isPool(def.Limit) && len(sub.stored) == 0 && !slices.Contains(sub.keys, policy.GlobalKey) {
		return nil, usageErrorf("limit %s is a fair share, whose members have no numbers of their own; its pool is raw:%s", sub.limit, policy.GlobalKey)
	}
	o.Limit = sub.limit
	s.noteEffect(sub, o)
	return s.setFor(ctx, sub, o, t, "Set.")
}

// noteEffect tells where an override will do other than it says.
func (s *session) noteEffect(sub subject, o overrides.Override) {
	if slices.ContainsFunc(s.overridesOf(sub), func(old overrides.Override) bool { return old.Ban && old.Limit == "" }) {
		s.note("Warning: the key is banned, which wins over an override. unban lifts that.")
	}
	limit, known := s.ruledLimit(sub.keys[0], sub.limit)
	switch resized := limit.Resize(o.N, o.Max); {
	case !known:
	case limit.Algorithm() == redislimit.AlgorithmUnlimited || isSuspended(limit):
		s.note("Warning: it has no effect, since by the rules this key's limit is %s.", meaning(limit))
	case o.Max > 0 && !hasOwnMax(limit):
		s.note("Only a bucket has a max, so the key's limit becomes %s.", meaning(resized))
	default:
		s.note("By the rules, the key's limit becomes %s.", meaning(resized))
	}
}

// setFor stores an override under each of a subject's keys.
func (s *session) setFor(ctx context.Context, sub subject, o overrides.Override, t lifetime, headline string) (result, error) {
	if err := t.applyTo(&o, s.store.Now()); err != nil {
		return nil, err
	}
	keys := sub.overrideKeys()
	list := mapped(keys, func(key string) overrides.Override {
		o.Key = key
		return o
	})
	replaced := filter(s.overridesOf(sub), func(old overrides.Override) bool { return old.Limit == o.Limit })
	for _, o := range list {
		if err := s.store.Set(ctx, o); err != nil {
			return nil, asUsage(err)
		}
	}
	// A key that was concealed before may be known in the clear by now.
	if err := s.deleteAll(ctx, filter(replaced, func(old overrides.Override) bool { return !slices.Contains(keys, old.Key) })); err != nil {
		return nil, err
	}
	if len(sub.stored) == 0 && !s.noScan {
		s.note("Redis holds no usage for the key. It is idle, or the service knows it by another spelling.")
	}
	if len(sub.secrets) > 0 {
		s.note("The key may be an API key or a customer's ID. It is stored as a hash of each, never in the clear.")
	}
	return s.confirm(ctx, overrideChange{Changed: true, Set: s.entries(list), Removed: s.entries(replaced), headline: headline})
}

func (s *session) deleteAll(ctx context.Context, list []overrides.Override) error {
	for _, o := range list {
		if err := s.store.Delete(ctx, o.Key, o.Limit); err != nil {
			return err
		}
	}
	return nil
}

func removeOverride(ctx context.Context, s *session, args []string) (result, error) {
	sub, err := s.findNamed(ctx, args)
	if err != nil {
		return nil, err
	}
	list := filter(s.overridesOf(sub), func(o overrides.Override) bool { return o.Limit == sub.limit })
	if len(list) == 0 {
		return s.confirm(ctx, overrideChange{headline: fmt.Sprintf("Nothing to remove: %s has no override for limit %s.", s.spellAll(sub), sub.limit)})
	}
	if err := s.deleteAll(ctx, list); err != nil {
		return nil, err
	}
	return s.confirm(ctx, overrideChange{Changed: true, Removed: s.entries(list), headline: "Removed."})
}

// An overrideList is the overrides in force, and how many replicas follow them.
type overrideList struct {
	overrideReport
	Following int `json:"replicas_following"`
}

func listOverrides(ctx context.Context, s *session, args []string) (_ result, err error) {
	var sub subject
	if len(args) > 0 {
		if sub.limit, err = s.limitName(args[0]); err != nil {
			return nil, err
		}
		if err := s.checkLimit(ctx, sub.limit); err != nil {
			return nil, err
		}
	}
	replicas, err := s.store.Replicas(ctx)
	if err != nil {
		return nil, err
	}
	if replicas.Following == 0 {
		s.note(noFollowers, s.prefix)
	}
	return overrideList{overrideReport{s.entries(filter(s.store.All(), sub.covers)), s.notes}, replicas.Following}, nil
}

func (l overrideList) writeText(w io.Writer) {
	fmt.Fprintf(w, "%s, followed by %s.\n", count(len(l.Overrides), "override"), count(l.Following, "replica"))
	l.writeAfter(w)
}
