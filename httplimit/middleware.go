package httplimit

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/http"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/internal/adapter/admit"
)

var (
	errNoLimiter = errors.New("httplimit: the limiter is nil")
	errNoFunc    = errors.New("httplimit: the key or choose function is nil")
)

// Middleware charges each request one unit of limit, under the key that key
// gives for it. Otherwise it works as [MiddlewareFunc] does.
func Middleware(l *redislimit.Limiter, limit redislimit.Limit, key KeyFunc, opts ...Option) func(http.Handler) http.Handler {
	if key == nil {
		return MiddlewareFunc(l, nil, opts...)
	}
	g := newGate(l, opts)
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			k, err := key(r)
			if err != nil {
				if admit.CanRefuse(limit) {
					g.fail(w, r, err)
					return
				}
				g.logFault(r, err)
				k = ""
			}
			g.serve(w, r, next, []redislimit.Request{{Key: k, Limit: limit}})
		})
	}
}

// MiddlewareFunc charges each request to all the limits that choose gives for
// it, or to none if one of them refuses. With no limits the request passes.
//
// An admitted request waits out a LeakyBucket's Delay, and holds the permits of
// its Concurrency limits until the handler returns or panics. One whose context
// ends during the Delay never reaches the handler, and gets its units back.
//
// A request with an empty key fails with [ErrNoKey], unless that limit is Shadow
// or Unlimited. [WriteError] lists the replies to errors, choose's included.
func MiddlewareFunc(l *redislimit.Limiter, choose func(*http.Request) ([]redislimit.Request, error), opts ...Option) func(http.Handler) http.Handler {
	if choose == nil {
		choose = func(*http.Request) ([]redislimit.Request, error) { return nil, errNoFunc }
	}
	g := newGate(l, opts)
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			switch reqs, err := choose(r); {
			case err != nil:
				g.fail(w, r, err)
			case len(reqs) == 0:
				next.ServeHTTP(w, r)
			default:
				g.serve(w, r, next, reqs)
			}
		})
	}
}

// FromContext returns the decision that admitted a request, for the handler to
// read or to pass to [redislimit.Limiter.Settle]. With one limit it is that
// limit's own decision; with several, its Parts are in the order chosen. Under
// stacked middleware it comes from the innermost one that applied a limit.
func FromContext(ctx context.Context) (*redislimit.Decision, bool) {
	return admit.FromContext(ctx)
}

// A gate is what the two middlewares share: all that follows the choice of
// limits.
type gate struct {
	limiter   *redislimit.Limiter
	onRefusal func(http.ResponseWriter, *http.Request, redislimit.Decision) // nil for the default
	onError   func(http.ResponseWriter, *http.Request, error)               // nil for the default
	hidden    hiddenLimits
	logger    *slog.Logger // nil for slog.Default
}

func newGate(l *redislimit.Limiter, opts []Option) *gate {
	g := &gate{limiter: l}
	for _, opt := range opts {
		if opt != nil {
			opt(g)
		}
	}
	return g
}

func (g *gate) serve(w http.ResponseWriter, r *http.Request, next http.Handler, reqs []redislimit.Request) {
	if g.limiter == nil {
		g.fail(w, r, errNoLimiter)
		return
	}
	reqs, ok := admit.WaiveKeyless(reqs)
	if !ok {
		g.fail(w, r, ErrNoKey)
		return
	}
	ctx := r.Context()
	permit, d, err := admit.Decide(ctx, g.limiter, reqs)
	if err != nil {
		g.fail(w, r, err)
		return
	}
	defer permit.Release(ctx) //nolint:errcheck // Observers see the error, and the permit runs out by itself.

	if !d.Allowed {
		g.refuse(w, r, &d)
		return
	}
	if err := admit.WaitOut(ctx, g.limiter, &d); err != nil {
		g.fail(w, r, err)
		return
	}
	setHeaders(w.Header(), &d, g.hidden)
	next.ServeHTTP(w, r.WithContext(admit.NewContext(ctx, &d)))
}

func (g *gate) refuse(w http.ResponseWriter, r *http.Request, d *redislimit.Decision) {
	setHeaders(w.Header(), d, g.hidden)
	if g.onRefusal != nil {
		g.onRefusal(w, r, *d)
		return
	}
	refusalProblem(d, g.hidden).write(w)
}

func (g *gate) fail(w http.ResponseWriter, r *http.Request, err error) {
	g.logFault(r, err)
	if g.onError != nil {
		g.onError(w, r, err)
		return
	}
	WriteError(w, r, err)
}

// logFault logs an error that the reply doesn't explain. The limiter logs
// outages itself.
func (g *gate) logFault(r *http.Request, err error) {
	if errorProblem(err).Status == http.StatusInternalServerError {
		cmp.Or(g.logger, slog.Default()).ErrorContext(r.Context(), "httplimit: cannot apply the rate limit", "error", err)
	}
}
