package redistest

import (
	"fmt"
	"os"
	"sync"
	"testing"
)

var shared struct {
	inMain bool
	once   sync.Once
	server *Server
	err    error
}

// Shared returns the one plain server of this test binary, which the first
// call starts. Tests keep apart by key prefix, and must not stop, flush or
// configure it. The package's TestMain must call [Main].
func Shared(t TB) *Server {
	t.Helper()
	if !shared.inMain {
		t.Fatalf("redistest: Shared needs a TestMain that calls redistest.Main")
	}
	b := requireBackend(t)
	shared.once.Do(func() { shared.server, shared.err = launch(b, config{}) })
	must(t, "starting the shared server", shared.err)
	return shared.server
}

// Main runs the tests, ends the [Shared] server, and returns the exit code.
//
//	func TestMain(m *testing.M) { os.Exit(redistest.Main(m)) }
func Main(m *testing.M) int {
	shared.inMain = true
	code := m.Run()
	if shared.server == nil {
		return code
	}
	if err := shared.server.close(); err != nil {
		fmt.Fprintln(os.Stderr, "redistest: ending the shared server:", err)
		return max(code, 1)
	}
	return code
}
