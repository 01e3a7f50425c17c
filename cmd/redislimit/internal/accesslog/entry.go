package accesslog

import (
	"errors"
	"net/http"
	"net/netip"
	"net/url"
	"regexp"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"
)

// ForwardedFor is the header in which proxies name their clients. An entry of
// Caddy's has it only if Caddy has not used it to find the client already.
const ForwardedFor = "X-Forwarded-For"

// The errors never quote a line, whose URL may hold a secret.
var (
	errClient  = errors.New("the client is no address or host name")
	errYear    = errors.New("the year is not from 1970 to 2099")
	errRequest = errors.New(`the request is not like "GET /path HTTP/1.1"`)
	errPath    = errors.New("the request's path is invalid")
)

var hostName = regexp.MustCompile(`^[\w.-]{0,189}[A-Za-z][\w-]{0,62}\.?$`)

// An Entry is one request. Its strings may be parts of its whole line.
type Entry struct {
	// Line counts from 1.
	Line int
	Time time.Time
	// Client is the client as logged. Addr is its address, or the zero Addr if
	// the server logged a host name.
	Client string
	Addr   netip.Addr
	// Host is the virtual host, if the log has it.
	Host   string
	Method string
	URL    *url.URL

	// Only a JSON log has the rest.
	Header         http.Header
	Identity, Plan string
	Costs          []Cost
}

// A Cost is what a request cost under one limit, or under all if Limit is empty.
type Cost struct {
	Limit string
	Units int64
}

func (e *Entry) setClient(text string) error {
	e.Client, e.Addr = text, parseAddress(text)
	if !e.Addr.IsValid() && !hostName.MatchString(text) {
		return errClient
	}
	return nil
}

// parseAddress reads an address with or without a port. For other text it
// returns the zero Addr.
func parseAddress(text string) netip.Addr {
	if !strings.ContainsAny(text, ".:") { // Most words are "-", and an error allocates.
		return netip.Addr{}
	}
	if addr, err := netip.ParseAddr(text); err == nil {
		return addr
	}
	addrPort, _ := netip.ParseAddrPort(text)
	return addrPort.Addr()
}

func (e *Entry) setTime(t time.Time) error {
	if year := t.UTC().Year(); year < 1970 || year > 2099 {
		return errYear
	}
	e.Time = t
	return nil
}

// splitRequestLine reads "GET /path HTTP/1.1", with or without the protocol.
func splitRequestLine(line string) (method, target string) {
	method, rest, _ := strings.Cut(strings.TrimSpace(line), " ")
	target, _, _ = strings.Cut(strings.TrimSpace(rest), " ")
	return method, target
}

func (e *Entry) setRequest(method, target string) error {
	if target == "" || !httpguts.ValidHeaderFieldName(method) { // A method is a token too.
		return errRequest
	}
	path, _, _ := strings.Cut(target, "?")
	var err error
	if e.URL, err = url.ParseRequestURI(path); err != nil {
		return errPath
	}
	e.Method = method
	return nil
}
