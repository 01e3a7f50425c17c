package replay

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/cmd/redislimit/internal/accesslog"
	"github.com/redislimit/redislimit/policy"
)

const rulesText = `
limits:
  login: {algorithm: sliding_log, rate: 2/m, penalty: 1h}
  guest: {algorithm: fixed_window, rate: 3/m}
  trial: {algorithm: fixed_window, rate: 1/m, shadow: true}
  api:   {algorithm: fixed_window, rate: 1/d}
  busy:  {algorithm: concurrency, max: 1}
routes:
  - {match: POST /login, use: [{limit: login, key: ip}]}
  - {match: /page, use: [{limit: guest, key: ip}, {limit: trial, key: ip}]}
  - {match: /api, use: [{limit: api, key: "header:X-Api-Key"}, {limit: busy, key: ip}]}
  - {match: shop.example/, use: [{limit: api, key: ip}]}
`

var start = time.Date(2025, 10, 10, 12, 0, 0, 0, time.FixedZone("", 2*hour))

func line(client string, second int, request string) string {
	at := start.Add(time.Duration(second) * time.Second).Format("02/Jan/2006:15:04:05 -0700")
	return fmt.Sprintf("%s - - [%s] \"%s HTTP/1.1\" 200 5\n", client, at, request)
}

func parse(t testing.TB, text string) *policy.Rules {
	t.Helper()
	rules, err := policy.Parse([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return rules
}

func replay(t *testing.T, lines ...string) *Report {
	t.Helper()
	report, err := Run(t.Context(), parse(t, rulesText), strings.NewReader(strings.Join(lines, "")), accesslog.Fields{}, func(int) {})
	if err != nil {
		t.Fatal(err)
	}
	return report
}

func refusals(r *Report) string {
	var list []string
	for _, c := range r.Clients {
		list = append(list, fmt.Sprint(c.Client, " ", c.Limit, " ", c.Refused))
	}
	return strings.Join(list, ", ")
}

func TestRunsOnTheLogsClock(t *testing.T) {
	r := replay(t,
		line("203.0.113.9", 0, "POST /login"),
		line("203.0.113.9", 1, "POST //login"),
		line("203.0.113.9", 2, "POST /%6cogin"), // starts the penalty
		"junk\n",
		line("203.0.113.9", 3601, "POST /login"), // its last second
		line("203.0.113.9", 3602, "POST /login"),
		line("203.0.113.9", 3602, "GET /elsewhere"),
	)
	if r.Requests != 6 || r.Admitted != 4 || r.Refused != 2 || refusals(r) != "203.0.113.9 login 2" {
		t.Errorf("got %+v", r)
	}
	if r.Unreadable.Count != 1 || r.Unreadable.First[0].Line != 4 {
		t.Errorf("unreadable lines are %+v, want line 4", r.Unreadable)
	}
	first, last := r.Timeline[0], r.Timeline[len(r.Timeline)-1]
	if r.StepSeconds != 5*minute || len(r.Timeline) != 13 || !first.Start.Equal(start) ||
		first.Admitted != 2 || first.Refused != 1 || last.Admitted != 2 || last.Refused != 1 {
		t.Errorf("timeline by %d s is %+v", r.StepSeconds, r.Timeline)
	}
}

func TestDotSegmentsAreRejected(t *testing.T) {
	r := replay(t, line("203.0.113.9", 0, "POST /a/%2e%2e/login"), line("203.0.113.9", 0, "POST /login"))
	if r.Requests != 1 || r.Rejected.Count != 1 || r.Rejected.First[0].Line != 1 {
		t.Errorf("%d requests, and rejected %+v", r.Requests, r.Rejected)
	}
}

func TestClients(t *testing.T) {
	var log []string
	for _, client := range []string{"2001:db8::1", "2001:db8::2", "a.example", "A.example", "b.example"} {
		log = append(log, line(client, 0, "GET /page"), line(client, 0, "GET /page"))
	}
	r := replay(t, log...)
	want := "2001:db8::/64 trial 3, a.example trial 3, 2001:db8::/64 guest 1, a.example guest 1, b.example trial 1"
	if refusals(r) != want || r.Refused != 2 {
		t.Errorf("%d refused: %s\nwant 2: %s", r.Refused, refusals(r), want)
	}
}

func TestGlobalLimitIsSharedByAllClients(t *testing.T) {
	rules := parse(t, `{limits: {all: {algorithm: fixed_window, rate: 3/m}}, routes: [{match: /, use: [{limit: all, key: global}]}]}`)
	var log strings.Builder
	for i := range 50 {
		log.WriteString(line(fmt.Sprint("10.0.0.", i), i, "GET /"))
	}
	if r, err := Run(t.Context(), rules, strings.NewReader(log.String()), accesslog.Fields{}, func(int) {}); err != nil || r.Admitted != 3 {
		t.Errorf("got %+v, %v; want 3 admitted", r, err)
	}
}

func TestAFairShareIsOnePoolForAllAddresses(t *testing.T) {
	rules := parse(t, `
limits:
  guest: {algorithm: fixed_window, rate: 1000/m}
  pool:  {algorithm: fair_share, rate: 10/s, burst: 10}
routes: [{match: /, use: [{limit: guest, key: ip}, {limit: pool, key: ip}]}]`)
	var log strings.Builder
	for i := range 50 {
		log.WriteString(line(fmt.Sprint("10.0.0.", i), 0, "GET /"))
	}
	r, err := Run(t.Context(), rules, strings.NewReader(log.String()), accesslog.Fields{}, func(int) {})
	if err != nil || r.Admitted != 10 || len(r.Clients) != 40 || r.Clients[0].Client != "10.0.0.10" {
		t.Errorf("got %+v, %v; want 10 admitted, and 40 addresses refused", r, err)
	}
}

func TestSaysWhatItSkips(t *testing.T) {
	r := replay(t, line("203.0.113.9", 0, "GET /api"), line("203.0.113.9", 0, "GET /api"))
	want := []Skip{
		{"/api", "api", "this log has no X-Api-Key header"},
		{"/api", "busy", "a replay does not know how long requests ran"},
		{"shop.example/", "api", "this log has no virtual hosts"},
	}
	if r.Refused != 0 || !reflect.DeepEqual(r.Skipped, want) {
		t.Errorf("%d refused, and skipped %+v", r.Refused, r.Skipped)
	}

	hosted := "shop.example " + line("203.0.113.9", 0, "GET /")
	if r := replay(t, hosted, hosted); r.Refused != 1 || len(r.Skipped) != 2 {
		t.Errorf("with hosts, %d refused, and skipped %+v", r.Refused, r.Skipped)
	}
}

func TestOrderOfLinesDoesNotMatter(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var log []string
	for i := range 300 {
		log = append(log, line(fmt.Sprint("10.0.0.", random.IntN(4)), 3*i, "GET /page"))
	}
	want := replay(t, log...)
	random.Shuffle(len(log), func(i, j int) { log[i], log[j] = log[j], log[i] })
	if got := replay(t, log...); want.Refused == 0 || !reflect.DeepEqual(got, want) {
		t.Errorf("shuffled: %+v\nin order: %+v", got, want)
	}
}

func TestLinesBeyondTheReorderWindow(t *testing.T) {
	r := replay(t,
		line("203.0.113.1", 1e9, "GET /"), // a stray date must not drag the clock with it
		strings.Repeat(line("203.0.113.9", 1000, "GET /"), 2*reorderWindow),
		line("203.0.113.9", 990, "GET /"),
		line("203.0.113.9", 0, "GET /"),
	)
	if r.Requests != 2*reorderWindow+2 || r.OutOfOrder.Count != 1 || r.OutOfOrder.First[0].Line != 2*reorderWindow+3 {
		t.Errorf("%d requests, and out of order %+v", r.Requests, r.OutOfOrder)
	}
}

func TestTallyIsBounded(t *testing.T) {
	rules := parse(t, rulesText)
	guest, _ := rules.Limit("guest")
	tally := newTally(rules)
	refuse := func(client string, at time.Time) {
		tally.add(&call{at: at, name: client, charges: []redislimit.Request{{Limit: guest}}, refused: true, overLimit: 1})
	}
	refuse("heavy", start)
	refuse("heavy", start)
	for i := range maxClients {
		refuse(fmt.Sprint("client", i), start.Add(time.Duration(i)*time.Hour))
	}

	r, charted := tally.counts(), 0
	for _, interval := range r.Timeline {
		charted += interval.Refused
	}
	if len(r.Clients) >= maxClients || !r.ClientsApproximate || r.Clients[0].Client != "heavy" {
		t.Errorf("%d clients, led by %+v", len(r.Clients), r.Clients[0])
	}
	if len(r.Timeline) > maxIntervals || charted != maxClients+2 {
		t.Errorf("%d intervals hold %d refusals", len(r.Timeline), charted)
	}
}

func TestStopsEarly(t *testing.T) {
	log, broken := strings.Repeat(line("203.0.113.9", 0, "GET /"), 5000), errors.New("broken")
	r, err := Run(t.Context(), parse(t, rulesText), io.MultiReader(strings.NewReader(log), iotest.ErrReader(broken)), accesslog.Fields{}, func(int) {})
	if !errors.Is(err, broken) || r.Requests != 5000 {
		t.Errorf("after a read error: %v, with report %+v", err, r)
	}

	ctx, cancel := context.WithCancel(t.Context())
	if _, err := Run(ctx, parse(t, rulesText), strings.NewReader(log), accesslog.Fields{}, func(int) { cancel() }); !errors.Is(err, context.Canceled) {
		t.Errorf("after a cancel: %v", err)
	}
}

// BenchmarkRun's operation is one line, of a log with 300 a second from 5,000 clients.
func BenchmarkRun(b *testing.B) {
	const limits = `
limits:
  window: {algorithm: sliding_window, rate: 600/m, precision: 1s}
  bucket: {algorithm: token_bucket, rate: 100/s}
  log:    {algorithm: sliding_log, rate: 5/15m, penalty: 1h}
  global: {algorithm: token_bucket, rate: 280/s}
`
	for _, names := range []string{"window", "bucket", "log", "window+bucket", "bucket+global", "window+global"} {
		b.Run(names, func(b *testing.B) {
			uses := strings.NewReplacer("+global", "}, {key: global, limit: global", "+", "}, {key: ip, limit: ").Replace(names)
			rules := parse(b, limits+"routes: [{match: /, use: [{key: ip, limit: "+uses+"}]}]")
			random := rand.New(rand.NewPCG(1, 2))
			var log strings.Builder
			for i := range b.N {
				log.WriteString(line(fmt.Sprintf("10.0.%d.%d", random.IntN(50), random.IntN(100)), i/300, "GET /items/7?page=2"))
			}
			b.ResetTimer()
			if _, err := Run(b.Context(), rules, strings.NewReader(log.String()), accesslog.Fields{}, func(int) {}); err != nil {
				b.Fatal(err)
			}
		})
	}
}
