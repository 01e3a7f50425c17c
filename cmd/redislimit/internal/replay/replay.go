// Package replay runs an access log through rules, on the log's own clock.
package replay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"io"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/cmd/redislimit/internal/accesslog"
	"github.com/redislimit/redislimit/httplimit"
	"github.com/redislimit/redislimit/policy"
)

const (
	// Servers log a request when it ends, some with the time that it began, so
	// lines are held back and sorted. This many can overtake a line harmlessly.
	reorderWindow = 50_000
	// A line that is still behind the clock counts as arriving now if it is this
	// close. Older ones are left out: they would all fall on one instant.
	maxLateness = time.Minute
)

// A call is a line that is ready for the limiter.
type call struct {
	at      time.Time
	line    int
	client  string
	charges []redislimit.Request

	refused   bool
	overLimit uint64 // a bit for each charge that didn't fit, in shadow or not
}

// A run is the state of one replay.
type run struct {
	rules *policy.Rules
	lanes lanes
	now   time.Time // never goes back, which the limiter would take for a clock step
	held  []call
	tally *tally
}

// Run replays log. It calls progress now and then with the number of lines read.
// If reading fails midway, it returns the error with a report of the lines before.
func Run(ctx context.Context, rules *policy.Rules, log io.Reader, progress func(lines int)) (*Report, error) {
	reader, err := accesslog.NewReader(log)
	if err != nil {
		return nil, err
	}
	r := &run{tally: newTally(rules)}
	r.rules = rules.Without(r.tally.skip)
	if r.lanes, err = newLanes(r.rules); err != nil {
		return nil, err
	}
	defer r.lanes.close()

	for lines := 1; ; lines++ {
		entry, err := reader.Read()
		if bad, ok := errors.AsType[*accesslog.LineError](err); ok {
			r.tally.Unreadable.add(*bad)
		} else if err != nil {
			return r.finish(ctx, err)
		} else if err := r.hold(ctx, entry); err != nil {
			return nil, err
		}
		if lines%1000 == 0 {
			if err := ctx.Err(); err != nil {
				return nil, err
			}
			progress(lines)
		}
	}
}

func (r *run) finish(ctx context.Context, readErr error) (*Report, error) {
	if err := r.release(ctx, len(r.held)); err != nil {
		return nil, err
	}
	if errors.Is(readErr, io.EOF) {
		readErr = nil
	}
	return r.tally.report(), readErr
}

func (r *run) hold(ctx context.Context, e accesslog.Entry) error {
	addr, client := e.Addr, httplimit.IPKey(e.Addr)
	if !addr.IsValid() {
		client = strings.Clone(strings.ToLower(e.Client))
		addr = standIn(client)
	}
	host := cmp.Or(e.URL.Host, e.Host)
	charges, err := r.rules.Requests(&http.Request{Method: e.Method, Host: host, URL: e.URL, RemoteAddr: addr.String()})
	if err != nil {
		return fmt.Errorf("line %d: %w", e.Line, err)
	}
	r.tally.sawHost = r.tally.sawHost || e.Host != ""
	r.held = append(r.held, call{at: e.Time, line: e.Line, client: client, charges: charges})
	if len(r.held) < 2*reorderWindow {
		return nil
	}
	return r.release(ctx, reorderWindow)
}

// standIn gives a client that was logged by name a /64 of its own, in the
// private range fd00::/8.
func standIn(hostName string) netip.Addr {
	hash := fnv.New64a()
	hash.Write([]byte(hostName))
	var addr [16]byte
	copy(addr[:], hash.Sum(nil))
	addr[0] = 0xfd
	return netip.AddrFrom16(addr)
}

// release decides the n earliest calls that are held.
func (r *run) release(ctx context.Context, n int) error {
	slices.SortFunc(r.held, func(a, b call) int { return cmp.Or(a.at.Compare(b.at), cmp.Compare(a.line, b.line)) })
	due := r.held[:0]
	for _, c := range r.held[:n] {
		if r.now.Sub(c.at) > maxLateness {
			r.tally.OutOfOrder.add(accesslog.LineError{Line: c.line, Cause: "its time is far behind the lines before it"})
			continue
		}
		if c.at.After(r.now) {
			r.now = c.at
		}
		c.at = r.now
		due = append(due, c)
	}
	if err := r.lanes.decide(ctx, due); err != nil {
		return err
	}
	for i := range due {
		r.tally.add(&due[i])
	}
	r.held = slices.Delete(r.held, 0, n)
	return nil
}
