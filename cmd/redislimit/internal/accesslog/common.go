package accesslog

import (
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"
)

const commonTimeLayout = "2/Jan/2006:15:04:05 -0700"

var (
	errFormat = errors.New("not in common or combined format")
	errPrefix = errors.New("can't tell which field is the client: only a virtual host may come before it")
	errTime   = errors.New("the time is not like [10/Oct/2025:13:55:36 +0000]")
)

// parseCommon reads `[HOST] CLIENT IDENT USER [TIME] "REQUEST"`, and ignores
// what follows.
func parseCommon(line string) (Entry, error) {
	// A client chooses its user name, brackets included, but can't log a bare quote.
	head, rest, found := strings.Cut(line, `"`)
	for found && !strings.HasSuffix(strings.TrimRight(head, " \t"), "]") {
		var more string
		more, rest, found = strings.Cut(rest, `"`)
		head = line[:len(head)+1+len(more)]
	}
	bracket := strings.LastIndexByte(head, '[')
	if !found || bracket < 0 {
		return Entry{}, errFormat
	}

	host, client, err := findClient(strings.Fields(head[:bracket]))
	if err != nil {
		return Entry{}, err
	}
	e := Entry{Host: host}
	if err := e.setClient(client); err != nil {
		return Entry{}, err
	}
	at, err := time.ParseInLocation(commonTimeLayout, strings.TrimRight(head[bracket+1:], "] \t"), time.UTC)
	if err != nil {
		return Entry{}, errTime
	}
	if err := e.setTime(at); err != nil {
		return Entry{}, err
	}
	end := closingQuote(rest)
	if end < 0 {
		return Entry{}, errRequest
	}
	method, target := splitRequestLine(rest[:end])
	err = e.setRequest(method, unescape(target))
	return e, err
}

// findClient takes the words before the time. A user name may have spaces, so
// their number doesn't say whether the first is a virtual host. Where it is
// unclear the line is an error, since a prefix that was taken for the client
// would merge all clients into one.
func findClient(words []string) (host, client string, err error) {
	if len(words) < 3 {
		return "", "", errFormat
	}
	hasPort := strings.Count(words[0], ":") == 1 || strings.Contains(words[0], "]:")
	mayHaveHost := hasPort && len(words) > 3 && words[1] != "-"
	switch {
	case isAddress(words[0]) && !mayHaveHost:
		if isAddress(words[1]) {
			return "", "", errPrefix
		}
		return "", words[0], nil
	case isAddress(words[1]) && !isAddress(words[2]) && !strings.HasSuffix(words[0], ","):
		return words[0], words[1], nil

	// What is left is a client that was logged by name.
	case slices.ContainsFunc(words[1:], isAddress):
		return "", "", errPrefix
	case len(words) == 3:
		return "", words[0], nil
	case len(words) == 4 && words[2] == "-":
		return words[0], words[1], nil
	}
	return "", "", errPrefix
}

func isAddress(word string) bool { return parseAddress(word).IsValid() }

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

// unescape undoes a server's escapes in a path. They are Go's: \" \\ \x22
func unescape(target string) string {
	if !strings.Contains(target, `\`) {
		return target
	}
	path, _, _ := strings.Cut(target, "?")
	if plain, err := strconv.Unquote(`"` + path + `"`); err == nil {
		return plain
	}
	return path
}
