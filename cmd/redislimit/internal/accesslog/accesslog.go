// Package accesslog reads web servers' access logs in the common and combined
// formats, with or without Apache's leading virtual host.
package accesslog

import (
	"bufio"
	"bytes"
	"cmp"
	"compress/gzip"
	"errors"
	"fmt"
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxLine is how much of a line is read. Only its start matters, and servers
// refuse a request line well short of this.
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
	text *bufio.Scanner
	line int
}

// NewReader returns a Reader of a log that is plain or compressed by gzip.
func NewReader(r io.Reader) (*Reader, error) {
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
	return &Reader{text: text}, nil
}

// Read returns the next entry, passing over blank lines. The error is a
// [*LineError] for a line that is no entry, and io.EOF at the end.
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
		entry, err := parse(line)
		if err != nil {
			return Entry{}, &LineError{r.line, err.Error()}
		}
		entry.Line = r.line
		return entry, nil
	}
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
