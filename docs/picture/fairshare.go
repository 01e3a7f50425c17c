package main

import (
	"time"

	"github.com/redislimit/redislimit"
)

// aHogAndTwoSmallTenants has the hog call at about four times the limit from the start. The others join later, and
// each asks for less than a third of it. No gap divides the refill's 100 ms, or that caller would always come first.
func aHogAndTwoSmallTenants(limitFor func(tenant string) redislimit.Limit) []*caller {
	const ms = time.Millisecond
	return []*caller{
		{name: "Hog, 42/s", limit: limitFor("hog"), calls: every(24*ms, 0, span)},
		{name: "Small tenant, 3/s", limit: limitFor("a"), calls: every(333*ms, 1010*ms, span)},
		{name: "Small tenant, 2/s", limit: limitFor("b"), calls: every(490*ms, 2020*ms, span)},
	}
}

// drawFairShare sends the same tenants' calls through a token bucket and a fair share.
func drawFairShare() (string, error) {
	const panelHeight, rowHeight = 210, 50
	bucket := redislimit.TokenBucket("pool", 10, time.Second, 10)
	pool := redislimit.FairShare("pool", 10, time.Second, 10)
	panels := []struct {
		title    string
		limitFor func(tenant string) redislimit.Limit
	}{
		{"TokenBucket, 10/s", func(string) redislimit.Limit { return bucket }},
		{"FairShare, 10/s", func(tenant string) redislimit.Limit { return pool.For(tenant, 1) }},
	}

	c := newCanvas(30 + len(panels)*panelHeight)
	c.legend()
	for i, panel := range panels {
		tenants := aHogAndTwoSmallTenants(panel.limitFor)
		if err := decide(tenants...); err != nil {
			return "", err
		}
		top := 30 + i*panelHeight
		c.text(12, top, `font-weight="bold" font-size="16"`, panel.title)
		for j, tenant := range tenants {
			c.decisions(top+42+j*rowHeight, tenant)
		}
	}
	return c.finish(), nil
}
