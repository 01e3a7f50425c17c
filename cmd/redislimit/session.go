package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/overrides"
	"github.com/redislimit/redislimit/policy"
)

// A session is one command's view of Redis, with the rules if there are any.
type session struct {
	connection
	rules        *policy.Rules // or nil
	rulesFile    string
	plan, member string // from the flags

	noScan bool
	shapes map[stateName]shape
	notes  noteList
}

// A noteList is what a person should know besides a result.
type noteList []string

func (n noteList) writeText(w io.Writer) {
	for i, note := range n {
		if i == 0 {
			fmt.Fprintln(w)
		}
		fmt.Fprintln(w, printable(note))
	}
}

func (s *session) note(format string, args ...any) {
	if note := fmt.Sprintf(format, args...); !slices.Contains(s.notes, note) {
		s.notes = append(s.notes, note)
	}
}

// An action is the work of a command that uses Redis.
type action func(ctx context.Context, s *session, args []string) (result, error)

// inSession connects, runs the action and prints its result.
func (a *app) inSession(act action) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) (err error) {
		s := &session{rulesFile: a.rulesFile, plan: a.plan, member: a.member, shapes: map[stateName]shape{}, notes: noteList{}}
		if a.rulesFile != "" {
			if s.rules, err = a.loadRules(); err != nil {
				return err
			}
		}
		if err := s.checkPlan(); err != nil {
			return err
		}
		if s.connection, err = a.connect(cmd.Context()); err != nil {
			return err
		}
		defer s.close()
		r, err := act(cmd.Context(), s, args)
		if err != nil {
			return err
		}
		return a.print(r)
	}
}

func (s *session) checkPlan() error {
	if s.plan == "" {
		return nil
	}
	if s.rules == nil {
		return errNoRules
	}
	for _, def := range s.rules.Definitions() {
		if _, err := def.ForPlan("", s.plan); err != nil {
			return usageError(err)
		}
	}
	return nil
}

// definition returns nil if the rules have no limit of exactly this name.
func (s *session) definition(limit string) *policy.Definition {
	if s.rules != nil {
		if def, ok := s.rules.Definition(limit); ok && def.Limit.Name() == limit {
			return def
		}
	}
	return nil
}

// limitName returns the name that LIMIT stands for: as the rules declare it, or else as it was typed.
func (s *session) limitName(text string) (string, error) {
	text = strings.TrimSpace(text)
	if s.rules != nil {
		if def, ok := s.rules.Definition(text); ok {
			return def.Limit.Name(), nil
		}
	}
	return text, asUsage(redislimit.Unlimited(text).Validate())
}

// keyReader is that of a limit, or of all the limits if the rules don't have that one.
func (s *session) keyReader(limit string) keyReader {
	if def := s.definition(limit); def != nil {
		return def.Keys
	}
	if s.rules != nil {
		return s.rules.Keys
	}
	return nil
}

func (s *session) spell(key, limit string) string { return spell(key, s.keyReader(limit)) }

// shape returns false, with a note, for a state that can't be read.
func (s *session) shape(name stateName) (shape, bool) {
	found, ok := s.shapes[name]
	if !ok {
		var err error
		if found, err = name.shape(); err != nil {
			s.note("Redis also holds %s, which was left out: %v.", name, err)
		}
		s.shapes[name] = found
	}
	return found, found != shape{}
}

// tryScan is scan for commands that can do without.
func (s *session) tryScan(ctx context.Context, keys []string, limit string, visit func(stored)) error {
	if s.noScan {
		return nil
	}
	err := s.scan(ctx, keys, limit, func(page []stored) error {
		for _, found := range page {
			visit(found)
		}
		return nil
	})
	if s.noScan = errors.Is(err, errNoScan); s.noScan {
		s.note("Redis refuses SCAN, so limits and keys that the rules don't give were not looked for.")
		return nil
	}
	return err
}

// limitsInUse lists the limits under which Redis holds any key.
func (s *session) limitsInUse(ctx context.Context) ([]string, error) {
	found := map[string]bool{}
	err := s.tryScan(ctx, nil, "", func(st stored) { found[st.state.limitName()] = true })
	return slices.Sorted(maps.Keys(found)), err
}

// checkLimit is for a limit under which nothing was found, in case its name is mistyped. That is an error
// if there are rules. Without them the limit may just be idle.
func (s *session) checkLimit(ctx context.Context, limit string) error {
	if s.definition(limit) != nil || slices.ContainsFunc(s.store.All(), func(o overrides.Override) bool { return o.Limit == limit }) {
		return nil
	}
	names, err := s.limitsInUse(ctx)
	if err != nil || slices.Contains(names, limit) {
		return err
	}
	if s.rules == nil {
		if !s.noScan {
			s.note("Redis holds nothing for a limit named %q. Under the prefix %q it has %s.", limit, s.prefix, listNames(names))
		}
		return nil
	}
	var declared []string
	for _, def := range s.rules.Definitions() {
		declared = append(declared, def.Limit.Name())
	}
	return usageErrorf("unknown limit %q: %s has %s, and Redis has %s. For an idle limit that only code defines, give --rules=",
		limit, s.rulesFile, listNames(declared), listNames(names))
}

func listNames(names []string) string {
	const most = 20
	switch {
	case len(names) == 0:
		return "none"
	case len(names) > most:
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}
