package redislimit

import (
	"time"

	"github.com/redislimit/redislimit/internal/engine/script"
)

// WithLease lets Allow, AllowN and an AllowAll of one key and limit pay for up to units of a hot key at
// once, and hand them out for up to maxAge without asking Redis. Unused units then go back. It applies to
// [TokenBucket], [FixedWindow] and [Quota] limits that have no penalty, and tracks up to [WithMaxKeys] keys.
//
// It never admits more than the limit: a window's lease ends with the window, and a bucket counts leased
// units as if they were all used at the lease's end. What is given up:
//   - A call may be refused though it would fit, by the units that other replicas hold: for each,
//     at most units and at most a tenth of the limit's Max. A bucket also holds back what it drains in
//     maxAge, up to another tenth. While other leases on it run, unused units drain as if used.
//   - A leased call's numbers are estimates, from the time of the lease.
//   - Another replica's Block or Reset, or an outage, is seen up to maxAge late.
//   - A replica that crashes loses the units it held.
func WithLease(units int64, maxAge time.Duration) Option {
	return func(o *options) error {
		if err := checkCount("the lease's units", units, 1, script.MostUnits); err != nil {
			return invalid("%v", err)
		}
		if err := checkPeriod("the lease's max age", maxAge, shortestPeriod); err != nil {
			return invalid("%v", err)
		}
		o.leaseUnits, o.leaseAge = units, maxAge
		return nil
	}
}

// WithRememberedRefusals repeats a refusal without asking Redis, until its RetryAfter is over and for at
// most maxAge, so that a flood costs Redis almost nothing. It never admits more. What is given up: room
// that another replica makes with Reset or Settle is seen up to maxAge late, and a repeated refusal's
// Remaining is as old as the first. It applies to Allow, AllowN, AllowUpTo and AllowAll, and remembers up
// to [WithMaxKeys] refusals.
func WithRememberedRefusals(maxAge time.Duration) Option {
	return func(o *options) error {
		if maxAge <= 0 {
			return invalid("the remembered refusals' max age is %v, want more than 0", maxAge)
		}
		o.refusalAge = maxAge
		return nil
	}
}
