package main

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/redislimit/redislimit/httplimit"
	"github.com/redislimit/redislimit/internal/testkit/redistest"
	"github.com/redislimit/redislimit/overrides"
)

func TestServeFollowsOverridesAndBans(t *testing.T) {
	t.Parallel()
	s := newShell(t, testRules).on(sharedRedis(t))
	replicas := []*service{s.serve(), s.serve()}
	want := func(status int) {
		t.Helper()
		for _, svc := range replicas {
			wantStatus(t, svc.ask("GET /", client, "X-Api-Key", "sk-secret"), status)
		}
	}
	wantText(t, s.run(exitOK, "override", "set", "API", "sk-secret", "2", "--max", "2", "--for", "7d", "--note", "trial"),
		"Set. In force on 2 of 2 replicas.", "hash:"+httplimit.HeaderKey("sk-secret")+" api n 2, max 2", "trial", "becomes 2/24h, burst 2")
	want(200)
	want(429)
	wantText(t, s.run(exitOK, "override", "set", "api", "sk-secret", "100"), "It replaces:", "burst 300")
	want(200)
	wantText(t, s.run(exitOK, "ban", "sk-secret", "1h"), "Banned. In force on 2 of 2")
	want(429)
	wantText(t, s.run(exitOK, "reset", "api", "sk-secret"), "still banned")
	wantText(t, s.run(exitOK, "override", "list", "api"), "followed by 2 replicas", "n 100", "(all) ban")
	wantText(t, s.run(exitOK, "unban", "sk-secret"), "Unbanned. In force on 2 of 2")
	want(200)
	wantText(t, s.run(exitOK, "unban", "sk-secret"), "Nothing to unban")
	wantText(t, s.run(exitOK, "override", "rm", "api", "sk-secret"), "Removed. In force on 2 of 2")
	wantText(t, s.run(exitOK, "override", "rm", "api", "sk-secret"), "Nothing to remove")
	wantText(t, s.run(exitOK, "peek", "api", "sk-secret"), "remaining 1 of 3")

	replicas[0].stop()
	replicas[1].stop()
	wantText(t, s.run(exitOK, "ban", client), "Warning: no replica follows")
	wantText(t, s.run(exitOK, "show", client), "Warning: no replica follows")
}

func TestABanCoversEverySpellingAndStoresNoSecret(t *testing.T) {
	t.Parallel()
	s, service := newSupport(t, tenantRules)
	const text = "sk-or-tenant"
	out := s.run(exitOK, "ban", text) + s.run(exitOK, "override", "set", "api", text, "5") + s.run(exitOK, "override", "set", "monthly", "acme", "7") +
		s.run(exitOK, "block", "api", text, "1h") + s.run(exitOK, "show", text) + s.run(exitOK, "override", "export")
	service.want(text, monthly, false, 0)
	service.want(httplimit.HeaderKey(text), jobs, false, 0)

	rdb, prefix := redistest.Shared(t).Client(t), s.env["REDISLIMIT_PREFIX"]
	wantNoText(t, out+fmt.Sprint(rdb.Keys(t.Context(), prefix+"*").Val(), rdb.ZRange(t.Context(), prefix+":overrides", 0, -1).Val()), text)
	s.run(exitOK, "unban", text, "--rules=")
	service.want(text, monthly, true, 0)
	service.want(httplimit.HeaderKey(text), jobs, true, 0)
}

func TestExportAndImportKeepEverything(t *testing.T) {
	t.Parallel()
	from, source := newSupport(t, "")
	until := time.Now().Add(time.Hour).UTC()
	list := []overrides.Override{{Key: overrides.Conceal("secret"), Ban: true}}
	for i, key := range oddKeys {
		list = append(list, overrides.Override{Key: key, Limit: "code", N: int64(i + 1), Max: int64(i), Ban: i%2 == 0, Until: until, Note: strings.ToValidUTF8(key, "?")})
	}
	must(t, source.store.SetAll(t.Context(), list))
	for _, export := range []string{from.run(exitOK, "override", "export"), from.run(exitOK, "override", "export", "--json")} {
		to, copied := newSupport(t, testRules)
		to.stdin = export
		wantText(t, to.run(exitOK, "override", "import"), fmt.Sprint("Imported ", len(list), " overrides. In force on 1 of 1"), "these limits: code.")
		if got, want := copied.store.All(), source.store.All(); !slices.Equal(got, want) {
			t.Errorf("got\n%+v\nwant\n%+v\nfrom\n%s", got, want, export)
		}
	}
}

