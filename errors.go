package redislimit

import (
	"errors"
	"fmt"

	"github.com/redislimit/redislimit/internal/engine/batch"
	"github.com/redislimit/redislimit/internal/engine/decide"
	"github.com/redislimit/redislimit/internal/engine/waiting"
)

// The errors that calls return, besides their context's. Match them with [errors.Is]. No message holds a key.
var (
	// ErrInvalid is a bad limit, key, cost or option, or the wrong call for a limit. Nothing was charged.
	ErrInvalid = errors.New("redislimit: invalid")
	// ErrTooLarge is a cost above the limit's Max, which can never fit. Nothing was charged.
	ErrTooLarge = decide.ErrTooLarge
	// ErrUnavailable means that Redis didn't decide. It wraps the cause. The call may have been charged, once.
	ErrUnavailable = decide.ErrUnavailable
	// ErrOverloaded means that calls arrive faster than they can be decided. No failure mode hides it, so a
	// flood can't switch a limit off.
	ErrOverloaded = batch.ErrOverloaded
	// ErrSuspended is a wait on a limit whose n is 0, which would never end.
	ErrSuspended = waiting.ErrSuspended
	// ErrClosed is a call after [Limiter.Close].
	ErrClosed = batch.ErrClosed
)

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrInvalid, fmt.Sprintf(format, args...))
}
