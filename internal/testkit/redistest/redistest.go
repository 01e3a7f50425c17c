// Package redistest starts real Redis servers for tests: alone, as a Cluster,
// under Sentinel, with TLS, behind a sharding proxy or behind a faulty link.
// Everything listens on 127.0.0.1 only, and ends with the test that started it.
//
// Servers run in containers of the official Redis image. The environment
// variable REDISLIMIT_TEST_IMAGE names another image, which must have a
// redis-server on its PATH, as Valkey's does.
//
// Where containers can't be used, or when that variable is "none", servers are
// processes of the redis-server on PATH. Without that either, tests skip and
// say why. Under CI=true a skip is a failure, and so is a named image that
// can't be used.
package redistest

import (
	"fmt"
	"os"
	"os/exec"
	"time"
)

const (
	// patience bounds every wait. It is long because CI machines stall.
	patience     = 45 * time.Second
	pollInterval = 10 * time.Millisecond
)

// TB is the part of [testing.TB] that this package uses, so that a program
// that isn't a test can start servers too. Fatalf and Skipf must not return.
type TB interface {
	Helper()
	Cleanup(func())
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
	Skipf(format string, args ...any)
}

// Require returns the path of a program on PATH. If there is none it skips the
// test or, under CI=true, fails it.
func Require(t TB, program string) string {
	t.Helper()
	path, err := exec.LookPath(program)
	if err != nil {
		unavailable(t, err)
	}
	return path
}

func inCI() bool { return os.Getenv("CI") == "true" }

// unavailable ends a test that this machine lacks the means to run.
func unavailable(t TB, why error) {
	t.Helper()
	if inCI() {
		t.Fatalf("redistest: can't skip under CI=true: %v", why)
	}
	t.Skipf("redistest: %v", why)
}

// must fails the test if there was an error in doing something.
func must(t TB, doing string, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("redistest: %s: %v", doing, err)
	}
}

// await polls until check returns nil, or fails the test with its last error.
func await(t TB, what string, check func() error) {
	t.Helper()
	deadline := time.Now().Add(patience)
	for err := check(); err != nil; err = check() {
		if time.Now().After(deadline) {
			must(t, fmt.Sprintf("waited %v for %s", patience, what), err)
		}
		time.Sleep(pollInterval)
	}
}

// cleanup calls end when the test is over, and reports its error.
func cleanup(t TB, end func() error) {
	t.Cleanup(func() {
		if err := end(); err != nil {
			t.Errorf("redistest: cleaning up: %v", err)
		}
	})
}
