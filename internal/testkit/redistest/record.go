package redistest

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
)

// recordVariable names a file that gets a pattern for go test -run for each test that uses a
// server. CI reads it to repeat only those tests on the other servers.
const recordVariable = "REDISLIMIT_TEST_RECORD"

func record(t TB) {
	t.Helper()
	path := os.Getenv(recordVariable)
	named, ok := t.(interface{ Name() string })
	if path == "" || !ok {
		return
	}
	// Two levels are enough to leave out a suite's runs in memory and on miniredis.
	levels := strings.Split(regexp.QuoteMeta(named.Name()), "/")
	levels = levels[:min(len(levels), 2)]

	file, err := os.OpenFile(path, os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
	must(t, "opening the record of tests", err)
	_, err = fmt.Fprintf(file, "^%s$\n", strings.Join(levels, "$/^"))
	must(t, "recording the test", errors.Join(err, file.Close()))
}
