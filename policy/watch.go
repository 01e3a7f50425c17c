package policy

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"sync/atomic"
	"time"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/httplimit"
)

// Reading the file by its path, again and again, sees every kind of swap on every
// file system. Change events miss a symlink swapped further up the path.
const pollInterval = 250 * time.Millisecond

// A Watcher holds the latest good rules of a file. It is safe for concurrent use.
type Watcher struct {
	path   string
	logger *slog.Logger
	status atomic.Pointer[status]
}

type status struct {
	rules *Rules
	err   error
}

// Watch loads the rules file at path, then reloads it within a second of each
// change until ctx ends. The file may be rewritten, or swapped by a rename or a
// symlink. What keys have used is kept, since the limiter holds it.
//
// A version that is unreadable or invalid leaves the old rules in force, and
// logger is told why. So does one that lacks YAML's end marker, a line of "...",
// if the rules in force have it. A nil logger is [slog.Default].
func Watch(ctx context.Context, path string, logger *slog.Logger) (*Watcher, error) {
	first := readVersion(path)
	if first.err != nil {
		return nil, first.err
	}
	rules, err := parse(path, first.data)
	if err != nil {
		return nil, err
	}
	w := &Watcher{path: path, logger: cmp.Or(logger, slog.Default())}
	w.status.Store(&status{rules: rules})
	if info, err := os.Stat(path); err != nil || info.Mode().IsRegular() { // A pipe can be read only once.
		go w.poll(ctx, first)
	}
	return w, nil
}

// Rules returns the rules now in force. Call it for each piece of work, rather
// than keeping the result.
func (w *Watcher) Rules() *Rules { return w.status.Load().rules }

// Err returns why the file's latest version is not in force, or nil if it is.
func (w *Watcher) Err() error { return w.status.Load().err }

// Middleware is [Rules.Middleware] for the rules in force at each request.
func (w *Watcher) Middleware(l *redislimit.Limiter, opts ...httplimit.Option) func(http.Handler) http.Handler {
	return httplimit.MiddlewareFunc(l, func(r *http.Request) ([]redislimit.Request, error) {
		return w.Rules().Requests(r)
	}, opts...)
}

// Choose is [Rules.Choose] for the rules now in force.
func (w *Watcher) Choose(ctx context.Context, c Call) ([]redislimit.Request, error) {
	return w.Rules().Choose(ctx, c)
}

// A version is the outcome of one read of the file.
type version struct {
	data []byte
	err  error
}

func readVersion(path string) (v version) {
	v.data, v.err = readFile(path)
	return v
}

func (v version) same(other version) bool {
	if v.err != nil || other.err != nil {
		return fmt.Sprint(v.err) == fmt.Sprint(other.err)
	}
	return bytes.Equal(v.data, other.data)
}

// poll considers each version once two reads in a row agree on it, which gives
// a writer time to finish.
func (w *Watcher) poll(ctx context.Context, last version) {
	ticks := time.Tick(pollInterval)
	for pending := false; ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
		switch v := readVersion(w.path); {
		case !v.same(last):
			last, pending = v, true
		case pending:
			w.consider(ctx, last)
			pending = false
		}
	}
}

func (w *Watcher) consider(ctx context.Context, v version) {
	rules, err := w.successor(v)
	if err != nil {
		w.status.Store(&status{w.Rules(), err})
		w.logger.ErrorContext(ctx, "policy: keeping the old rules", "file", w.path, "error", err)
		return
	}
	w.status.Store(&status{rules: rules})
	w.logger.InfoContext(ctx, "policy: reloaded the rules", "file", w.path, "limits", len(rules.limits), "routes", len(rules.routes))
}

// successor returns the rules of v, if they can take the place of those in force.
func (w *Watcher) successor(v version) (*Rules, error) {
	if v.err != nil {
		return nil, v.err
	}
	next, err := parse(w.path, v.data)
	if err != nil {
		return nil, err
	}
	if w.Rules().hasEndMarker && !next.hasEndMarker {
		return nil, &Error{w.path, []Problem{{Cause: `the file has lost its end marker, so it may be half-written: if it is whole, end it with a line of "..."`}}}
	}
	return next, nil
}
