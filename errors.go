package redislimit

import (
	"context"
	"errors"
	"fmt"

	"github.com/redislimit/redislimit/internal/engine/batch"
)

// The errors that calls return, besides their context's. Match them with [errors.Is]. No message holds a key.
var (
	// ErrInvalid is a bad limit, key, cost or option, or the wrong call for a limit. Nothing was charged.
	ErrInvalid = errors.New("redislimit: invalid")
	// ErrTooLarge is a cost above the limit's Max, which can never fit. Nothing was charged.
	ErrTooLarge = errors.New("redislimit: cost too large")
	// ErrUnavailable means that Redis didn't decide. It wraps the cause. The call may have been charged, once.
	ErrUnavailable = errors.New("redislimit: Redis is unavailable")
	// ErrOverloaded means that calls arrive faster than they can be decided. No failure mode hides it, so a
	// flood can't switch a limit off.
	ErrOverloaded = batch.ErrOverloaded
	// ErrSuspended is a wait on a limit whose n is 0, which would never end.
	ErrSuspended = errors.New("redislimit: the limit is suspended")
	// ErrClosed is a call after [Limiter.Close].
	ErrClosed = batch.ErrClosed
)

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrInvalid, fmt.Sprintf(format, args...))
}

// unavailable formats its message only on demand, since an outage makes one for every call.
type unavailable struct{ cause error }

func (e unavailable) Error() string   { return ErrUnavailable.Error() + ": " + e.cause.Error() }
func (unavailable) Is(err error) bool { return err == ErrUnavailable }
func (e unavailable) Unwrap() error   { return e.cause }

// asOutage marks a back end's error as Redis's failure, unless it is the caller's or the limiter's own.
func asOutage(ctx context.Context, err error) error {
	if err == nil || errors.Is(err, ctx.Err()) || errors.Is(err, ErrOverloaded) || errors.Is(err, ErrClosed) {
		return err
	}
	return unavailable{err}
}
