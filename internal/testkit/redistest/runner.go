package redistest

import (
	"fmt"
	"os"
	"os/exec"
	"sync"
)

const (
	imageVariable = "REDISLIMIT_TEST_IMAGE"
	defaultImage  = "redis:8"
	noImage       = "none"
)

// A runner runs one program, in a container or as a process. Its working
// directory lasts from one start to the next.
type runner interface {
	start() error
	kill() error // does nothing if the program isn't running
	pause() error
	resume() error
	running() bool
	output() string
	remove() error // kills the program and deletes its files
}

// files are put in a program's working directory, by name, before it starts.
type files map[string][]byte

// A backend makes a runner of redis-server, not yet started.
type backend func(args []string, f files) (runner, error)

// chosenBackend decides, once for the process, how servers run.
var chosenBackend = sync.OnceValues(func() (backend, error) {
	image := os.Getenv(imageVariable)
	if image == noImage {
		return processBackend()
	}
	containers, whyNot := containerBackend(image)
	if whyNot == nil {
		return containers, nil
	}
	if image != "" && inCI() {
		// Falling back would pass the suite on a version that it never ran on.
		return nil, whyNot
	}
	processes, err := processBackend()
	if err != nil {
		return nil, fmt.Errorf("%w; and %w", whyNot, err)
	}
	fmt.Fprintf(os.Stderr, "redistest: using the redis-server on PATH: %v\n", whyNot)
	return processes, nil
})

// requireBackend returns the chosen backend, or ends the test if there is none.
func requireBackend(t TB) backend {
	t.Helper()
	record(t)
	b, err := chosenBackend()
	if err != nil {
		unavailable(t, err)
	}
	return b
}

func processBackend() (backend, error) {
	path, err := exec.LookPath("redis-server")
	if err != nil {
		return nil, err
	}
	return func(args []string, f files) (runner, error) { return newProcess(path, args, f) }, nil
}
