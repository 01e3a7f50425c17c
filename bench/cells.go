package main

import (
	"time"

	"github.com/redislimit/redislimit"
)

// A cell is one named measurement. Ours runs beside the peer that has the same
// algorithm and call, if there is one.
type cell struct {
	name  string
	table *table
	load
	versus *load  // a load of our own to compare with, in place of a peer
	target string // printed beside the ratio
}

// headline chooses the cells that run by default.
const headline = `^(main|one-key|callers-16|callers-1|cluster|replicas-32x8)/(bucket|fixed)`

const (
	bucket      = redislimit.AlgorithmTokenBucket
	fixed       = redislimit.AlgorithmFixedWindow
	log         = redislimit.AlgorithmSlidingLog
	window      = redislimit.AlgorithmSlidingWindow
	leaky       = redislimit.AlgorithmLeakyBucket
	quota       = redislimit.AlgorithmQuota
	fairShare   = redislimit.AlgorithmFairShare
	concurrency = redislimit.AlgorithmConcurrency

	// roomy is an n that even a hot key doesn't use up.
	roomy   = 1_000_000_000
	million = 1_000_000
)

var (
	mainCase    = &load{}
	remembering = []redislimit.Option{redislimit.WithRememberedRefusals(time.Second)}
	leasing     = []redislimit.Option{redislimit.WithLease(10_000, 100*time.Millisecond)}
	patient     = []redislimit.Option{redislimit.WithTimeout(time.Minute)}
	hasty       = redislimit.WithTimeout(50 * time.Millisecond) // opens the breaker sooner
	failOpen    = []redislimit.Option{redislimit.WithFailureMode(redislimit.FailOpen()), hasty}
	failLocal   = []redislimit.Option{redislimit.WithFailureMode(redislimit.FailLocal(1)), hasty}
)

// behind has fewer keys than the main case, since they are filled through the gateway.
func behind(g *gateway) load {
	return load{via: overGateway, gateway: g, routes: 5, callers: 32, keys: 2000}
}

