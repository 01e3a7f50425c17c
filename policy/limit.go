package policy

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/internal/duration"
)

const (
	defaultTTL   = 30 * time.Second
	defaultSlots = 60 // in a sliding window
)

// algorithmFields are the fields that belong to each algorithm. The first is
// required.
var algorithmFields = map[redislimit.Algorithm][]string{
	redislimit.AlgorithmFixedWindow:   {"rate", "from_first_request"},
	redislimit.AlgorithmSlidingLog:    {"rate"},
	redislimit.AlgorithmSlidingWindow: {"rate", "precision"},
	redislimit.AlgorithmTokenBucket:   {"rate", "burst"},
	redislimit.AlgorithmLeakyBucket:   {"rate", "capacity"},
	redislimit.AlgorithmFairShare:     {"rate", "burst", "weight"},
	redislimit.AlgorithmQuota:         {"rate", "zone", "reset_day"},
	redislimit.AlgorithmConcurrency:   {"max", "ttl"},
	redislimit.AlgorithmUnlimited:     {},
}

var (
	parseAlgorithm = oneOf(slices.Sorted(maps.Keys(algorithmFields))...)

	numberFields   = []string{"rate", "burst", "capacity", "precision", "from_first_request", "zone", "reset_day", "max", "ttl", "weight"}
	modifierFields = []string{"penalty", "shadow", "on_failure"}
	overrideFields = slices.Concat([]string{"algorithm"}, numberFields, modifierFields)
	limitFields    = slices.Concat(overrideFields, []string{"exempt", "overrides"})
)

// limit reads the limit that f describes, from line on. It leaves exemptions
// and overrides out, and the limit is invalid after a mistake.
func (p *parser) limit(name string, line int, f fields, what string) Definition {
	before := p.mistakes
	if f == nil || !p.require(line, f, what, "algorithm") {
		return Definition{}
	}
	algorithm := field(&p.document, f, "algorithm", "", parseAlgorithm)
	own, ok := algorithmFields[algorithm]
	if !ok {
		return Definition{}
	}
	for _, name := range numberFields {
		if f.has(name) && !slices.Contains(own, name) {
			p.fail(f[name].line, "%s does not apply to the %s algorithm, which takes %v", name, algorithm, own)
		}
	}
	if algorithm == redislimit.AlgorithmUnlimited {
		return p.validated(Definition{Limit: unlimited(name, f)}, line)
	}
	if !p.require(line, f, what, own[0]) {
		return Definition{}
	}

	p.warnOfCapitalM(f)
	def := Definition{Limit: p.construct(name, algorithm, f)}
	def.weight = field(&p.document, f, "weight", 1, parseWeight)
	if field(&p.document, f, "from_first_request", false, parseBool) {
		def.Limit = def.Limit.FromFirstRequest()
	}
	if penalty := field(&p.document, f, "penalty", 0, parsePenalty); penalty > 0 {
		def.Limit = def.Limit.Penalty(penalty)
	}
	if field(&p.document, f, "shadow", false, parseBool) {
		def.Limit = def.Limit.Shadow()
	}
	if failure := field(&p.document, f, "on_failure", p.onFailure, parseFailure); failure.text != "" {
		def.Limit, def.OnFailure = def.Limit.OnFailure(failure.mode), failure.text
	}
	if p.mistakes > before {
		return Definition{}
	}
	return p.validated(def, line)
}

// unlimited reads only shadow, which decides whether a ban can refuse the limit.
func unlimited(name string, f fields) redislimit.Limit {
	limit := redislimit.Unlimited(name)
	if f.has("shadow") {
		if shadow, _ := parseBool(f["shadow"].value.Value); shadow {
			return limit.Shadow()
		}
	}
	return limit
}

func (p *parser) validated(def Definition, line int) Definition {
	if err := def.Limit.Validate(); err != nil {
		p.fail(line, "%s", strings.TrimPrefix(err.Error(), redislimit.ErrInvalid.Error()+": "))
	}
	return def
}

// construct calls the algorithm's constructor.
func (p *parser) construct(name string, algorithm redislimit.Algorithm, f fields) redislimit.Limit {
	d := &p.document
	if algorithm == redislimit.AlgorithmConcurrency {
		return redislimit.Concurrency(name, field(d, f, "max", 0, parseCount), field(d, f, "ttl", defaultTTL, duration.Parse))
	}

	rate := field(d, f, "rate", rate{}, parseRate)
	n, rateLine := rate.count, f["rate"].value.Line
	if algorithm == redislimit.AlgorithmQuota {
		period, err := rate.calendar(field(d, f, "reset_day", 0, parseDayOfMonth))
		if err != nil {
			d.fail(rateLine, "rate: %v", err)
		}
		return redislimit.Quota(name, n, period, field(d, f, "zone", time.UTC, p.zone))
	}

	per, err := rate.length()
	if err != nil {
		d.fail(rateLine, "rate: %v", err)
	}
	switch algorithm {
	case redislimit.AlgorithmFixedWindow:
		return redislimit.FixedWindow(name, n, per)
	case redislimit.AlgorithmSlidingLog:
		return redislimit.SlidingLog(name, n, per)
	case redislimit.AlgorithmSlidingWindow:
		return redislimit.SlidingWindow(name, n, per, field(d, f, "precision", defaultPrecision(per), duration.Parse))
	case redislimit.AlgorithmTokenBucket:
		return redislimit.TokenBucket(name, n, per, field(d, f, "burst", max(n, 1), parseCount))
	case redislimit.AlgorithmFairShare:
		return redislimit.FairShare(name, n, per, field(d, f, "burst", max(n, 1), parseCount))
	default:
		return redislimit.LeakyBucket(name, n, per, field(d, f, "capacity", max(n, 1), parseCount))
	}
}

// zone loads each time zone once, since every override inherits its limit's.
func (p *parser) zone(text string) (zone *time.Location, err error) {
	if p.zones[text] == nil {
		p.zones[text], err = parseZone(text)
	}
	return p.zones[text], err
}

// parsePenalty lets an override switch its limit's penalty off.
func parsePenalty(text string) (time.Duration, error) {
	if slices.Contains([]string{"none", "0", "0s"}, strings.ToLower(text)) {
		return 0, nil
	}
	return duration.Parse(text)
}

// defaultPrecision cuts a window into as many slots of whole milliseconds as it
// can, up to defaultSlots.
func defaultPrecision(window time.Duration) time.Duration {
	for slots := time.Duration(defaultSlots); slots > 1; slots-- {
		if window%(slots*time.Millisecond) == 0 {
			return window / slots
		}
	}
	return window
}
