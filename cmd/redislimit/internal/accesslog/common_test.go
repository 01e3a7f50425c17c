package accesslog

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"
)

const (
	stamp  = "[10/Oct/2025:13:55:36 -0700]"
	common = `203.0.113.9 - - ` + stamp + ` "GET /a HTTP/1.1" 200 5`
)

func TestCommonFormat(t *testing.T) {
	for line, want := range map[string]string{
		common:                            "203.0.113.9  GET /a",
		common + ` "-" "curl \"x\"" more`: "203.0.113.9  GET /a",
		`2001:db8::1 - bob ` + stamp + ` "POST //login?pw=%zz HTTP/2.0" 200 5`:               "2001:db8::1  POST //login",
		`example.com:443 203.0.113.9 - - ` + stamp + ` "GET /a HTTP/1.1" 200 5`:              "203.0.113.9 example.com:443 GET /a",
		`203.0.113.9:4711 - - ` + stamp + ` "GET /a" 200 5`:                                  "203.0.113.9  GET /a",
		`crawler.example.org - - ` + stamp + ` "GET http://h/a HTTP/1.0" 200 5`:              "invalid IP  GET /a",
		`203.0.113.9 - "" ` + stamp + ` "GET /a\"b\x22 HTTP/1.1" 401 5`:                      `203.0.113.9  GET /a"b"`,
		`203.0.113.9 - x [01/Jan/2001:00:00:00 +0000] ` + stamp + ` "GET /a HTTP/1.1" 401 5`: "203.0.113.9  GET /a",
		strings.ReplaceAll(common, " ", "  "):                                                "203.0.113.9  GET /a",
	} {
		e, err := parseCommon(line)
		if err != nil {
			t.Errorf("%s: %v", line, err)
			continue
		}
		if got := fmt.Sprint(e.Addr, " ", e.Host, " ", e.Method, " ", e.URL.Path); got != want {
			t.Errorf("%s: got %q, want %q", line, got, want)
		}
		if want := time.Date(2025, 10, 10, 20, 55, 36, 0, time.UTC); !e.Time.Equal(want) {
			t.Errorf("%s: time is %v, want %v", line, e.Time, want)
		}
	}
}

func TestAPrefixIsNeverTheClient(t *testing.T) {
	const unreadable = ""
	for start, want := range map[string]string{
		"shop.example 203.0.113.1 - -":           "203.0.113.1 at shop.example",
		"shop.example 2001:db8::1 - john doe":    "2001:db8::1 at shop.example",
		"shop.example 203.0.113.1 -":             "203.0.113.1 at shop.example",
		"_ 203.0.113.1:4711 - -":                 "203.0.113.1:4711 at _",
		"192.0.2.1:80 203.0.113.1 - -":           "203.0.113.1 at 192.0.2.1:80",
		"[2001:db8::2]:80 203.0.113.1 - -":       "203.0.113.1 at [2001:db8::2]:80",
		"shop.example crawler.example - -":       "crawler.example at shop.example",
		"203.0.113.1 shop.example - -":           "203.0.113.1 at ",
		"203.0.113.1 - 198.51.100.7 x":           "203.0.113.1 at ", // a user name
		"crawler.example - bob":                  "crawler.example at ",
		"192.0.2.1 203.0.113.1 - -":              unreadable,
		"203.0.113.1, 10.0.0.1 - -":              unreadable,
		"shop.example 10.0.0.1 203.0.113.1 - -":  unreadable,
		"shop.example - 203.0.113.1":             unreadable,
		"shop.example - 203.0.113.1 - -":         unreadable,
		"shop.example 443 203.0.113.1 - -":       unreadable,
		"shop.example - - -":                     unreadable,
		"shop.example unix: - -":                 unreadable,
		"web-1 | 203.0.113.1 - -":                unreadable,
		"Oct 10 13:55:36 web nginx: 1.2.3.4 - -": unreadable,
		"access.log:203.0.113.1 - -":             unreadable,
	} {
		got := unreadable
		if e, err := parseCommon(start + " " + stamp + ` "GET / HTTP/1.1" 200 5`); err == nil {
			got = e.Client + " at " + e.Host
		}
		if got != want {
			t.Errorf("%s: got %q, want %q", start, got, want)
		}
	}
}

func TestCommonFormatErrors(t *testing.T) {
	for _, c := range []struct {
		old, new string
		want     error
	}{
		{common, `{"ip": "203.0.113.9"}`, errFormat},
		{"203.0.113.9", "\x1b[2Jhost", errClient},
		{"203.0.113.9", "203.0.113.999", errClient},
		{"203.0.113.9", "-", errClient},
		{"Oct", "Okt", errTime},
		{"2025", "9999", errYear},
		{"GET /a HTTP/1.1", "-", errRequest},
		{"GET /a HTTP/1.1", `\x16\x03 \x01`, errRequest},
		{` HTTP/1.1" 200 5`, "", errRequest},
		{"/a", "/%zz", errPath},
	} {
		line := strings.Replace(common, c.old, c.new, 1)
		if _, err := parseCommon(line); !errors.Is(err, c.want) {
			t.Errorf("%q: got %v, want %v", line, err, c.want)
		}
	}
}

func FuzzCommonFormat(f *testing.F) {
	f.Add(common)
	f.Add(`h:80 ::1 - "" ` + stamp + ` "GET /\x22 HTTP/1.1"`)
	f.Fuzz(func(t *testing.T, line string) {
		if e, err := parseCommon(line); err == nil && (e.URL == nil || e.Method == "" || e.Client == "") {
			t.Errorf("incomplete entry %+v", e)
		}
	})
}
