package overrides

import (
	"context"
	"errors"
	"time"
)

const (
	pollInterval  = 500 * time.Millisecond
	sweepInterval = time.Minute
	pageSize      = 500
	// history is how many changes back Redis remembers removals. A replica that is further behind loads
	// everything again. It is part of the stored format.
	history = 20_000
	// maxLoads bounds the tries of one refresh, in case Redis keeps losing its data.
	maxLoads = 3
)

var (
	errHistoryLost = errors.New("the overrides in Redis were lost while they were being read")
	errTooFarBack  = errors.New("the overrides in Redis change faster than they can be read")
)

// A position is how far a copy has read. The zero position has read nothing.
type position struct {
	token   string // of the newest write that the copy knows of
	version int64
}

// A page is the reply of read.lua.
type page struct {
	newest           position
	inHistory        bool
	reached          int64
	records, removed []string
}

// follow keeps the copy current until ctx ends.
func (s *Store) follow(ctx context.Context) {
	ticker := time.NewTicker(pollInterval)
	defer ticker.Stop()
	nextSweep := time.Now().Add(sweepInterval)
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		s.clock.tick()
		if s.refresh(ctx) != nil {
			continue
		}
		if time.Now().After(nextSweep) && !s.sweep(ctx) {
			nextSweep = time.Now().Add(sweepInterval)
		}
		s.renewMark(context.WithoutCancel(ctx)) // Close must know which mark to remove.
	}
}

// refresh brings into the copy all that Redis held when it was called. Concurrent calls share their trips.
func (s *Store) refresh(ctx context.Context) error {
	before := s.refreshesStarted.Load()
	select {
	case s.refreshing <- struct{}{}:
		defer func() { <-s.refreshing }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if s.lastFinished > before {
		return s.Err()
	}
	number := s.refreshesStarted.Add(1)
	err := s.update(ctx)
	if err == nil {
		s.caughtUp.Store(new(s.position))
	}
	if err == nil || ctx.Err() == nil { // A caller that gave up has learnt nothing about Redis.
		s.lastFinished = number
		s.setErr(err)
	}
	return err
}

func (s *Store) setErr(err error) {
	switch old := s.stale.Swap(&err); {
	case err != nil && (old == nil || *old == nil):
		s.logger.Warn("redislimit: can't read the overrides; those already loaded stay in force", "error", err)
	case err == nil && old != nil && *old != nil:
		s.logger.Info("redislimit: the overrides are current again")
	}
}

// update reads the changes since the copy's position or, if Redis can't give those, everything.
func (s *Store) update(ctx context.Context) error {
	if s.position.token == "" {
		return s.load(ctx)
	}
	err := s.read(ctx, s.position, func(p page) {
		s.table.Store(s.apply(s.table.Load(), p))
		s.position = position{p.newest.token, p.reached}
	})
	if !needsLoad(err) {
		return err
	}
	had := s.count()
	if err := s.load(ctx); err != nil {
		return err
	}
	if had > 0 && errors.Is(err, errHistoryLost) {
		s.logger.Warn("redislimit: Redis has lost overrides, as after a flush or a failover; this replica now has what Redis has",
			"before", had, "now", s.count())
	}
	return nil
}

func needsLoad(err error) bool {
	return errors.Is(err, errHistoryLost) || errors.Is(err, errTooFarBack)
}

// load replaces the copy. The old one stays in force until the new one is whole.
func (s *Store) load(ctx context.Context) (err error) {
	for range maxLoads {
		loaded, at := newTable(minBuckets), position{}
		err = s.read(ctx, position{}, func(p page) { loaded, at = s.apply(loaded, p), p.newest })
		if err == nil {
			s.table.Store(loaded)
			s.position = at
		}
		if !needsLoad(err) {
			return err
		}
	}
	return unavailable(err)
}

// read passes on pages of changes until it has reached the newest.
func (s *Store) read(ctx context.Context, from position, visit func(page)) error {
	removalsSince := from.version
	for {
		p, err := s.readPage(ctx, from)
		if err != nil {
			return err
		}
		if from.token == "" {
			removalsSince = p.newest.version // An empty copy has no use for earlier ones.
		}
		if p.newest.version-removalsSince > history {
			return errTooFarBack
		}
		if !p.inHistory {
			return errHistoryLost
		}
		visit(p)
		if p.reached >= p.newest.version {
			return nil
		}
		from, removalsSince = position{p.newest.token, p.reached}, max(removalsSince, p.reached)
	}
}

func (s *Store) readPage(ctx context.Context, from position) (page, error) {
	sent := time.Now()
	reply, err := s.run(ctx, readScript, overridesKey, from.token, from.version, pageSize)
	if err != nil {
		return page{}, err
	}
	values, _ := reply.Slice() // Any other reply has none of the values.
	r := &replyReader{values: values}
	now := next[int64](r)
	p := page{
		newest:    position{token: next[string](r), version: next[int64](r)},
		inHistory: next[int64](r) == 1,
		reached:   next[int64](r),
		records:   r.strings(),
		removed:   r.strings(),
	}
	if r.failed {
		return page{}, unavailable(errBadReply)
	}
	s.clock.observe(now, sent, time.Now())
	return p, nil
}

// apply makes a page's changes, and returns the table to use from now on.
func (s *Store) apply(t *table, p page) *table {
	for _, member := range p.removed {
		o, _ := parseMember(member) // An unreadable ID is not in the table.
		t.remove(o.Key, o.Limit)
	}
	unreadable := 0
	for _, member := range p.records {
		o, err := parseMember(member)
		if err != nil || o.Validate() != nil {
			t.remove(o.Key, o.Limit)
			unreadable++
			continue
		}
		ends := o.Until.UnixMicro()
		if o.Until.IsZero() {
			ends = s.clock.recent.Load() + century.Microseconds()
		}
		t = t.put(newEntry(&o, ends))
	}
	if unreadable > 0 {
		s.logger.Warn("redislimit: ignoring overrides that this release can't read", "count", unreadable)
	}
	return t
}
