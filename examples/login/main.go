// Login guards a password check against guessing, by account and by address.
// A successful login is given back, and five failures lock the account.
//
//	go run ./examples/login -redis localhost:6379
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"net/netip"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/httplimit"
)

const lockTime = 15 * time.Minute

var (
	perAccount = redislimit.SlidingLog("login-account", 5, 10*time.Minute) // failures, and checks in progress
	failures   = redislimit.SlidingLog("login-failures", 5, 10*time.Minute)
	perAddress = redislimit.SlidingLog("login-address", 20, time.Hour)
)

var errWrongPassword = errors.New("wrong account or password")

type refusedError struct{ retryAfter time.Duration }

func (e refusedError) Error() string {
	return fmt.Sprintf("too many attempts; try again in %v", e.retryAfter.Round(time.Second))
}

// login charges the attempt before it calls passwordMatches, so that guesses
// made at the same moment can't outrun the limit.
func login(ctx context.Context, limiter *redislimit.Limiter, account string, from netip.Addr, passwordMatches func() bool) error {
	account = strings.ToLower(account)
	d, err := limiter.AllowAll(ctx,
		redislimit.Request{Key: account, Limit: perAccount},
		redislimit.Request{Key: httplimit.IPKey(from), Limit: perAddress},
	)
	switch {
	case err != nil:
		return err
	case !d.Allowed:
		return refusal(&d)
	case !passwordMatches():
		return errors.Join(errWrongPassword, countFailure(context.WithoutCancel(ctx), limiter, account))
	}
	// Not Reset: that would also forget an attacker's failures.
	if err := limiter.Settle(ctx, &d, 0); err != nil {
		log.Printf("a good login still counts as an attempt: %v", err)
	}
	return nil
}

// countFailure locks the account at its fifth failure. A Penalty on perAccount
// would also lock it for right passwords that are checked at the same time.
func countFailure(ctx context.Context, limiter *redislimit.Limiter, account string) error {
	d, err := limiter.Allow(ctx, account, failures)
	if err != nil || d.Remaining > 0 {
		return err
	}
	return limiter.Block(ctx, account, perAccount, lockTime)
}

func refusal(d *redislimit.Decision) error {
	if !d.Blocked && d.Part(perAddress.Name()).Allowed {
		// The account is full but not locked, so some of its checks are about to end.
		return refusedError{time.Second}
	}
	return refusedError{d.RetryAfter}
}

func main() {
	addr := flag.String("redis", "localhost:6379", "the address of Redis")
	flag.Parse()

	limiter, err := redislimit.New(redis.NewClient(&redis.Options{Addr: *addr}))
	if err != nil {
		log.Fatal(err)
	}
	defer limiter.Close()

	from := netip.MustParseAddr("203.0.113.9")
	for _, guess := range []string{"right", "123456", "qwerty", "letmein", "dragon", "monkey", "right"} {
		if err := login(context.Background(), limiter, "demo", from, func() bool { return guess == "right" }); err != nil {
			fmt.Printf("%s: %v\n", guess, err)
			continue
		}
		fmt.Printf("%s: welcome\n", guess)
	}
}