func TestImportReadsFilesAsPeopleSaveThem(t *testing.T) {
	const clean = "key,limit,n,ban,until\nacme,jobs,5000,,2099-01-04T17:00:00Z\n203.0.113.9,,,yes,\n"
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	must(t, err)
	for _, text := range []string{
		clean, wide, "\ufeff" + clean, strings.ReplaceAll(clean, "\n", "\r\n"), strings.ReplaceAll(clean, "\n", "\r"),
		strings.ReplaceAll(clean, "T17:00:00Z", " 18:00:00+01"), strings.ReplaceAll(clean, ",", ";"), strings.ReplaceAll(clean, ",", "\t"),
		"\n Until , KEY,Limit,N,Ban,\n\n2099-01-04 18:00+01:00, acme ,JOBS,5_000,no,\n,,,,,\n,203.0.113.9,,,TRUE,\n,203.0.113.9,,,1,",
		clean + "old,jobs,1,,2020-01-01T00:00:00Z\n",
	} {
		s := newShell(t, testRules).on(sharedRedis(t))
		s.run(exitOK, "override", "import", writeFile(t, "overrides.csv", text))
		if got := s.run(exitOK, "override", "export"); got != "key,limit,n,max,ban,until,note\nraw:203.0.113.9,,,,yes,,\nraw:acme,jobs,5000,,,2099-01-04T17:00:00Z,\n" {
			t.Errorf("%q gave\n%s", text, got)
		}
	}
}

func TestAnImportIsCheckedWhole(t *testing.T) {
	s := newShell(t, testRules).on(sharedRedis(t))
	const start = "key,limit,n,until\nacme,jobs,5,\n"
	for text, want := range map[string]string{
		"":                                  "the file is empty",
		"sk-secret,api,5\n":                 "line 1: the file must start with a header",
		"key,n,N\n":                         "has n twice",
		start + "b,jobs,\"1,000\",\n":       `line 3: n: "1,000" is not a whole number`,
		start + "b,jobs,1,,000\n":           "line 3: column 5 has no name",
		start + "b,jobs,5":                  "line 3: it has 3 columns",
		start + "b,jobs,0,\n":               "line 3: the override's n is 0",
		start + "b,,5,\n":                   "line 3: the override names no limit",
		start + "b,a b,5,\n":                "line 3: limit name",
		start + ",jobs,5,\n":                "line 3: the key is empty",
		start + "sk-secret,login,5,\n":      "counts by address",
		start + "b,jobs,5,01/02/2099\n":     "line 3: until:",
		start + "acme,jobs,6,\n":            "line 3: line 2 gives this key",
		start + "caf\xe9,jobs,5,\n":         "not UTF-8",
		start + "\"b,jobs,5,\n":             "line 3",
		`{"overrides":[{"key":"a","x":1}]}`: `override 1: json: unknown field "x"`,
		`{"error":"down"}`:                  `no list of "overrides"`,
	} {
		s.stdin = text
		out := s.run(exitFailure, "override", "import", "-")
		wantText(t, out, "nothing was imported", want)
		wantNoText(t, out, "sk-secret")
	}
	wantText(t, s.run(exitOK, "override", "list"), "0 overrides")
}

func TestMistakesThatNeedRedis(t *testing.T) {
	s := newShell(t, testRules).on(sharedRedis(t))
	for line, want := range map[string]string{
		"peek nope x":                    "has api, login, guest, jobs",
		"top nope":                       "unknown limit",
		"override set nope x 5":          "unknown limit",
		"peek login alice":               "counts by address",
		"block login 192.0.2.1 60":       "not a duration",
		"ban 192.0.2.1 soon":             "not a duration",
		"ban 10.0.0.0/8":                 "a range of addresses",
		"ban ip:nobody":                  "nothing valid",
		"override set jobs x 0":          "ban the key",
		"override set jobs x 1,000":      "plain digits",
		"override set jobs x 5 --max -1": "max is -1",

		"ban x 1h --until 2099-01-01T00:00:00Z": "not both",
		"ban x --until Friday":                  "with its offset",
		"ban x --until 2020-01-01T00:00:00Z":    "Redis's clock shows",
	} {
		wantText(t, s.run(exitUsage, strings.Fields(line)...), want)
	}
	wantText(t, s.run(exitOK, "override", "list"), "0 overrides")
}
