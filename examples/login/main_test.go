package main

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redislimit/redislimit/examples/internal/exampletest"
)

const home, elsewhere = "203.0.113.9", "198.51.100.7"

// withGuard runs a test on a fake clock. Its try makes an attempt, and checks
// the result.
func withGuard(t *testing.T, test func(try func(account, from, password string, want error))) {
	synctest.Test(t, func(t *testing.T) {
		limiter := exampletest.NewLimiter(t)
		test(func(account, from, password string, want error) {
			t.Helper()
			err := login(t.Context(), limiter, account, netip.MustParseAddr(from), func() bool { return password == "right" })
			if !errors.Is(err, want) {
				t.Fatalf("%s from %s: got %v, want %v", account, from, err, want)
			}
		})
	})
}

func TestFiveFailuresLockTheAccount(t *testing.T) {
	withGuard(t, func(try func(account, from, password string, want error)) {
		for range 5 {
			time.Sleep(time.Second)
			try("demo", elsewhere, "wrong", errWrongPassword)
		}
		try("DEMO", home, "right", refusedError{15 * time.Minute})
		try("other", elsewhere, "right", nil)
		time.Sleep(14 * time.Minute)
		try("demo", home, "right", refusedError{time.Minute})
		time.Sleep(time.Minute)
		try("demo", home, "right", nil)
	})
}

func TestSuccessIsFreeButForgivesNoFailure(t *testing.T) {
	withGuard(t, func(try func(account, from, password string, want error)) {
		for range 4 {
			try("demo", elsewhere, "wrong", errWrongPassword)
		}
		for range 50 {
			try("demo", home, "right", nil)
		}
		try("demo", elsewhere, "wrong", errWrongPassword)
		try("demo", elsewhere, "wrong", refusedError{15 * time.Minute})
	})
}

func TestOneNetworkCannotTryManyAccounts(t *testing.T) {
	withGuard(t, func(try func(account, from, password string, want error)) {
		for i := range 20 {
			try(fmt.Sprint("user-", i), fmt.Sprint("2001:db8::", i), "wrong", errWrongPassword)
		}
		for range 10 {
			try("demo", "2001:db8::ffff", "wrong", refusedError{time.Hour})
		}
		try("demo", home, "right", nil) // Those refusals cost the account nothing.
	})
}

func TestAttemptsAtTheSameTime(t *testing.T) {
	// A word is attempts that overlap, in order of arrival: r is a right password, and w a wrong one.
	for attempts, wantLocked := range map[string]bool{
		"rrrrrr":                false,
		"w w w w rr":            false,
		"wwwwrr":                false,
		"rrwwww":                false,
		"rwwwwr":                false,
		"wwwww":                 true,
		"rwwww w":               true,
		strings.Repeat("w", 50): true,
	} {
		synctest.Test(t, func(t *testing.T) {
			limiter, from := exampletest.NewLimiter(t), netip.MustParseAddr(home)
			var guesses atomic.Int64
			for overlapping := range strings.FieldsSeq(attempts) {
				var running sync.WaitGroup
				for _, password := range overlapping {
					running.Go(func() {
						err := login(t.Context(), limiter, "demo", from, func() bool {
							time.Sleep(100 * time.Millisecond)
							if password == 'w' {
								guesses.Add(1)
							}
							return password == 'r'
						})
						if refused, ok := errors.AsType[refusedError](err); ok && refused.retryAfter != time.Second {
							t.Errorf("%s: while others were being checked: %v", attempts, err)
						}
					})
					time.Sleep(time.Millisecond)
				}
				running.Wait()
			}

			var want error
			if wantLocked {
				want = refusedError{lockTime}
			}
			if err := login(t.Context(), limiter, "demo", from, func() bool { return true }); !errors.Is(err, want) || guesses.Load() > 5 {
				t.Errorf("%s: %d guesses were checked, and then the right password got %v, want %v", attempts, guesses.Load(), err, want)
			}
		})
	}
}

func TestHangingUpDoesNotHideAFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limiter, from := exampletest.NewLimiter(t), netip.MustParseAddr(home)
		for range 5 {
			ctx, hangUp := context.WithCancel(t.Context())
			_ = login(ctx, limiter, "demo", from, func() bool { hangUp(); return false })
		}
		if err := login(t.Context(), limiter, "demo", from, func() bool { return true }); !errors.Is(err, refusedError{lockTime}) {
			t.Errorf("got %v, want the account locked", err)
		}
	})
}

func TestProgram(t *testing.T) {
	const want = `right: welcome
123456: wrong account or password
qwerty: wrong account or password
letmein: wrong account or password
dragon: wrong account or password
monkey: wrong account or password
right: too many attempts; try again in 15m0s
`
	if got := exampletest.Output(t, main); got != want {
		t.Errorf("got:\n%swant:\n%s", got, want)
	}
}
