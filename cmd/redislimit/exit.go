package main

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/policy"
)

const (
	exitOK          = 0
	exitFailure     = 1
	exitUsage       = 2
	exitUnavailable = 3
	exitInterrupted = 130 // as shells report SIGINT
)

// A usage is a mistake on the command line.
type usage struct{ error }

func usageError(err error) error { return usage{err} }

func usageErrorf(format string, args ...any) error { return usage{fmt.Errorf(format, args...)} }

// asUsage is for a call whose arguments all come from the command line.
func asUsage(err error) error {
	if errors.Is(err, redislimit.ErrInvalid) {
		return usage{err}
	}
	return err
}

func exitCode(err error) int {
	switch {
	case errors.As(err, new(usage)):
		return exitUsage
	case errors.Is(err, redislimit.ErrUnavailable):
		return exitUnavailable
	case errors.Is(err, context.Canceled):
		return exitInterrupted
	default:
		return exitFailure
	}
}

// fail reports err, and returns its exit code.
func (a *app) fail(cmd *cobra.Command, err error) int {
	code := exitCode(err)
	message := strings.TrimPrefix(hidePasswords(strings.TrimSpace(err.Error())), "redislimit: ")
	prefix := "redislimit: "
	var problems []policy.Problem
	if invalid, ok := errors.AsType[*policy.Error](err); ok {
		prefix, problems = "", invalid.Problems // Each line starts with the file.
	}

	for line := range strings.SplitSeq(prefix+message, "\n") {
		fmt.Fprintln(a.stderr, printable(strings.ReplaceAll(line, "\t", "  ")))
	}
	if code == exitUsage {
		fmt.Fprintf(a.stderr, "See '%s --help'.\n", cmd.CommandPath())
	}
	if a.json && !a.printed {
		_ = a.printJSON(struct { // The exit code tells of the first failure.
			Error    string           `json:"error"`
			Problems []policy.Problem `json:"problems,omitempty"`
		}{message, problems})
	}
	return code
}

var (
	userInfo      = regexp.MustCompile(`(?s)(:/+).*@`)
	passwordParam = regexp.MustCompile(`(?i)(password=).*`)
)

// hidePasswords is for messages that quote an argument, which may be a URL given
// in the wrong place. It would rather hide too much than depend on a URL being
// well formed.
func hidePasswords(message string) string {
	return userInfo.ReplaceAllString(passwordParam.ReplaceAllString(message, "${1}xxxxx"), "${1}xxxxx@")
}
