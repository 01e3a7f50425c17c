package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/internal/duration"
	"github.com/redislimit/redislimit/policy"
)

// concurrentCalls is enough for the limiter to batch them.
const concurrentCalls = 128

// A standing is where a key stands against a limit. What depends on an unknown n is null.
type standing struct {
	Limit             string    `json:"limit"`
	Meaning           string    `json:"meaning"`
	StoredAs          stateName `json:"stored_as"`
	NumbersFrom       string    `json:"numbers_from"` // "rules", "override" or, if n is unknown, ""
	Key               string    `json:"key"`
	Member            string    `json:"member,omitempty"`
	Allowed           *bool     `json:"allowed"`
	Blocked           bool      `json:"blocked"`
	Banned            bool      `json:"banned"`
	Shadowed          bool      `json:"shadowed"`
	Unlimited         bool      `json:"unlimited"`
	Used              int64     `json:"used"`
	Remaining         *int64    `json:"remaining"`
	Max               *int64    `json:"max"`
	RetryAfterSeconds float64   `json:"retry_after_seconds"`
	ResetAfterSeconds float64   `json:"reset_after_seconds"`
	PeriodEnd         time.Time `json:"period_end,omitzero"`

	stored
	retryAfter, resetAfter time.Duration
	status                 string
	shadow, pool           bool
}

// ownState is where the rules keep a key's count. It is empty if they keep none.
func (s *session) ownState(key, limit string) stateName {
	def := s.definition(limit)
	if def == nil {
		return ""
	}
	ruled, _ := def.ForPlan(key, s.plan) // The plan has been checked.
	return nameOf(ruled)
}

// ruledLimit returns the limit that the rules give a key, and false if it depends on an unknown plan.
func (s *session) ruledLimit(key, limit string) (redislimit.Limit, bool) {
	def := s.definition(limit)
	if def == nil {
		return redislimit.Limit{}, false
	}
	ruled, _ := def.ForPlan(key, s.plan)
	_, hasOwn := def.Overrides[key]
	return ruled, s.plan != "" || len(def.Plans) == 0 || hasOwn || def.IsExempt(key) ||
		isPool(ruled) && key == policy.GlobalKey // A plan sets only a member's weight.
}

// numbersFor returns the limit that a state is held to, and who says so. It returns the probe and "" if
// nobody does.
func (s *session) numbersFor(st stored, probe redislimit.Limit) (limit redislimit.Limit, from string) {
	limit, from = probe, ""
	switch ruled, known := s.ruledLimit(st.client(), probe.Name()); {
	case nameOf(ruled) != st.state:
	case known:
		limit, from = ruled, "rules"
	default:
		s.note("The n of limit %s depends on the plan. Give --plan to peek or show.", probe.Name())
	}
	for _, o := range s.store.Of(st.key) {
		if o.Limit == limit.Name() && o.N > 0 && !isSuspended(limit) && (from != "" || o.Max > 0 || !hasOwnMax(limit)) {
			return limit.Resize(o.N, o.Max), "override"
		}
	}
	return limit, from
}

func isSuspended(limit redislimit.Limit) bool {
	n, _ := limit.Rate()
	return n == 0
}

// standings peeks at states, and leaves out those that can't be read.
func (s *session) standings(ctx context.Context, states []stored) ([]standing, error) {
	list := make([]standing, 0, len(states))
	var limits, peeked []redislimit.Limit
	for _, st := range states {
		shape, ok := s.shape(st.state)
		if !ok {
			continue
		}
		limit, from := s.numbersFor(st, shape.probe)
		meant := meaning(limit)
		if from == "" {
			meant = shape.description + "; n unknown"
		}
		list = append(list, standing{Limit: limit.Name(), Meaning: meant, StoredAs: st.state, NumbersFrom: from, stored: st, pool: isPool(limit)})
		if limits = append(limits, limit); isSuspended(limit) {
			limit = shape.probe // A suspended limit doesn't read Redis.
		}
		peeked = append(peeked, s.narrow(limit, st))
	}

	calls, ctx := errgroup.WithContext(ctx)
	calls.SetLimit(concurrentCalls)
	for i := range list {
		calls.Go(func() error {
			d, err := s.Peek(ctx, list[i].key, peeked[i])
			list[i].read(d, limits[i])
			s.applyBan(&list[i])
			return err
		})
	}
	return list, calls.Wait()
}

