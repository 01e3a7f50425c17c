package admit

import (
	"errors"

	"github.com/redislimit/redislimit/internal/adapter/caller"
	"github.com/redislimit/redislimit/internal/adapter/outcome"
)

// A Failure is why a request could not be decided. Each adapter has a status
// for each.
type Failure int

// The failures.
const (
	Internal    Failure = iota // the server's own mistake, which the client isn't told
	BadRequest                 // no key, or a BadRequestError
	TooLarge                   // a cost that can never fit
	Unavailable                // the limiter is unavailable, overloaded or closed
	Canceled
	Deadline
)

// A BadRequestError is a client's mistake, such as "the path has a dot segment".
// The client is shown the reason.
type BadRequestError struct{ Reason string }

func (e BadRequestError) Error() string { return "redislimit: bad request: " + e.Reason }

// Explain returns the kind of err, and a message for the client that never holds
// err's text. The message calls the request by noun: "request" or "call".
func Explain(err error, noun string) (Failure, string) {
	if bad, ok := errors.AsType[BadRequestError](err); ok {
		return BadRequest, "the " + noun + " is not valid: " + bad.Reason
	}
	if missing, ok := errors.AsType[caller.NoKeyError](err); ok {
		return BadRequest, "the " + noun + " has no rate limit key: " + missing.Reason
	}
	if errors.Is(err, caller.ErrNoKey) {
		return BadRequest, "the " + noun + " has no rate limit key"
	}
	switch outcome.OfError(err) {
	case outcome.TooLarge:
		return TooLarge, "the " + noun + " costs more than the rate limit can ever allow"
	case outcome.Unavailable, outcome.Overloaded, outcome.Closed:
		return Unavailable, "the service cannot take " + noun + "s right now"
	case outcome.Canceled:
		return Canceled, "the " + noun + " ended before it could be admitted"
	case outcome.Deadline:
		return Deadline, "the " + noun + " could not be admitted before its deadline"
	default:
		return Internal, "the rate limit could not be applied"
	}
}

func explainsAsInternal(err error) bool {
	failure, _ := Explain(err, "")
	return failure == Internal
}
