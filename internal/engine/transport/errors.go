package transport

import (
	"context"
	"crypto/tls"
	"errors"
	"net"

	"github.com/redis/go-redis/v9"

	"github.com/redislimit/redislimit/internal/engine/batch"
	"github.com/redislimit/redislimit/internal/engine/script"
)

// Replies that Redis gives in place of running a script: for a while, and until somebody steps in.
// Any other error, a proxy's above all, leaves it open whether the script ran.
var (
	passingRefusals = []string{
		"LOADING", "READONLY", "CLUSTERDOWN", "MASTERDOWN", "BUSY ", "NOSCRIPT", "MOVED", "ASK", "max number of clients",
	}
	lastingRefusals = []string{"NOPERM", "NOAUTH", "WRONGPASS", "OOM", "unknown command"}
)

// classify reports whether err proves that a command didn't run, and returns the error for its callers:
// a [batch.Transient] one if it is worth sending again.
func classify(err error, written bool) (unsent bool, forCallers error) {
	forCallers = sanitize(err)
	switch {
	case hasAnyPrefix(err, lastingRefusals) || isUntrusted(err):
		return true, forCallers
	case errors.Is(err, redis.ErrClosed):
		return !written, forCallers
	case !written || isDialError(err) || hasAnyPrefix(err, passingRefusals):
		return true, batch.Transient{Err: forCallers}
	}
	return false, forCallers
}

// sanitize keeps users' keys out of an error, and keeps a trip's own deadline from passing for the
// caller's.
func sanitize(err error) error {
	message := err.Error()
	if redacted := script.Redact(message); redacted != message ||
		errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled) {
		return errors.New(redacted)
	}
	return err
}

func isUntrusted(err error) bool {
	return errors.As(err, new(*tls.CertificateVerificationError))
}

func isDialError(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && op.Op == "dial"
}
