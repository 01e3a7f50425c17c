package outcome

// DurationBuckets returns the bounds, in seconds, of a histogram of calls: from
// a decision in memory, past the default timeout, to a long Wait.
func DurationBuckets() []float64 {
	return []float64{.0001, .00025, .0005, .001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 10, 60}
}
