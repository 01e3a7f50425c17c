// Package simulation holds the limiter to its promises where its features meet. It has only tests.
//
// A seed draws a scenario: a few replicas with any mix of options, some limits and overrides, and faults
// on the links to Redis. The replicas then make overlapping calls through the public API, on a fake
// clock. The history of those calls is checked in three ways:
//
//   - Each call by itself: it returned in time, and failed only when its link did (calls_test.go).
//   - Each key against the model: some order of its calls gives exactly their answers (replay_test.go).
//     This stops at the first call whose effect the manual leaves open, such as a lease.
//   - Each key against the least and the most that it can have used (bounds_test.go). This never stops.
//
// Remembered refusals, FailLocal, overrides, waiting and fair shares each have a file for what is
// particular to them. To add a call, draw it in conformance.Mix and say in key_test.go what answers it.
//
// REDISLIMIT_TEST_SEEDS=500 runs more seeds, and 137-137 repeats one. A seed fixes the calls, the
// delays and the faults. It doesn't fix the order of goroutines that wake at the same instant, so
// repeat a failure that doesn't come back with -count.
package simulation
