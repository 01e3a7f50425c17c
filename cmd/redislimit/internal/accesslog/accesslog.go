// Package accesslog reads web servers' access logs: the common and combined
// formats, with or without a leading virtual host, and JSON lines.
package accesslog

import (
	"bufio"
	"bytes"
	"cmp"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxLine is how much of a line is read. In the common format only its start
// matters, and servers refuse a request line well short of this.
const maxLine = 64 << 10

var gzipMagic = []byte{0x1f, 0x8b}

// A LineError is a line that is no entry. Reading can go on after it.
type LineError struct {
	Line  int    `json:"line"`
	Cause string `json:"cause"`
}

func (e *LineError) Error() string { return fmt.Sprintf("line %d: %s", e.Line, e.Cause) }

// A Reader reads a log's entries in constant memory.
type Reader struct {
	text          *bufio.Scanner
	line          int
	otherMessages int

	json *jsonFormat
	// A log has one format: JSON if fields are named, or else that of its first entry.
	isJSON, formatKnown bool
}

// NewReader returns a Reader of a log that is plain or compressed by gzip. Its
// entries have those of the headers that the log records.
func NewReader(r io.Reader, fields Fields, headers []string) (*Reader, error) {
	raw := bufio.NewReaderSize(r, maxLine)
	start, err := raw.Peek(len(gzipMagic))
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	if r = raw; bytes.Equal(start, gzipMagic) {
		if r, err = gzip.NewReader(raw); err != nil {
			return nil, err
		}
	}
	text := bufio.NewScanner(transform.NewReader(r, unicode.BOMOverride(transform.Nop)))
	text.Buffer(make([]byte, maxLine), maxLine)
	text.Split(splitPieces)
	named := len(fields.list) > 0
	return &Reader{text: text, json: newJSONFormat(fields, headers), isJSON: named, formatKnown: named}, nil
}

// HasHeader reports whether the log records a header that NewReader was given.
// The answer is final once an entry has been read.
func (r *Reader) HasHeader(name string) bool {
	return r.formatKnown && r.isJSON && r.json.has(fieldHeader, name)
}

// HasIdentity reports whether a field holds the identity.
func (r *Reader) HasIdentity() bool { return r.json.has(fieldIdentity, "") }

// UnseenFields returns the paths that were named and that no line has had so far.
func (r *Reader) UnseenFields() []string { return slices.Sorted(maps.Keys(r.json.unseen)) }

// OtherMessages returns how many of Caddy's lines so far were not about a request.
func (r *Reader) OtherMessages() int { return r.otherMessages }

// Read returns the next entry. It passes over blank lines, and Caddy's messages
// about other things. The error is a [*LineError] for a line that is no entry,
// and io.EOF at the end.
func (r *Reader) Read() (Entry, error) {
	for {
		line, err := r.readLine()
		if err != nil {
			return Entry{}, err
		}
		r.line++
		if line == "" {
			continue
		}
		entry, err := r.parse(line)
		if errors.Is(err, errNoRequest) {
			r.otherMessages++
			continue
		}
		if err != nil {
			return Entry{}, &LineError{r.line, err.Error()}
		}
		entry.Line, r.formatKnown = r.line, true
		return entry, nil
	}
}

func (r *Reader) parse(line string) (Entry, error) {
	if !r.formatKnown {
		// A JSON array is no log either, but it should get the JSON format's message.
		r.isJSON = line[0] == '{' || line == "[" || strings.HasPrefix(line, "[{")
	}
	if r.isJSON {
		return r.json.parse(line)
	}
	return parseCommon(line)
}

// readLine returns the first piece of a line, and drops the others.
func (r *Reader) readLine() (string, error) {
	if !r.text.Scan() {
		return "", cmp.Or(r.text.Err(), io.EOF)
	}
	line := string(bytes.TrimSpace(r.text.Bytes()))
	for !endsLine(r.text.Bytes()) {
		if !r.text.Scan() {
			break
		}
	}
	return line, nil
}

func endsLine(piece []byte) bool {
	last := piece[len(piece)-1]
	return last == '\n' || last == '\r'
}

// splitPieces yields each line with its LF, CRLF or CR, and a line that is too
// long for the buffer in several pieces.
func splitPieces(data []byte, atEOF bool) (int, []byte, error) {
	end := bytes.IndexAny(data, "\r\n") + 1
	undecided := end == 0 || end == len(data) && data[end-1] == '\r'
	switch {
	case len(data) == 0, undecided && !atEOF && len(data) < maxLine:
		return 0, nil, nil
	case undecided && !atEOF:
		end = len(data) - 1 // The last byte may be half of a CRLF.
	case undecided:
		end = len(data)
	case data[end-1] == '\r' && data[end] == '\n':
		end++
	}
	return end, data[:end], nil
}
