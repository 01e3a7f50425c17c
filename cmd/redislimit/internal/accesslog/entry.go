package accesslog

import (
	"errors"
	"net/netip"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"
)

const timeLayout = "2/Jan/2006:15:04:05 -0700"

// The causes never quote a line, whose URL may hold a secret.
var (
	errFormat  = errors.New("not in common or combined format")
	errClient  = errors.New("the client is no address or host name")
	errTime    = errors.New("the time is not like [10/Oct/2025:13:55:36 +0000]")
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
}

// parse reads `[HOST:PORT] CLIENT IDENT USER [TIME] "REQUEST"`, and ignores what
// follows.
func parse(line string) (Entry, error) {
	// A client chooses its user name, brackets included, but can't log a bare quote.
	head, request, found := strings.Cut(line, `"`)
	for found && !strings.HasSuffix(strings.TrimRight(head, " \t"), "]") {
		var more string
		more, request, found = strings.Cut(request, `"`)
		head = line[:len(head)+1+len(more)]
	}
	bracket := strings.LastIndexByte(head, '[')
	if !found || bracket < 0 {
		return Entry{}, errFormat
	}
	var e Entry
	if err := e.parseClient(strings.Fields(head[:bracket])); err != nil {
		return Entry{}, err
	}
	if err := e.parseTime(strings.TrimRight(head[bracket+1:], "] \t")); err != nil {
		return Entry{}, err
	}
	return e, e.parseRequest(request)
}

func (e *Entry) parseClient(words []string) error {
	if len(words) < 3 {
		return errFormat
	}
	host, _, _ := strings.Cut(words[0], ":")
	if hasHost := len(words) > 3 && words[1] != "-" && strings.Count(words[0], ":") == 1; hasHost {
		e.Host, words = host, words[1:]
	}
	e.Client = words[0]

	var err error
	if e.Addr, err = netip.ParseAddr(e.Client); err == nil {
		return nil
	}
	if addrPort, err := netip.ParseAddrPort(e.Client); err == nil {
		e.Addr = addrPort.Addr()
		return nil
	}
	if !hostName.MatchString(e.Client) {
		return errClient
	}
	return nil
}

func (e *Entry) parseTime(text string) (err error) {
	if e.Time, err = time.ParseInLocation(timeLayout, text, time.UTC); err != nil {
		return errTime
	}
	if year := e.Time.UTC().Year(); year < 1970 || year > 2099 {
		return errYear
	}
	return nil
}

// parseRequest takes the rest of a line after the request's opening quote.
func (e *Entry) parseRequest(rest string) error {
	end := closingQuote(rest)
	if end < 0 {
		return errRequest
	}
	words := strings.Fields(rest[:end])
	if len(words) < 2 || !httpguts.ValidHeaderFieldName(words[0]) { // Both are tokens.
		return errRequest
	}
	e.Method = words[0]

	target, _, _ := strings.Cut(words[1], "?")
	if strings.Contains(target, `\`) { // Servers escape as Go does: \" \\ \x22
		if plain, err := strconv.Unquote(`"` + target + `"`); err == nil {
			target = plain
		}
	}
	var err error
	if e.URL, err = url.ParseRequestURI(target); err != nil {
		return errPath
	}
	return nil
}

func closingQuote(s string) int {
	for i := 0; i < len(s); i++ {
		switch s[i] {
		case '\\':
			i++
		case '"':
			return i
		}
	}
	return -1
}
