package accesslog

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
	"time"
)

const namedFields = "time=at ip=peer method=verb uri=path"

func newReader(t testing.TB, log, fields string, headers ...string) *Reader {
	t.Helper()
	parsed, err := ParseFields(strings.Fields(fields))
	if err != nil {
		t.Fatal(err)
	}
	r, err := NewReader(strings.NewReader(log), parsed, headers)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

// The sample is Caddy's standard error, with a request that its error log repeats.
func TestCaddysOwnLog(t *testing.T) {
	log, err := os.ReadFile("testdata/caddy-2.6.jsonl")
	if err != nil {
		t.Fatal(err)
	}
	r := newReader(t, string(log), "", "X-Api-Key", "Authorization", "X-Api-Key")
	var got []string
	for {
		e, err := r.Read()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			t.Fatal(err)
		}
		got = append(got, fmt.Sprint(e.Time.UnixMilli()%10_000, " ", e.Addr, " ", e.Method, " ", e.Host, e.URL.Path, " ", e.Header))
	}
	want := []string{
		"7973 127.0.0.1 POST shop.example/login map[]",
		"7997 127.0.0.1 POST shop.example/login map[]",
		"8017 127.0.0.1 POST shop.example/login map[]",
		"8033 127.0.0.1 GET 127.0.0.1:18473/a b map[X-Api-Key:[k1]]",
		"8053 127.0.0.1 GET 127.0.0.1:18473/down map[]",
		"8076 127.0.0.1 GET 127.0.0.1:18473/a/../login map[]",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got:\n%s\nwant:\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
	if !r.HasHeader("X-Api-Key") || r.HasHeader("Authorization") {
		t.Error("want X-Api-Key recorded, and Authorization known to be redacted")
	}
}

func TestCaddysClientIPWinsOverThePeer(t *testing.T) {
	const line = `{"ts":1760104536.5,"logger":"http.log.access.log0","user_id":"ann",` +
		`"request":{"remote_ip":"10.0.0.1","client_ip":"203.0.113.9","method":"GET","uri":"/","headers":{"X-Forwarded-For":["203.0.113.9"]}}}`
	e, err := newReader(t, line, "identity=user_id", ForwardedFor).Read()
	if err != nil || e.Client != "203.0.113.9" || len(e.Header) > 0 || e.Identity != "ann" {
		t.Errorf("got %+v, %v", e, err)
	}
}

func TestNamedFields(t *testing.T) {
	const line = `{"@timestamp":"2025-10-10T13:55:36Z","client.ip":"[2001:db8::1]:4711","line":"POST /a?b HTTP/1.1","vhost":"-",` +
		`"who":{"id":12345678901234567890,"plan":"pro","key":["k"]},"tokens":"12","calls":2.0,"none":null}`
	r := newReader(t, line, `time=@timestamp IP=client\.ip request=line host=vhost identity=who.id plan=who.plan `+
		`header:x-api-key=who.key cost:Tokens=tokens cost=calls cost:other=none header:Typo=who.kye`)
	e, err := r.Read()
	if err != nil {
		t.Fatal(err)
	}
	got := fmt.Sprintf("%v %s %q %s %s %s %v %v", e.Addr, e.Method, e.Host, e.URL.Path, e.Identity, e.Plan, e.Header, e.Costs)
	if want := `2001:db8::1 POST "" /a 12345678901234567890 pro map[X-Api-Key:[k]] [{tokens 12} { 2}]`; got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
	if unseen := r.UnseenFields(); !slices.Equal(unseen, []string{"who.kye"}) {
		t.Errorf("unseen fields are %q", unseen)
	}
}

func TestJSONTimes(t *testing.T) {
	want := time.Date(2025, 10, 10, 13, 55, 36, 250e6, time.UTC)
	for _, at := range []string{
		`1760104536.25`, `"1760104536.250"`, `1760104536250`, `1760104536250000`, `1760104536250000000`, `1.76010453625e9`,
		`"2025-10-10T13:55:36.25Z"`, `"2025-10-10T15:55:36.250+02:00"`, `"2025-10-10T15:55:36.250+0200"`, `"2025-10-10T13:55:36.25"`,
		`"2025-10-10 13:55:36,250"`, `"2025/10/10 13:55:36.250"`, `"10/Oct/2025:15:55:36.250 +0200"`,
	} {
		e, err := newReader(t, `{"at":`+at+`,"peer":"203.0.113.9","verb":"GET","path":"/"}`, namedFields).Read()
		if err != nil || !e.Time.Equal(want) {
			t.Errorf("%s: got %v, %v", at, e.Time, err)
		}
	}
}

func TestJSONErrors(t *testing.T) {
	const good = `{"at":1760104536,"peer":"203.0.113.9","verb":"GET","path":"/a","n":1}`
	for _, c := range []struct {
		old, new string
		want     error
	}{
		{`1}`, `1`, errJSON},
		{`}`, `} {}`, errJSON},
		{`/a`, strings.Repeat("/a", maxLine), errJSON},
		{good, `[` + good + `]`, errJSON},
		{good, common, errJSON},
		{`1760104536`, `20251010`, errJSONTime},
		{`1760104536`, `"01/02/2025 10:00:00"`, errJSONTime},
		{`1760104536`, `"NaN"`, errJSONTime},
		{`"at"`, `"ta"`, errJSONTime},
		{`1760104536`, `"0001-01-01T00:00:00Z"`, errYear},
		{`"203.0.113.9"`, `"203.0.113.9, 10.0.0.1"`, errClient},
		{`"203.0.113.9"`, `null`, errClient},
		{`"GET"`, `""`, errRequest},
		{`/a`, `/%zz`, errPath},
		{`:1}`, `:-1}`, errCost},
		{`:1}`, `:1.5}`, errCost},
		{`:1}`, `:"1,000"}`, errCost},
		{`:1}`, `:"NaN"}`, errCost},
	} {
		_, err := newReader(t, strings.Replace(good, c.old, c.new, 1), namedFields+" cost=n").Read()
		if bad, ok := errors.AsType[*LineError](err); !ok || bad.Cause != c.want.Error() {
			t.Errorf("with %.40s: got %v, want %v", c.new, err, c.want)
		}
	}
	if _, err := newReader(t, good, "").Read(); err == nil || !strings.Contains(err.Error(), "--field") {
		t.Errorf("with no fields named: %v", err)
	}
}

func TestTheFirstEntrySettlesTheFormat(t *testing.T) {
	const caddy = `{"ts":1760104536,"request":{"remote_ip":"203.0.113.9","method":"GET","uri":"/"}}`
	for _, log := range [][]string{{caddy[9:], caddy, common, caddy}, {caddy[:9], common, caddy, common}} {
		if got, _ := lines([]byte(strings.Join(log, "\n"))); !slices.Equal(got, []int{-1, 2, -3, 4}) {
			t.Errorf("read lines %v of %q", got, log)
		}
	}
}

func TestBadFields(t *testing.T) {
	for pairs, want := range map[string]string{
		"time":                     "not NAME=PATH",
		"plan=":                    "not NAME=PATH",
		"key=user":                 "identity, plan, cost, cost:LIMIT or header:NAME",
		"header=h":                 "unknown field",
		"plan:x=p":                 "unknown field",
		"plan=a PLAN=b":            "second time",
		"time=at":                  "needs time, ip",
		"time=a ip=b uri=c":        "needs time, ip",
		namedFields + " request=r": "either request or",
	} {
		if _, err := ParseFields(strings.Fields(pairs)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", pairs, err, want)
		}
	}
}

func FuzzJSON(f *testing.F) {
	f.Add(`{"at":1760104536,"peer":"203.0.113.9","verb":"GET","path":"/a","n":[1]}`)
	f.Fuzz(func(t *testing.T, line string) {
		e, err := newReader(t, " "+line, namedFields+" cost=n header:N=n").Read()
		if err == nil && (e.URL == nil || e.Method == "" || e.Client == "" || e.Time.IsZero()) {
			t.Errorf("incomplete entry %+v", e)
		}
	})
}
