package accesslog

import (
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

// lines returns the numbers of a log's entries, with bad lines negated.
func lines(log []byte) ([]int, error) {
	r, err := NewReader(bytes.NewReader(log), Fields{}, nil)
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
