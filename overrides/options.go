package overrides

import (
	"cmp"
	"log/slog"
	"time"

	"github.com/redislimit/redislimit"
)

const maxTimeout = time.Minute

// An Option configures a [Store].
type Option func(*options)

type options struct {
	prefix  string
	logger  *slog.Logger
	timeout time.Duration
	noMark  bool
}

func resolve(opts []Option) (options, error) {
	o := options{prefix: "rl", timeout: 2 * time.Second}
	for i, apply := range opts {
		if apply == nil {
			return o, invalid("option %d is nil", i+1)
		}
		apply(&o)
	}
	o.logger, o.timeout = cmp.Or(o.logger, slog.Default()), min(o.timeout, maxTimeout)

	// A store takes the prefixes and timeouts that a limiter takes.
	limiter, err := redislimit.NewInMemory(redislimit.WithPrefix(o.prefix), redislimit.WithTimeout(o.timeout))
	if err != nil {
		return o, err
	}
	return o, limiter.Close()
}

// WithPrefix sets the start of the store's Redis keys. Give it the limiter's prefix, which is where the
// redislimit command looks. The default is "rl".
func WithPrefix(prefix string) Option { return func(o *options) { o.prefix = prefix } }

// WithLogger receives a line when the copy goes stale, when it is current again, and when Redis has lost
// overrides. The default, and nil, is [slog.Default].
func WithLogger(l *slog.Logger) Option { return func(o *options) { o.logger = l } }

// WithTimeout bounds one trip to Redis, whatever the client's own timeouts. The default is 2 s, and the
// most is a minute.
func WithTimeout(d time.Duration) Option { return func(o *options) { o.timeout = d } }

// WithoutMark keeps the store out of the count of [Store.Replicas]. It is for tools that edit overrides
// and serve no traffic.
func WithoutMark() Option { return func(o *options) { o.noMark = true } }
