package overrides

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"time"

	"github.com/redislimit/redislimit"
)

// writeBatch is how many overrides one script sets, which keeps it to a millisecond or two.
const writeBatch = 100

// ErrFull is a Set that would take the store past [MaxOverrides]. It is also a [redislimit.ErrInvalid].
var ErrFull = invalid("there is no room for more than %d overrides", MaxOverrides)

// Set stores an override, in place of any other with the same Key and Limit. It is in force on this
// replica when Set returns, and on the others within a second. An Until that has passed is an error.
// After [redislimit.ErrUnavailable] or the context's error, it may have been stored.
func (s *Store) Set(ctx context.Context, o Override) error { return s.SetAll(ctx, []Override{o}) }

// SetAll is Set for many overrides, of which the later wins where two have the same Key and Limit. It
// checks them all, and that there is room, before it writes any. It writes them in batches, so an outage
// can leave some stored; calling it again is safe.
func (s *Store) SetAll(ctx context.Context, list []Override) error {
	if s.closed.Load() {
		return redislimit.ErrClosed
	}
	if err := s.check(ctx, list); err != nil {
		return err
	}
	horizon := s.Now().Add(century)
	for batch := range slices.Chunk(list, writeBatch) {
		var changes []any
		for _, o := range batch {
			if o.Until.After(horizon) {
				o.Until = time.Time{}
			}
			changes = append(changes, o.id(), o.record(), endInMilliseconds(o.Until))
		}
		if err := s.write(ctx, changes...); err != nil {
			return err
		}
	}
	return nil
}

func (s *Store) check(ctx context.Context, list []Override) error {
	blame := func(i int, err error) error {
		if len(list) == 1 {
			return err
		}
		return fmt.Errorf("override %d: %w", i+1, err)
	}
	for i, o := range list {
		if err := o.Validate(); err != nil {
			return blame(i, err)
		}
	}
	if len(list) == 1 && list[0].Until.IsZero() {
		return nil // It needs no clock, and the script checks for room.
	}

	if err := s.refresh(ctx); err != nil {
		return err
	}
	now := s.Now()
	for i, o := range list {
		if o.endedBy(now) {
			return blame(i, invalid("the override ends at %v, and Redis's clock shows %v",
				o.Until.UTC().Format(time.RFC3339), now.UTC().Format(time.RFC3339)))
		}
	}
	if len(list) > writeBatch && s.countWith(list) > s.capacity {
		return ErrFull
	}
	return nil
}

// countWith is how many overrides there would be with these.
func (s *Store) countWith(list []Override) int {
	ids := map[[2]string]bool{}
	for e := range s.inForce(s.table.Load().all) {
		ids[[2]string{e.source.Key, e.limit}] = true
	}
	for _, o := range list {
		ids[[2]string{storedKey(o.Key), o.Limit}] = true
	}
	return len(ids)
}

// endInMilliseconds rounds up, so that Redis removes nothing that is still in force.
func endInMilliseconds(until time.Time) int64 {
	if until.IsZero() {
		return 0
	}
	return until.Add(time.Millisecond - 1).UnixMilli()
}

// Delete removes the override or ban of a key under a limit, if there is one. An empty limit is the key's
// ban under all limits. It takes effect as Set does.
func (s *Store) Delete(ctx context.Context, key, limit string) error {
	if s.closed.Load() {
		return redislimit.ErrClosed
	}
	if err := validateID(key, limit); err != nil {
		return err
	}
	o := Override{Key: key, Limit: limit}
	return s.write(ctx, o.id(), "", 0)
}

// sweep removes a few overrides that have ended, and reports whether there may be more. Otherwise a large
// set could stay until its key expires, and freeing it all at once would stall Redis.
func (s *Store) sweep(ctx context.Context) (more bool) {
	before := *s.caughtUp.Load()
	return s.write(ctx) == nil && *s.caughtUp.Load() != before
}

// write runs write.lua, and brings the result into the copy.
func (s *Store) write(ctx context.Context, changes ...any) error {
	reply, err := s.run(ctx, writeScript, overridesKey, append([]any{rand.Text(), s.capacity, history}, changes...)...)
	if err != nil {
		return err
	}
	switch reply.Val() {
	case int64(1):
		return s.refresh(ctx)
	case int64(0):
		return ErrFull
	default:
		return unavailable(errBadReply)
	}
}
