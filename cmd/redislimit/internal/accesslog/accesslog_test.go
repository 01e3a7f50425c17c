package accesslog

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"
)

const (
	stamp  = "[10/Oct/2025:13:55:36 -0700]"
	common = `203.0.113.9 - - ` + stamp + ` "GET /a HTTP/1.1" 200 5`
)

func TestParse(t *testing.T) {
	for line, want := range map[string]string{
		common:                            "203.0.113.9  GET /a",
		common + ` "-" "curl \"x\"" more`: "203.0.113.9  GET /a",
		`2001:db8::1 - bob ` + stamp + ` "POST //login?pw=%zz HTTP/2.0" 200 5`:               "2001:db8::1  POST //login",
		`example.com:443 203.0.113.9 - - ` + stamp + ` "GET /a HTTP/1.1" 200 5`:              "203.0.113.9 example.com GET /a",
		`203.0.113.9:4711 - - ` + stamp + ` "GET /a" 200 5`:                                  "203.0.113.9  GET /a",
		`crawler.example.org - - ` + stamp + ` "GET http://h/a HTTP/1.0" 200 5`:              "invalid IP  GET /a",
		`203.0.113.9 - "" ` + stamp + ` "GET /a\"b\x22 HTTP/1.1" 401 5`:                      `203.0.113.9  GET /a"b"`,
		`203.0.113.9 - x [01/Jan/2001:00:00:00 +0000] ` + stamp + ` "GET /a HTTP/1.1" 401 5`: "203.0.113.9  GET /a",
		strings.ReplaceAll(common, " ", "  "):                                                "203.0.113.9  GET /a",
	} {
		e, err := parse(line)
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

func TestParseErrors(t *testing.T) {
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
		if _, err := parse(line); !errors.Is(err, c.want) {
			t.Errorf("%q: got %v, want %v", line, err, c.want)
		}
	}
}

// lines returns the numbers of a log's entries, with bad lines negated.
func lines(log []byte) ([]int, error) {
	r, err := NewReader(bytes.NewReader(log))
	var numbers []int
	for err == nil {
		var e Entry
		e, err = r.Read()
		if bad, ok := errors.AsType[*LineError](err); ok {
			numbers, err = append(numbers, -bad.Line), nil
		} else if err == nil {
			numbers = append(numbers, e.Line)
		}
	}
	return numbers, err
}

func compress(text string) []byte {
	var b bytes.Buffer
	w := gzip.NewWriter(&b)
	_, _ = w.Write([]byte(text)) // A Buffer takes everything.
	w.Close()
	return b.Bytes()
}

func TestReader(t *testing.T) {
	long := strings.Repeat("x", 3*maxLine)
	log := common + "\n\n" + long + "\n" + common + ` "-" "` + long + "\"\n" + common
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().Bytes([]byte(log))
	for name, data := range map[string][]byte{
		"plain":       []byte(log),
		"Windows":     []byte("\ufeff" + strings.ReplaceAll(log, "\n", "\r\n")),
		"CR":          []byte(strings.ReplaceAll(log, "\n", "\r")),
		"UTF-16":      utf16,
		"gzip":        compress(log),
		"joined gzip": append(compress(log[:20]), compress(log[20:])...),
	} {
		if got, err := lines(data); !slices.Equal(got, []int{1, -3, 4, 5}) || !errors.Is(err, io.EOF) {
			t.Errorf("%s: read lines %v, then %v", name, got, err)
		}
	}
}

func TestCRLFAtTheEdgeOfTheBuffer(t *testing.T) {
	for length := maxLine - 3; length <= maxLine+1; length++ {
		if got, _ := lines([]byte(strings.Repeat("x", length) + "\r\n" + common)); !slices.Equal(got, []int{-1, 2}) {
			t.Errorf("after %d bytes, read lines %v", length, got)
		}
	}
}

func TestCutGzipIsAnError(t *testing.T) {
	data := compress(strings.Repeat(common+"\n", 10))
	if got, err := lines(data[:len(data)-4]); len(got) != 10 || !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("read lines %v, then %v", got, err)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(common)
	f.Add(`h:80 ::1 - "" ` + stamp + ` "GET /\x22 HTTP/1.1"`)
	f.Fuzz(func(t *testing.T, line string) {
		if e, err := parse(line); err == nil && (e.URL == nil || e.Method == "" || e.Client == "") {
			t.Errorf("incomplete entry %+v", e)
		}
	})
}