func (st *standing) read(d redislimit.Decision, limit redislimit.Limit) {
	known := st.NumbersFrom != ""
	st.Used, st.PeriodEnd, st.Blocked, st.shadow = d.Used, d.PeriodEnd.UTC(), d.Blocked, limit.IsShadow()
	st.resetAfter, st.ResetAfterSeconds = d.ResetAfter, d.ResetAfter.Seconds()
	if known {
		st.Allowed, st.Remaining, st.Max, st.Shadowed = new(true), new(d.Remaining), new(limit.Max()), d.Shadowed
	}
	switch {
	case d.Blocked:
		st.refuse("blocked for "+duration.Format(d.RetryAfter), d.RetryAfter)
	case isSuspended(limit) && !st.shadow:
		_, per := limit.Rate()
		st.refuse("refused, since n is 0", per)
	case st.Shadowed || isSuspended(limit):
		st.Shadowed, st.Remaining, st.status = true, new(int64(0)), "over the limit, which is in shadow"
	case !known:
		st.status = "not blocked"
	case !d.Allowed:
		st.refuse("refused for "+duration.Format(d.RetryAfter), d.RetryAfter)
	default:
		st.status = "allowed"
	}
}

func (st *standing) refuse(status string, wait time.Duration) {
	st.status, st.Allowed, st.Remaining = status, new(false), new(int64(0))
	st.retryAfter = max(st.retryAfter, wait)
	st.RetryAfterSeconds = st.retryAfter.Seconds()
}

func (s *session) applyBan(st *standing) {
	if def := s.definition(st.Limit); st.shadow || def != nil && def.IsExempt(st.client()) {
		return
	}
	var longest time.Duration
	for _, o := range append(s.store.Of(st.key), s.store.Of(st.member)...) {
		if o.Ban && (o.Limit == "" || o.Limit == st.Limit) {
			longest = max(longest, s.timeLeft(o))
		}
	}
	if st.Banned = longest > 0; st.Banned {
		status := "banned " + describeTerm(longest)
		if st.Blocked {
			status += ", and " + st.status
		}
		st.refuse(status, longest)
	}
}

// unlimitedStanding is for a key that the rules keep no count for.
func (s *session) unlimitedStanding(key string, limit redislimit.Limit) standing {
	st := standing{
		Limit: limit.Name(), Meaning: meaning(limit), NumbersFrom: "rules",
		Allowed: new(true), Unlimited: true, Remaining: new(limit.Max()), Max: new(limit.Max()), stored: stored{key: key}, status: "allowed",
	}
	s.applyBan(&st)
	return st
}

// spellKeys gives standings their keys as they are printed, for a command that names a limit or none.
func (s *session) spellKeys(list []standing, limit string) {
	for i, st := range list {
		list[i].Key = s.spell(st.key, limit)
		if st.member != "" {
			list[i].Member = s.spell(st.member, limit)
		}
	}
}

func (st standing) isRefused() bool { return st.Allowed != nil && !*st.Allowed }

// inUse reports whether Redis holds anything against the key.
func (st standing) inUse() bool { return st.Used > 0 || st.Blocked }

// fullness is the share of its limit that a key has used. One that is blocked counts as full, and one
// with an unknown n as nearly so, since it may be.
func (st standing) fullness() float64 {
	const nearlyFull = 0.9999
	share := nearlyFull
	if st.Max != nil {
		share = float64(st.Used) / float64(max(*st.Max, 1))
	} else if st.Used == 0 {
		share = 0
	}
	if st.isRefused() {
		return max(share, 1)
	}
	return share
}

func fullerFirst(a, b standing) int {
	return cmp.Or(cmp.Compare(b.fullness(), a.fullness()), cmp.Compare(b.Used, a.Used), cmp.Compare(b.retryAfter, a.retryAfter),
		cmp.Compare(a.key, b.key), cmp.Compare(a.StoredAs, b.StoredAs))
}

// usage is "3 of 5", or "3" if n is unknown.
func (st standing) usage() string {
	if st.Max == nil || st.Unlimited {
		return fmt.Sprint(st.Used)
	}
	return fmt.Sprintf("%d of %d", st.Used, *st.Max)
}

func (st standing) resetsIn() string {
	if st.resetAfter == 0 {
		return "-"
	}
	return duration.Format(st.resetAfter)
}

func (st standing) describeLimit() string {
	if st.NumbersFrom == "override" {
		return printable(st.Meaning) + ", by an override"
	}
	return printable(st.Meaning)
}

func (st standing) writeText(w io.Writer) {
	fmt.Fprintf(w, "limit\t%s: %s\nkey\t%s\n", st.Limit, st.describeLimit(), printable(st.Key))
	used := fmt.Sprint(st.Used)
	if st.Member != "" {
		fmt.Fprintf(w, "member\t%s\n", printable(st.Member))
		used += ", by the whole pool"
	}
	fmt.Fprintf(w, "status\t%s\n", st.status)
	if st.Unlimited {
		return
	}
	fmt.Fprintf(w, "used\t%s\n", used)
	if st.Max != nil {
		fmt.Fprintf(w, "remaining\t%d of %d\n", *st.Remaining, *st.Max)
	}
	if st.resetAfter > 0 {
		fmt.Fprintf(w, "resets in\t%s\n", st.resetsIn())
	}
}
