package replay

import "time"

const (
	maxIntervals = 40

	minute = 60
	hour   = 60 * minute
	day    = 24 * hour
)

// steps are the lengths, in seconds, that an interval can have. Each divides the
// next, so intervals merge exactly, and the last covers any span a log can have.
var steps = []int64{
	1, 5, 10, 30,
	minute, 5 * minute, 10 * minute, 30 * minute,
	hour, 3 * hour, 6 * hour, 12 * hour,
	day, 7 * day, 28 * day, 364 * day, 4 * 364 * day,
}

// An Interval is a bar of the chart.
type Interval struct {
	Start    time.Time `json:"start"`
	Admitted int       `json:"admitted"`
	Refused  int       `json:"refused"`
}

// A timeline counts requests, which come in order, by the shortest step that
// needs no more than maxIntervals.
type timeline struct {
	scale  int        // an index of steps
	offset int64      // of the log's zone, so that days start at its midnight
	first  int64      // the number of the first interval since 1970
	counts []Interval // without their Start
}

func (t *timeline) add(at time.Time, admitted bool) {
	if len(t.counts) == 0 {
		_, offset := at.Zone()
		t.offset = int64(offset)
		t.first = at.Unix() + t.offset
	}
	index := func() int64 { return (at.Unix()+t.offset)/steps[t.scale] - t.first }
	for index() >= maxIntervals {
		t.widen()
	}
	if count := t.at(index()); admitted {
		count.Admitted++
	} else {
		count.Refused++
	}
}

func (t *timeline) at(index int64) *Interval {
	for int64(len(t.counts)) <= index {
		t.counts = append(t.counts, Interval{})
	}
	return &t.counts[index]
}

func (t *timeline) widen() {
	factor := steps[t.scale+1] / steps[t.scale]
	wide := timeline{scale: t.scale + 1, offset: t.offset, first: t.first / factor}
	for i, count := range t.counts {
		sum := wide.at((t.first+int64(i))/factor - wide.first)
		sum.Admitted += count.Admitted
		sum.Refused += count.Refused
	}
	*t = wide
}

func (t *timeline) intervals(zone *time.Location) []Interval {
	intervals := make([]Interval, len(t.counts))
	for i, count := range t.counts {
		count.Start = time.Unix((t.first+int64(i))*steps[t.scale]-t.offset, 0).In(zone)
		intervals[i] = count
	}
	return intervals
}
