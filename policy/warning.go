package policy

import (
	"fmt"
	"net/netip"
	"regexp"
	"slices"

	"github.com/redislimit/redislimit"
)

// Warnings returns the lines that are valid, but probably don't say what was meant.
func (r *Rules) Warnings() []Problem { return r.warnings }

func (p *parser) warn(line int, format string, args ...any) {
	p.warnings = append(p.warnings, Problem{line, fmt.Sprintf(format, args...)})
}

// capitalM matches a unit that means a month in many other places.
var capitalM = regexp.MustCompile(`(^|\PL)M$`)

func (p *parser) warnOfCapitalM(f fields) {
	for _, name := range []string{"rate", "penalty"} {
		if e := f[name]; e.value != nil && capitalM.MatchString(e.value.Value) {
			p.warn(e.value.Line, "%s %.40q is by the minute, not the month: write m, or for a month use a quota or 30d", name, e.value.Value)
		}
	}
}

// warnOfSmallBurst takes a limit that has inherited its burst or capacity from base.
func (p *parser) warnOfSmallBurst(line int, what string, base, limit redislimit.Limit) {
	n, per := limit.Rate()
	baseN, basePer := base.Rate()
	if limit.Algorithm() != base.Algorithm() || limit.Max() >= n || float64(n)/per.Seconds() <= float64(baseN)/basePer.Seconds() {
		return
	}
	size := "burst"
	if limit.Algorithm() == redislimit.AlgorithmLeakyBucket {
		size = "capacity"
	}
	p.warn(line, "%s raises the rate but keeps the %s of %d: give it a %[2]s of its own", what, size, limit.Max())
}

// Kubernetes clusters often give pods addresses from this range (RFC 6598).
var sharedAddressSpace = netip.MustParsePrefix("100.64.0.0/10")

func (p *parser) warnOfPrivateRange(line int, exempt []netip.Prefix) {
	i := slices.IndexFunc(exempt, func(network netip.Prefix) bool {
		return network.Addr().IsPrivate() || network.Addr().IsLoopback() || sharedAddressSpace.Overlaps(network)
	})
	if i >= 0 && len(p.rules.proxies.Trusted) == 0 {
		p.warn(line, "the private range %v is exempt, and trusted_proxies is empty: a proxy there that sends no X-Forwarded-For makes all its clients exempt", exempt[i])
	}
}
