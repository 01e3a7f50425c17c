package transport

import (
	"context"
	"sync"
	"time"
)

const (
	// recheckAfter is the age at which evidence in use is gathered again. It counts for twice as long, so
	// that steady traffic never waits for a check.
	recheckAfter = 5 * time.Second
	// retryCheckAfter is the pause after a check that showed nothing.
	retryCheckAfter = time.Second
	// checkConnectTime is how long past the timeout a check may take, since it may have to connect first.
	checkConnectTime = 5 * time.Second
)

// A verdict is what a check showed about different tags sharing a script.
type verdict int

const (
	unproven verdict = iota // the check failed
	safe
	unsafe
	sharded // final, since a later check could miss a small shard
)

// Evidence is the last verdict on a server. Checks run in the background, and only while they are needed.
// Without a fresh verdict of safe, each tag gets its own script, which is always right.
type evidence struct {
	backend *Redis
	check   func(ctx context.Context, recheck bool) verdict

	mu        sync.Mutex
	verdict   verdict
	checkedAt time.Time
	wasSafe   bool
	checking  chan struct{} // closed when the running check ends; nil if there is none
}

func (r *Redis) newEvidence(check func(ctx context.Context, recheck bool) verdict) *evidence {
	return &evidence{backend: r, check: check}
}

// holds reports whether tags may share a script now.
func (e *evidence) holds() bool {
	holds, _ := e.consult()
	return holds
}

// isSharded reports whether keys have been seen to live on different servers.
func (e *evidence) isSharded() bool {
	e.consult()
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.verdict == sharded
}

// await is holds, after waiting up to half the timeout for a check that is likely to say yes.
func (e *evidence) await() bool {
	holds, checking := e.consult()
	if holds || checking == nil {
		return holds
	}
	select {
	case <-checking:
	case <-time.After(e.backend.config.Timeout / 2):
	}
	return e.holds()
}

// consult starts a check if one is due. It returns the running check, if that is worth waiting for.
func (e *evidence) consult() (holds bool, checking <-chan struct{}) {
	e.mu.Lock()
	defer e.mu.Unlock()
	age := time.Since(e.checkedAt)
	due := e.verdict != sharded && age > recheckAfter || e.verdict == unproven && age > retryCheckAfter
	if due && e.checking == nil {
		done, recheck := make(chan struct{}), e.wasSafe
		if e.backend.spawn(func() { e.runCheck(recheck, done) }) {
			e.checking = done
		}
	}
	if e.verdict == unsafe {
		return false, nil
	}
	return e.verdict == safe && age < 2*recheckAfter, e.checking
}

func (e *evidence) runCheck(recheck bool, done chan struct{}) {
	ctx, cancel := context.WithTimeout(e.backend.open, e.backend.config.Timeout+checkConnectTime)
	defer cancel()
	e.record(e.check(ctx, recheck))
	e.mu.Lock()
	defer e.mu.Unlock()
	e.checking = nil
	close(done)
}

// record takes in a check's verdict, or what a call has shown.
func (e *evidence) record(v verdict) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.verdict != sharded {
		e.verdict, e.checkedAt, e.wasSafe = v, time.Now(), e.wasSafe || v == safe
	}
}
