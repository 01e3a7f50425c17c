package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/redislimit/redislimit"
)

var algorithms = []redislimit.Limit{
	redislimit.FixedWindow("FixedWindow", 10, time.Second),
	redislimit.SlidingLog("SlidingLog", 10, time.Second),
	redislimit.SlidingWindow("SlidingWindow", 10, time.Second, 250*time.Millisecond),
	redislimit.TokenBucket("TokenBucket", 10, time.Second, 10),
	redislimit.LeakyBucket("LeakyBucket", 10, time.Second, 10),
}

// twoBurstsAndAFlood is a burst on each side of the first second's end, a pause, and then twice the rate.
func twoBurstsAndAFlood() []time.Duration {
	const ms = time.Millisecond
	return slices.Concat(every(10*ms, 800*ms, 900*ms), every(10*ms, 1050*ms, 1150*ms), every(50*ms, 2500*ms, 4000*ms))
}

// drawAlgorithms sends the same calls through each algorithm.
func drawAlgorithms() (string, error) {
	const rowHeight = 92
	traffic := twoBurstsAndAFlood()
	c := newCanvas(40 + (len(algorithms)+1)*rowHeight)
	c.row(60, "Traffic", fmt.Sprintf("%d calls, limited to 10/s", len(traffic)))
	c.dots(traffic, 60, up, `fill="`+grey+`"`)
	c.legend()

	for i, limit := range algorithms {
		only := &caller{name: limit.Name(), limit: limit, calls: traffic}
		if err := decide(only); err != nil {
			return "", err
		}
		c.decisions(60+(i+1)*rowHeight, only)
	}
	return c.finish(), nil
}
