package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"time"

	"github.com/redislimit/redislimit/internal/duration"
	"github.com/redislimit/redislimit/overrides"
)

const (
	// noEnd is how long an override lasts that was given no end.
	noEnd = 36525 * 24 * time.Hour
	// A replica reads a change and reports it within a second. The rest is for one that is busy.
	replicaWait = 3 * time.Second
	replicaPoll = 50 * time.Millisecond
)

// An entry is an override as the command prints, exports and imports it.
type entry struct {
	Key   string    `json:"key"`
	Limit string    `json:"limit"`
	N     int64     `json:"n"`
	Max   int64     `json:"max"`
	Ban   bool      `json:"ban"`
	Until time.Time `json:"until,omitzero"`
	Note  string    `json:"note"`

	left time.Duration
}

func (s *session) entries(list []overrides.Override) []entry {
	return mapped(list, func(o overrides.Override) entry {
		return entry{s.spell(o.Key, o.Limit), o.Limit, o.N, o.Max, o.Ban, o.Until, o.Note, s.timeLeft(o)}
	})
}

func (s *session) timeLeft(o overrides.Override) time.Duration {
	if o.Until.IsZero() {
		return noEnd
	}
	return o.Until.Sub(s.store.Now())
}

func describeTerm(left time.Duration) string {
	if left >= noEnd {
		return "with no end"
	}
	return "for " + duration.Format(max(left, 0))
}

func (e entry) effect() string {
	numbers := fmt.Sprintf("n %d", e.N)
	if e.Max > 0 {
		numbers += fmt.Sprintf(", max %d", e.Max)
	}
	switch {
	case !e.Ban:
		return numbers
	case e.N > 0:
		return "ban, " + numbers
	}
	return "ban"
}

func writeEntries(w io.Writer, entries []entry) {
	fmt.Fprintln(w, "KEY\tLIMIT\tOVERRIDE\tUNTIL\tNOTE")
	for _, e := range entries {
		until := "no end"
		if !e.Until.IsZero() {
			until = fmt.Sprintf("%s (in %s)", e.Until.UTC().Format(time.RFC3339), duration.Format(max(e.left, 0)))
		}
		fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%s\n", printable(e.Key), cmp.Or(e.Limit, "(all)"), e.effect(), until, printable(e.Note))
	}
}

// An overrideReport ends a result: with the overrides that bear on it, and the session's notes.
type overrideReport struct {
	Overrides []entry  `json:"overrides"`
	Notes     noteList `json:"notes"`
}

const noFollowers = "Warning: no replica follows the overrides under the prefix %q, so none is in force. A service needs overrides.Open and WithOverrides."

func (s *session) reportOverrides(ctx context.Context, list []overrides.Override) (overrideReport, error) {
	if len(list) > 0 {
		replicas, err := s.store.Replicas(ctx)
		if err != nil {
			return overrideReport{}, err
		}
		if replicas.Following == 0 {
			s.note(noFollowers, s.prefix)
		}
	}
	return overrideReport{s.entries(list), s.notes}, nil
}

// writeAfter follows other text.
func (r overrideReport) writeAfter(w io.Writer) {
	if len(r.Overrides) > 0 {
		fmt.Fprintln(w)
		writeEntries(w, r.Overrides)
	}
	r.Notes.writeText(w)
}

// An overrideChange is what a command did to the overrides.
type overrideChange struct {
	Changed   bool     `json:"changed"`
	Set       []entry  `json:"set,omitempty"`
	Removed   []entry  `json:"removed,omitempty"`
	Imported  *int     `json:"imported,omitempty"`
	Following int      `json:"replicas_following"`
	InForce   int      `json:"replicas_in_force"`
	Notes     noteList `json:"notes"`

	headline string
}

// confirm waits a little for the replicas to report a change, and completes its result.
func (s *session) confirm(ctx context.Context, c overrideChange) (result, error) {
	for deadline := time.Now().Add(replicaWait); ; time.Sleep(replicaPoll) {
		replicas, err := s.store.Replicas(ctx)
		if err != nil {
			return nil, fmt.Errorf("the overrides are stored, but the replicas could not be counted: %w", err)
		}
		c.Following, c.InForce = replicas.Following, replicas.Current
		if !c.Changed || c.InForce == c.Following || time.Now().After(deadline) {
			break
		}
	}
	switch {
	case !c.Changed:
	case c.Following == 0:
		s.note(noFollowers, s.prefix)
	case c.InForce < c.Following:
		s.note("Warning: the others have not reported it. They are cut off or busy, or stopped in the last ten seconds.")
	}
	c.Notes = s.notes
	return c, nil
}

func (c overrideChange) writeText(w io.Writer) {
	fmt.Fprint(w, c.headline)
	if c.Changed && c.Following > 0 {
		fmt.Fprintf(w, " In force on %d of %s.", c.InForce, count(c.Following, "replica"))
	}
	fmt.Fprintln(w)
	if len(c.Set) > 0 {
		writeEntries(w, c.Set)
	}
	if len(c.Removed) > 0 {
		if len(c.Set) > 0 {
			fmt.Fprintln(w, "\nIt replaces:")
		}
		writeEntries(w, c.Removed)
	}
	c.Notes.writeText(w)
}
