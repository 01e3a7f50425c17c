// Package replay runs an access log through rules, on the log's own clock.
//
// One goroutine reads lines, asks the rules what each costs, and sorts them by
// time. Meanwhile others decide and count the batch before.
package replay

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/redislimit/redislimit/cmd/redislimit/internal/accesslog"
	"github.com/redislimit/redislimit/policy"
)

const (
	// Servers log a request when it ends, some with the time that it began, so
	// lines are held back and sorted. This many can overtake a line harmlessly.
	reorderWindow = 50_000
	// A line that is still behind the clock counts as arriving now if it is this
	// close. Older ones are left out: they would all fall on one instant.
	maxLateness = time.Minute

	batchSize        = reorderWindow / 2
	linesPerProgress = 1000
)

// A run is the state of one replay.
type run struct {
	log     *accesslog.Reader
	rules   *policy.Rules // once started, less what the log has too little for
	report  Report
	now     time.Time // never goes back, which the limiter would take for a clock step
	held    []*call
	sawHost bool

	// These belong to the batch that is being decided, while there is one.
	deciding   sync.WaitGroup
	partitions partitions // nil until started
	tally      *tally
	failure    error
}

// Run replays log. It calls progress now and then with the number of lines read.
// If reading fails midway, it returns the error with a report of the lines before.
func Run(ctx context.Context, rules *policy.Rules, log io.Reader, fields accesslog.Fields, progress func(lines int)) (*Report, error) {
	reader, err := accesslog.NewReader(log, fields, headersOf(rules))
	if err != nil {
		return nil, err
	}
	r := &run{log: reader, rules: rules, tally: newTally(rules)}
	defer func() {
		r.deciding.Wait()
		r.partitions.close()
	}()

	for lines := 1; ctx.Err() == nil; lines++ {
		entry, err := reader.Read()
		if bad, ok := errors.AsType[*accesslog.LineError](err); ok {
			r.report.Unreadable.add(bad.Line, bad.Cause)
		} else if err != nil {
			return r.finish(ctx, err)
		} else if err := r.hold(ctx, &entry); err != nil {
			return nil, err
		}
		if lines%linesPerProgress == 0 {
			progress(lines)
		}
	}
	return nil, ctx.Err()
}

// start waits for the first entry, which shows what the log records.
func (r *run) start() (err error) {
	if r.partitions == nil {
		r.rules, r.report.Skipped = withoutUnknowable(r.rules, r.log)
		r.partitions, err = newPartitions(r.rules)
	}
	return err
}

func (r *run) hold(ctx context.Context, e *accesslog.Entry) error {
	if err := r.start(); err != nil {
		return err
	}
	r.sawHost = r.sawHost || e.Host != ""
	c, err := newCall(ctx, r.rules, e)
	if err != nil {
		r.report.Rejected.add(e.Line, err.Error())
		return nil
	}
	if r.held = append(r.held, c); len(r.held) < reorderWindow+batchSize {
		return nil
	}
	return r.release(ctx, batchSize)
}

// release starts to decide the n earliest calls that are held, once the batch
// before them is done.
func (r *run) release(ctx context.Context, n int) error {
	slices.SortFunc(r.held, func(a, b *call) int { return cmp.Or(a.at.Compare(b.at), cmp.Compare(a.line, b.line)) })
	batch := make([]*call, 0, n)
	for _, c := range r.held[:n] {
		if r.now.Sub(c.at) > maxLateness {
			r.report.OutOfOrder.add(c.line, "its time is far behind the lines before it")
			continue
		}
		if c.at.After(r.now) {
			r.now = c.at
		}
		c.at = r.now
		batch = append(batch, c)
	}
	r.held = slices.Delete(r.held, 0, n)

	if err := r.wait(); err != nil {
		return err
	}
	r.deciding.Go(func() {
		r.failure = r.partitions.decide(ctx, batch)
		for _, c := range batch {
			r.tally.add(c)
		}
	})
	return nil
}

func (r *run) wait() error {
	r.deciding.Wait()
	return r.failure
}

func (r *run) finish(ctx context.Context, readErr error) (*Report, error) {
	// An interrupt also ends the program that feeds a pipe, which looks like the end of the log.
	if err := cmp.Or(ctx.Err(), r.start(), r.release(ctx, len(r.held)), r.wait()); err != nil {
		return nil, err
	}
	r.report.Counts = r.tally.counts()
	r.report.OtherMessages, r.report.UnseenFields = r.log.OtherMessages(), r.log.UnseenFields()
	if !r.sawHost {
		r.report.Skipped = append(r.report.Skipped, skipsForHosts(r.rules)...)
	}
	if errors.Is(readErr, io.EOF) {
		readErr = nil
	}
	return &r.report, readErr
}
