package accesslog

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"
)

var (
	errJSON     = fmt.Errorf("not a JSON object on one line of up to %d KB", maxLine>>10)
	errNotCaddy = errors.New("not a line of Caddy's access log; for other JSON, name the fields with --field")
	errJSONTime = errors.New("the time is not a Unix time, nor like 2025-10-10T13:55:36Z")
	errCost     = errors.New("the cost is not a whole number, 0 or more")

	// errNoRequest is for a line that is to be passed over, like a blank one.
	errNoRequest = errors.New("the line is not about a request")
)

// caddyFields are those of Caddy's access log. Of two with one name, the later
// one wins where a line has it: client_ip is what Caddy's trusted proxies said.
var caddyFields = []field{
	{name: fieldTime, path: "ts"},
	{name: fieldIP, path: "request.remote_ip"},
	{name: fieldIP, path: "request.client_ip"},
	{name: fieldMethod, path: "request.method"},
	{name: fieldURI, path: "request.uri"},
	{name: fieldHost, path: "request.host"},
}

// caddyRedacts are the headers that Caddy logs with one value for all clients.
var caddyRedacts = []string{"Authorization", "Proxy-Authorization", "Cookie"}

// timeLayouts also take fractions of a second. A time with no zone is in UTC.
var timeLayouts = []string{
	time.RFC3339, commonTimeLayout, "2006-01-02T15:04:05Z0700", "2006-01-02 15:04:05Z07:00", "2006-01-02 15:04:05 -0700",
	"2006-01-02T15:04:05", time.DateTime, "2006/01/02 15:04:05",
}

// A jsonFormat reads logs that have a JSON object on each line.
type jsonFormat struct {
	Fields                 // Caddy's, if they apply, and then those that the user named
	caddy  bool            // the request is where Caddy puts it
	unseen map[string]bool // the paths that the user named and no line has had
}

// newJSONFormat takes the headers that are wanted, in canonical form.
func newJSONFormat(named Fields, headers []string) *jsonFormat {
	j := &jsonFormat{caddy: named.suitCaddy(), unseen: map[string]bool{}}
	if j.caddy {
		j.list = slices.Clone(caddyFields)
		for _, header := range headers {
			if !slices.Contains(caddyRedacts, header) && !named.has(fieldHeader, header) && !j.has(fieldHeader, header) {
				j.list = append(j.list, field{name: fieldHeader, of: header, path: "request.headers." + gjson.Escape(header)})
			}
		}
	}
	for _, f := range named.list {
		j.list, j.unseen[f.path] = append(j.list, f), true
	}
	return j
}

func (j *jsonFormat) parse(line string) (Entry, error) {
	if line[0] != '{' || !gjson.Valid(line) {
		return Entry{}, errJSON
	}
	if j.caddy {
		if err := checkCaddyLogger(line); err != nil {
			return Entry{}, err
		}
	}

	var e Entry
	var at, client, method, target string
	var resolved bool // the client is not the peer
	for _, f := range j.list {
		value := gjson.Get(line, f.path)
		if value.Exists() {
			delete(j.unseen, f.path)
		}
		text := textOf(value)
		if text == "" {
			continue
		}
		switch f.name {
		case fieldTime:
			at = text
		case fieldIP:
			resolved, client = client != "" && client != text, text
		case fieldMethod:
			method = text
		case fieldURI:
			target = text
		case fieldRequest:
			method, target = splitRequestLine(text)
		case fieldHost:
			e.Host = text
		case fieldIdentity:
			e.Identity = text
		case fieldPlan:
			e.Plan = text
		case fieldHeader:
			e.addHeader(f.of, value)
		case fieldCost:
			if err := e.addCost(f.of, text); err != nil {
				return Entry{}, err
			}
		}
	}
	if resolved {
		delete(e.Header, ForwardedFor)
	}
	err := cmp.Or(e.setJSONTime(at), e.setClient(client), e.setRequest(method, target))
	return e, err
}

// checkCaddyLogger tells the access log from Caddy's other messages. Its error
// log repeats a request's fields, which would count that request twice.
func checkCaddyLogger(line string) error {
	switch logger := gjson.Get(line, "logger").Str; {
	case strings.HasPrefix(logger, "http.log.access"):
		return nil
	case logger == "" && gjson.Get(line, "request.uri").Exists(): // The name can be switched off.
		return nil
	case gjson.Get(line, "ts").Exists() && gjson.Get(line, "msg").Exists():
		return errNoRequest
	}
	return errNotCaddy
}

// textOf returns a string, a number as it is written, or the first of a list.
// Servers write a value that they lack as null, "" or "-".
func textOf(value gjson.Result) string {
	switch {
	case value.IsArray():
		return textOf(value.Get("0"))
	case value.Type == gjson.Null || value.Str == "-":
		return ""
	case value.Type == gjson.String:
		return strings.TrimSpace(value.Str)
	}
	return value.Raw
}

func (e *Entry) addHeader(name string, value gjson.Result) {
	if e.Header == nil {
		e.Header = http.Header{}
	}
	for _, one := range value.Array() {
		e.Header[name] = append(e.Header[name], textOf(one))
	}
}

func (e *Entry) addCost(limit, text string) error {
	const largestExact = 1 << 53
	units, err := strconv.ParseFloat(text, 64) // Some loggers write 12 as 12.0.
	if err != nil || units < 0 || units != math.Trunc(units) {
		return errCost
	}
	e.Costs = append(e.Costs, Cost{Limit: limit, Units: int64(min(units, largestExact))})
	return nil
}

func (e *Entry) setJSONTime(text string) error {
	if number, err := strconv.ParseFloat(text, 64); err == nil {
		return e.setUnixTime(number)
	}
	for _, layout := range timeLayouts {
		if at, err := time.ParseInLocation(layout, text, time.UTC); err == nil {
			return e.setTime(at)
		}
	}
	return errJSONTime
}

// setUnixTime takes seconds, milliseconds, microseconds or nanoseconds. For the
// years 2001 to 2099 their ranges don't overlap.
func (e *Entry) setUnixTime(number float64) error {
	const earliest, latest = 1e9, 4.1e9
	for _, perSecond := range []float64{1, 1e3, 1e6, 1e9} {
		if seconds := number / perSecond; seconds >= earliest && seconds <= latest {
			return e.setTime(time.UnixMicro(int64(math.Round(seconds * 1e6))).UTC())
		}
	}
	return errJSONTime
}
