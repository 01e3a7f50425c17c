// Package faults holds the tests that break real Redis servers, and the links to
// them, under a running limiter. They use the public API alone.
package faults
