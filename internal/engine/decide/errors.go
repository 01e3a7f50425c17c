package decide

import (
	"context"
	"errors"

	"github.com/redislimit/redislimit/internal/engine/batch"
)

// The public errors of the same names.
var (
	ErrTooLarge    = errors.New("redislimit: cost too large")
	ErrUnavailable = errors.New("redislimit: Redis is unavailable")
)

// unavailable formats its message only on demand, since an outage makes one for every call.
type unavailable struct{ cause error }

func (e unavailable) Error() string   { return ErrUnavailable.Error() + ": " + e.cause.Error() }
func (unavailable) Is(err error) bool { return err == ErrUnavailable }
func (e unavailable) Unwrap() error   { return e.cause }

// AsOutage marks a back end's error as Redis's failure, unless it is the caller's or the limiter's own.
func AsOutage(ctx context.Context, err error) error {
	if err == nil || errors.Is(err, ctx.Err()) || errors.Is(err, batch.ErrOverloaded) || errors.Is(err, batch.ErrClosed) {
		return err
	}
	return unavailable{err}
}
