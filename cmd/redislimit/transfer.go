package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/overrides"
)

// mostProblems is how many mistakes of an import are named.
const mostProblems = 20

func (a *app) exportCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "export",
		Short:   "Write all overrides and bans as CSV",
		Long:    "Write all overrides and bans as CSV or, with --json, as JSON. import reads either.",
		Example: "  redislimit override export > overrides.csv",
		Args:    namedArgs,
		RunE: a.inSession(func(_ context.Context, s *session, _ []string) (result, error) {
			return overridesFile{mapped(s.store.All(), func(o overrides.Override) entry {
				return entry{Key: spellExactly(o.Key), Limit: o.Limit, N: o.N, Max: o.Max, Ban: o.Ban, Until: o.Until, Note: o.Note}
			})}, nil
		}),
	}
}

func (a *app) importCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "import [FILE]",
		Short: "Set the overrides and bans in a file",
		Long: `Set the overrides and bans in a file, and leave the others as they are. The file
is checked whole before anything is written. Without FILE, or with -, it reads
standard input. It is what export writes, or CSV with any of these columns:

  key,limit,n,max,ban,until,note
  acme,api,500,1000,,2030-01-04T18:00:00Z,launch week
  203.0.113.9,,,,yes,,scraper`,
		Example: "  redislimit override import overrides.csv",
		Args:    namedArgs,
		RunE: a.inSession(func(ctx context.Context, s *session, args []string) (result, error) {
			name, input := "standard input", a.stdin
			if len(args) > 0 && args[0] != "-" {
				file, err := os.Open(args[0])
				if err != nil {
					return nil, err
				}
				defer file.Close()
				name, input = args[0], file
			}
			return importOverrides(ctx, s, name, input)
		}),
	}
}

func importOverrides(ctx context.Context, s *session, name string, input io.Reader) (result, error) {
	// Standard input may never end, and Ctrl-C doesn't interrupt a read.
	rows, err := within(ctx, noEnd, func(context.Context) ([]row, error) { return readOverridesFile(input) })
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	var list []overrides.Override
	if err == nil {
		list, err = s.checkRows(rows)
	}
	if err != nil {
		return nil, fmt.Errorf("nothing was imported from %s:\n%w", name, err)
	}
	// An override that ends while it is being written is of no use, and would fail the rest.
	live := filter(list, func(o overrides.Override) bool { return s.timeLeft(o) > time.Second })
	if ended := len(list) - len(live); ended > 0 {
		s.note("Left out, since the end has passed: %s.", count(ended, "override"))
	}
	if err := s.noteUnknownLimits(ctx, live); err != nil {
		return nil, err
	}
	if err := s.store.SetAll(ctx, live); errors.Is(err, overrides.ErrFull) {
		return nil, err
	} else if err != nil {
		return nil, fmt.Errorf("the import may be partly done, and is safe to repeat: %w", err)
	}
	return s.confirm(ctx, overrideChange{Changed: len(live) > 0, Imported: new(len(live)), headline: "Imported " + count(len(live), "override") + "."})
}

// noteUnknownLimits warns of names that may be mistyped. It refuses none, since an export must go back
// into an empty Redis.
func (s *session) noteUnknownLimits(ctx context.Context, list []overrides.Override) error {
	unknown := map[string]bool{}
	for _, o := range list {
		if o.Limit != "" && s.definition(o.Limit) == nil {
			unknown[o.Limit] = true
		}
	}
	if len(unknown) == 0 {
		return nil
	}
	inUse, err := s.limitsInUse(ctx)
	for _, name := range inUse {
		delete(unknown, name)
	}
	if len(unknown) > 0 {
		s.note("Warning: no rule or stored key was found for these limits: %s.", listNames(slices.Sorted(maps.Keys(unknown))))
	}
	return err
}

// checkRows turns rows into overrides, or names their mistakes.
func (s *session) checkRows(rows []row) (list []overrides.Override, err error) {
	var problems []string
	type id struct{ key, limit string }
	type source struct {
		override overrides.Override
		place    string
	}
	seen := map[id]source{}
	for _, r := range rows {
		made, err := s.overridesIn(r)
		for _, o := range made {
			if first, repeated := seen[id{o.Key, o.Limit}]; !repeated {
				list, seen[id{o.Key, o.Limit}] = append(list, o), source{o, r.place}
			} else if first.override != o {
				err = fmt.Errorf("%s gives this key and limit another override", first.place)
			}
		}
		if err != nil {
			problems = append(problems, r.place+": "+strings.TrimPrefix(err.Error(), redislimit.ErrInvalid.Error()+": "))
		}
		if len(problems) == mostProblems {
			break
		}
	}
	if len(problems) > 0 {
		return nil, errors.New(strings.Join(problems, "\n"))
	}
	return list, nil
}

// overridesIn returns a row's override for each spelling that the rules give its key.
func (s *session) overridesIn(r row) (list []overrides.Override, err error) {
	if r.err != nil {
		return nil, r.err
	}
	o := overrides.Override{N: r.N, Max: r.Max, Ban: r.Ban, Until: r.Until.UTC(), Note: r.Note}
	if r.Limit != "" {
		if o.Limit, err = s.limitName(r.Limit); err != nil {
			return nil, err
		}
	}
	spellings, err := spellingsOf(r.Key, s.keyReader(o.Limit))
	if err != nil {
		return nil, err
	}
	if s.rules == nil && len(spellings) > 1 {
		s.note("With no rules file, keys were taken as they are written. For an API key write header: before it, or give --rules.")
	}
	var sub subject
	sub.choose(spellings, func(string) bool { return false })
	for _, o.Key = range sub.overrideKeys() {
		list = append(list, o)
	}
	return list, o.Validate()
}
