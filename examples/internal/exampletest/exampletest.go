// Package exampletest holds what the tests of the short examples share.
package exampletest

import (
	"flag"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"

	"github.com/redislimit/redislimit"
)

// NewLimiter returns an in-memory limiter that is closed when the test ends. In
// a synctest bubble it follows the bubble's clock.
func NewLimiter(t *testing.T) *redislimit.Limiter {
	t.Helper()
	limiter, err := redislimit.NewInMemory()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { limiter.Close() })
	return limiter
}

// Output runs an example's main on a miniredis whose clock stands still, and
// returns what it printed.
func Output(t *testing.T, main func(), flags ...string) string {
	t.Helper()
	server := miniredis.RunT(t)
	server.SetTime(time.Now().Truncate(time.Second))
	out, err := os.Create(filepath.Join(t.TempDir(), "stdout"))
	if err != nil {
		t.Fatal(err)
	}
	defer out.Close()

	args, commandLine, stdout := os.Args, flag.CommandLine, os.Stdout
	defer func() { os.Args, flag.CommandLine, os.Stdout = args, commandLine, stdout }()
	os.Args = append([]string{"example", "-redis", server.Addr()}, flags...)
	flag.CommandLine, os.Stdout = flag.NewFlagSet("example", flag.PanicOnError), out
	main()

	printed, err := os.ReadFile(out.Name())
	if err != nil {
		t.Fatal(err)
	}
	return string(printed)
}
