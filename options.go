package redislimit

import (
	"cmp"
	"log/slog"
	"strings"
	"time"

	"github.com/redislimit/redislimit/internal/engine/decide"
)

const (
	longestPrefix  = 128
	longestTimeout = 24 * time.Hour
)

// An Option configures a [Limiter].
type Option func(*options) error

type options struct {
	prefix    string
	timeout   time.Duration
	mode      decide.Mode
	logger    *slog.Logger
	observers []Observer
	maxKeys   int
	clock     func() time.Time
	overrides Overrides

	undeclaredKeys *bool

	refusalAge time.Duration
	leaseUnits int64
	leaseAge   time.Duration
}

func resolve(opts []Option) (options, error) {
	o := options{prefix: "rl", timeout: 500 * time.Millisecond, maxKeys: 250_000}
	for i, apply := range opts {
		if apply == nil {
			return o, invalid("option %d is nil", i+1)
		}
		if err := apply(&o); err != nil {
			return o, err
		}
	}
	o.logger = cmp.Or(o.logger, slog.Default())
	return o, nil
}

// WithPrefix sets the start of every Redis key. Limiters share limits only under one prefix. The default
// is "rl".
func WithPrefix(prefix string) Option {
	return func(o *options) error {
		// A brace would move the hash tag from the user's key to the prefix.
		if prefix == "" || len(prefix) > longestPrefix || strings.ContainsAny(prefix, "{}") {
			return invalid("prefix is %.140q, want 1 to %d bytes without braces", prefix, longestPrefix)
		}
		o.prefix = prefix
		return nil
	}
}

// WithTimeout bounds one trip to Redis, queueing included, whatever the client's own timeouts. The
// default is 500 ms.
func WithTimeout(d time.Duration) Option {
	return func(o *options) error {
		if d <= 0 {
			return invalid("timeout is %v, want more than 0", d)
		}
		o.timeout = min(d, longestTimeout)
		return nil
	}
}

// WithFailureMode says what happens when Redis doesn't answer. The default is [FailClosed].
func WithFailureMode(m FailureMode) Option {
	return func(o *options) error {
		o.mode = m.mode
		if err := checkMode(o.mode); err != nil {
			return invalid("%v", err)
		}
		return nil
	}
}

// WithLogger receives a line when an outage starts and one when it ends, and at most one a minute about
// keys that Redis fails. The default, and nil, is [slog.Default].
func WithLogger(l *slog.Logger) Option {
	return func(o *options) error {
		o.logger = l
		return nil
	}
}

// WithObserver reports every call to o. It may be given several times.
func WithObserver(observer Observer) Option {
	return func(o *options) error {
		if observer == nil {
			return invalid("the observer is nil")
		}
		o.observers = append(o.observers, observer)
		return nil
	}
}

// WithMaxKeys bounds the keys that are kept in this process's memory. Past it, the one called least
// recently is forgotten. The default is 250,000.
func WithMaxKeys(n int) Option {
	return func(o *options) error {
		if n < 1 {
			return invalid("max keys is %d, want at least 1", n)
		}
		o.maxKeys = n
		return nil
	}
}

// WithUndeclaredKeys says whether a Cluster node gets one script for a whole batch, which is much
// faster than one for each slot. Such a script doesn't declare its keys, which Redis allows but discourages.
//
// By default it is on for Redis 6 to 8 and Valkey 7 and 8, whose slot migration is known to be safe for
// it. Even when it is on, a node must first show that it refuses a key that it doesn't own.
func WithUndeclaredKeys(on bool) Option {
	return func(o *options) error {
		o.undeclaredKeys = &on
		return nil
	}
}

// WithClock gives [NewInMemory] a clock to decide by, such as the timestamps of a log that is being
// replayed. Wait and the renewal of permits still sleep in real time.
func WithClock(now func() time.Time) Option {
	return func(o *options) error {
		if now == nil {
			return invalid("the clock is nil")
		}
		o.clock = now
		return nil
	}
}
