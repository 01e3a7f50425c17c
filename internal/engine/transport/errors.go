package transport

import (
	"context"
	"crypto/tls"
	"errors"
	"slices"

	"github.com/redis/go-redis/v9"

	"github.com/redislimit/redislimit/internal/engine/batch"
	"github.com/redislimit/redislimit/internal/engine/script"
)

// Replies that Redis gives in place of running a script, or at its first write: for a while, and until
// somebody steps in. Any other error, a proxy's above all, leaves it open whether the script ran.
var (
	passingRefusals = []string{
		"LOADING", "READONLY", "CLUSTERDOWN", "MASTERDOWN", "BUSY ", "NOSCRIPT", "MOVED ", "ASK ", "max number of clients",
	}
	lastingRefusals = []string{"NOPERM", "NOAUTH", "WRONGPASS", "OOM", "NOREPLICAS", "MISCONF", "unknown command"}
)

// classify reports whether err proves that a command didn't run, and returns the error for its callers:
// a [batch.Transient] one if it is worth sending again. Once the command has been written, only Redis's
// refusal is proof. A failed dial, say, may be about a second attempt.
func classify(err error, written bool) (unsent bool, forCallers error) {
	forCallers = sanitize(err)
	switch {
	case written && !isRefusal(err):
		return false, forCallers
	case hasAnyPrefix(err, lastingRefusals...) || isUntrusted(err) || errors.Is(err, redis.ErrClosed):
		return true, forCallers
	}
	return true, batch.Transient{Err: forCallers}
}

// sanitize keeps users' keys out of an error, and keeps the end of a trip's own context from passing for
// the caller's.
func sanitize(err error) error {
	message := err.Error()
	if redacted := script.Redact(message); redacted != message ||
		errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled) {
		return errors.New(redacted)
	}
	return err
}

func isRefusal(err error) bool {
	return hasAnyPrefix(err, passingRefusals...) || hasAnyPrefix(err, lastingRefusals...)
}

// isStrangeReply reports whether err came from the server, and is none of Redis's refusals.
func isStrangeReply(err error) bool { return errors.As(err, new(redis.Error)) && !isRefusal(err) }

func isNoScript(err error) bool {
	return errors.Is(err, redis.ErrNoScript) || hasAnyPrefix(err, "NOSCRIPT")
}

func isCrossSlot(err error) bool { return hasAnyPrefix(err, "CROSSSLOT") }

func isUntrusted(err error) bool {
	return errors.As(err, new(*tls.CertificateVerificationError))
}

// hasAnyPrefix reports whether err is a reply of Redis's that starts with one of the prefixes.
func hasAnyPrefix(err error, prefixes ...string) bool {
	return err != nil && slices.ContainsFunc(prefixes, func(prefix string) bool { return redis.HasErrorPrefix(err, prefix) })
}