// Each cell differs from the main case, the zero load, in one respect.
var cells = []cell{
	{"main/bucket", speed, load{}, nil, "≥ 3"},
	{"main/fixed", speed, load{algorithm: fixed}, nil, "≥ 2.2"},

	// Keys.
	{"one-key/bucket", speed, load{keys: 1, n: roomy}, nil, "≥ 10"},
	{"one-key/fixed", speed, load{keys: 1, n: roomy, algorithm: fixed}, nil, "≥ 5"},
	{"hot-keys/bucket", speed, load{keys: 4, n: roomy}, nil, "≥ 12"},
	{"hot-keys/fixed", speed, load{keys: 4, n: roomy, algorithm: fixed}, nil, "≥ 7"},
	{"zipf/bucket", speed, load{zipf: true, n: million}, nil, ""},
	{"zipf/fixed", speed, load{zipf: true, n: roomy, algorithm: fixed}, nil, ""},
	{"million-keys/bucket", speed, load{keys: million, n: 60}, nil, ""},
	{"million-keys/fixed", speed, load{keys: million, n: 60, algorithm: fixed}, nil, ""},

	// Limits.
	{"slow-rate/bucket", speed, load{n: 7, per: 24 * time.Hour, burst: 50_000}, nil, ""},
	{"penalty/bucket", speed, load{penalty: time.Minute}, mainCase, ""},

	// Callers.
	{"callers-4096/bucket", speed, load{callers: 4096}, nil, ""},
	{"callers-4096/fixed", speed, load{callers: 4096, algorithm: fixed}, nil, ""},
	{"callers-16/bucket", speed, load{callers: 16}, nil, "≥ 1.5"},
	{"callers-16/fixed", speed, load{callers: 16, algorithm: fixed}, nil, "≥ 1.1"},
	{"callers-1/bucket", speed, load{callers: 1}, nil, "≥ 0.85"},
	{"callers-1/fixed", speed, load{callers: 1, algorithm: fixed}, nil, "≥ 0.7"},

	// Mostly refused.
	{"refused/bucket", speed, load{refused: true, n: 1}, nil, ""},
	{"refused/fixed", speed, load{refused: true, n: 1, algorithm: fixed}, nil, ""},
	{"flood/bucket", speed, load{refused: true, n: 1, keys: 1}, nil, ""},

	// Options that decide without a trip.
	{"remembered/flood", speed, load{options: remembering, refused: true, n: 1, keys: 1}, nil, ""},
	{"remembered/admitted", speed, load{options: remembering}, mainCase, ""},
	{"lease/bucket", speed, load{options: leasing, keys: 1, n: roomy}, nil, "≥ 30"},
	{"lease/fixed", speed, load{options: leasing, keys: 1, n: roomy, algorithm: fixed}, nil, "≥ 30"},
	{"lease/cold-keys", speed, load{options: leasing}, mainCase, ""},

	// Places.
	{"cluster/bucket", speed, load{place: cluster}, nil, "≥ 2"},
	{"cluster/fixed", speed, load{place: cluster, algorithm: fixed}, nil, "≥ 1.5"},
	{"cluster/hot-keys", speed, load{place: cluster, keys: 4, n: roomy}, nil, "> 1"},
	{"cluster/allow-all-one-key", speed, load{place: cluster, call: allowAllOneKey}, nil, ""},
	{"link/bucket", speed, load{place: slowLink}, nil, ""},
	{"link/fixed", speed, load{place: slowLink, algorithm: fixed}, nil, ""},
	{"link-lone/bucket", speed, load{place: slowLink, callers: 1}, nil, "≥ 0.95"},
	{"link-lone/fixed", speed, load{place: slowLink, callers: 1, algorithm: fixed}, nil, "≥ 0.95"},

	// Algorithms.
	{"algorithm/log", speed, load{algorithm: log}, mainCase, "≥ 0.5"},
	{"algorithm/window", speed, load{algorithm: window}, mainCase, "≥ 0.5"},
	{"algorithm/leaky", speed, load{algorithm: leaky}, mainCase, ""},
	{"algorithm/quota", speed, load{algorithm: quota}, mainCase, ""},
	{"fair-share/100000-members", speed, load{algorithm: fairShare, call: allowMember, n: roomy}, mainCase, "≥ 0.5"},
	{"fair-share/20-members", speed, load{algorithm: fairShare, call: allowMember, n: roomy, keys: 20}, &load{n: roomy, keys: 20}, "≥ 0.5"},

	// Calls.
	{"mixed-costs/bucket", speed, load{call: allowMixed}, nil, ""},
	{"mixed-costs/fixed", speed, load{call: allowMixed, algorithm: fixed}, nil, ""},
	{"mixed-costs/one-key", speed, load{call: allowMixed, keys: 1, n: roomy}, nil, ""},
	{"per-tenant/bucket", speed, load{call: allowPerTenant}, nil, ""},
	{"per-tenant/fixed", speed, load{call: allowPerTenant, algorithm: fixed}, nil, ""},
	{"call/allow-up-to", speed, load{call: allowUpTo}, nil, ""},
	{"call/allow-all", speed, load{call: allowAllNested}, nil, "≥ 2"},
	{"call/allow-all-one-key", speed, load{call: allowAllOneKey}, nil, "≥ 2.5"},
	{"call/peek", speed, load{call: peek, algorithm: fixed}, nil, ""},
	{"call/wait", speed, load{call: wait}, mainCase, ""},
	{"call/settle", speed, load{call: settle}, mainCase, "≥ 0.35"},
	{"call/acquire-release", speed, load{call: acquireRelease, algorithm: concurrency}, mainCase, ""},
	{"call/block-reset", speed, load{call: blockReset}, mainCase, ""},

	// Adapters. The two Go CPU figures of an own-work cell differ by the adapter's cost.
	{"http/fixed", speed, load{via: overHTTP, algorithm: fixed}, nil, "> 1"},
	{"http/refused", speed, load{via: overHTTP, algorithm: fixed, refused: true, n: 1}, nil, "> 1"},
	{"grpc/bucket", speed, load{via: overGRPC}, nil, ""},
	{"own-work/middleware", speed, load{via: middleware}, mainCase, "< 2 µs more Go CPU"},
	{"own-work/observer", speed, load{observed: true}, mainCase, "< 2 µs more Go CPU"},
	{"rules/5-routes", speed, load{via: rules, routes: 5}, &load{via: middleware}, ""},
	{"rules/2000-routes", speed, load{via: rules, routes: 2000}, &load{via: rules, routes: 5}, ""},

	// `redislimit serve` behind a gateway, to the same gateway as a plain proxy.
	{"gateway/nginx", speed, behind(nginx), new(behind(plainNginx)), ""},
	{"gateway/caddy", speed, behind(caddy), new(behind(plainCaddy)), ""},

	// Ten times the keys, the log or the slots. A busy key's log is as long as its window.
	{"tenfold/keys", speed, load{keys: million, n: 60}, &load{n: 60}, "≥ 0.67"},
	{
		"tenfold/log", speed,
		load{algorithm: log, keys: 64, n: million, per: time.Second, runIn: time.Second},
		&load{algorithm: log, keys: 64, n: million, per: time.Second / 10, runIn: time.Second / 10}, "≥ 0.67",
	},
	{
		"tenfold/slots", speed,
		load{algorithm: window, keys: 64, n: million, per: time.Second, runIn: time.Second, slots: 1000},
		&load{algorithm: window, keys: 64, n: million, per: time.Second, runIn: time.Second, slots: 100}, "≥ 0.67",
	},

	// Without Redis.
	{"in-memory/bucket", speed, load{place: inMemory}, nil, "100,000/s"},
	{"in-memory/fixed", speed, load{place: inMemory, algorithm: fixed}, nil, "100,000/s"},
	{"in-memory/two-callers", speed, load{place: inMemory, callers: 2}, &load{place: inMemory, callers: 1}, "≥ 1.6"},
	{"breaker-open/fail-open", speed, load{place: outage, callers: 1, options: failOpen}, nil, ""},
	{"breaker-open/fail-local", speed, load{place: outage, options: failLocal}, nil, ""},

	{"replicas-32x1/bucket", manyReplicas, load{replicas: 32, callers: 32}, nil, "≥ 1"},
	{"replicas-32x1/fixed", manyReplicas, load{replicas: 32, callers: 32, algorithm: fixed}, nil, "≥ 0.9"},
	{"replicas-32x8/bucket", manyReplicas, load{replicas: 32, callers: 32 * 8}, nil, "≥ 1.7"},
	{"replicas-32x8/fixed", manyReplicas, load{replicas: 32, callers: 32 * 8, algorithm: fixed}, nil, "≥ 1.7"},

	{"lone-script/bucket", loneScript, load{callers: 1}, nil, "≤ 0.8"},
	{"lone-script/penalty", loneScript, load{callers: 1, penalty: time.Minute}, nil, "≤ 0.9"},
	{"lone-script/fixed", loneScript, load{callers: 1, algorithm: fixed}, nil, ""},
	{"lone-script/log", loneScript, load{callers: 1, algorithm: log}, nil, "≤ 1.4"},
	{"lone-script/bucket-and-quota", loneScript, load{callers: 1, call: allowAllQuota}, nil, "≤ 1.7"},

	{"paced/bucket", paced, load{}, nil, "≤ 1"},
	{"paced/fixed", paced, load{algorithm: fixed}, nil, "≤ 1"},

	{"memory/bucket", memory, load{keys: 100, n: 100, fill: 50}, nil, "≤ 1.2"},
	{"memory/fixed", memory, load{keys: 100, n: 100, fill: 50, algorithm: fixed}, nil, "≤ 1.2"},
	{"memory/window", memory, load{keys: 100, n: 100, fill: 50, algorithm: window}, nil, ""},
	{"memory/log-100", memory, load{keys: 100, n: 100, fill: 100, algorithm: log}, nil, "≤ 12 B a call"},
	{"memory/log-1000", memory, load{keys: 100, n: 1000, fill: 1000, algorithm: log}, nil, "≤ 12 B a call"},
	{"memory/log-10000", memory, load{keys: 4, n: 10_000, fill: 10_000, algorithm: log}, nil, "≤ 12 B a call"},

	{"script/bucket", scripts, load{}, nil, "< 2 ms"},
	{"script/fixed", scripts, load{algorithm: fixed}, nil, "< 2 ms"},
	{"script/log", scripts, load{algorithm: log}, nil, "< 2 ms"},
	{"script/window", scripts, load{algorithm: window}, nil, "< 2 ms"},
	{"script/allow-all", scripts, load{call: allowAllNested}, nil, "< 2 ms"},
	{"script/callers-4096", scripts, load{callers: 4096}, nil, "< 2 ms"},

	{"worst/log", longLog, load{algorithm: log, keys: 1, n: million, options: patient}, nil, ""},
}
