package main

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/redislimit/redislimit/overrides"
)

const largestImport = 128 << 20

var columns = []string{"key", "limit", "n", "max", "ban", "until", "note"}

// An overridesFile is what export writes and import reads.
type overridesFile struct {
	Overrides []entry `json:"overrides"`
}

func (f overridesFile) writeText(w io.Writer) { _ = f.writeFile(w) }

func (f overridesFile) writeFile(w io.Writer) error {
	orBlank := func(isSet bool, text string) string {
		if isSet {
			return text
		}
		return ""
	}
	records := [][]string{columns}
	for _, e := range f.Overrides {
		records = append(records, []string{
			printable(e.Key), e.Limit, orBlank(e.N > 0, strconv.FormatInt(e.N, 10)), orBlank(e.Max > 0, strconv.FormatInt(e.Max, 10)),
			orBlank(e.Ban, "yes"), orBlank(!e.Until.IsZero(), e.Until.Format(time.RFC3339Nano)), printable(portable(e.Note)),
		})
	}
	return csv.NewWriter(w).WriteAll(records)
}

// A row is an entry of a file, or why it can't be read.
type row struct {
	entry
	place string // such as "line 3"
	err   error
}

var errTooManyRows = fmt.Errorf("the file has more than %s overrides", number(overrides.MaxOverrides))

func readOverridesFile(input io.Reader) ([]row, error) {
	data, err := io.ReadAll(io.LimitReader(transform.NewReader(input, unicode.BOMOverride(transform.Nop)), largestImport+1))
	switch text := bytes.TrimSpace(data); {
	case err != nil:
		return nil, err
	case len(data) > largestImport:
		return nil, fmt.Errorf("the file is larger than %d MiB", largestImport>>20)
	case len(text) == 0:
		return nil, errors.New("the file is empty")
	case !utf8.Valid(data) || bytes.IndexByte(data, 0) >= 0:
		return nil, errors.New("the file is not UTF-8 text; save it as UTF-8 CSV")
	case text[0] == '{':
		return readJSONRows(data)
	}
	return readCSVRows(data)
}

func readJSONRows(data []byte) (rows []row, err error) {
	var file struct{ Overrides []json.RawMessage }
	if err := json.Unmarshal(data, &file); err != nil {
		return nil, err
	}
	if file.Overrides == nil {
		return nil, errors.New(`the JSON has no list of "overrides"`)
	}
	if len(file.Overrides) > overrides.MaxOverrides {
		return nil, errTooManyRows
	}
	for i, text := range file.Overrides {
		r, decoder := row{place: fmt.Sprint("override ", i+1)}, json.NewDecoder(bytes.NewReader(text))
		decoder.DisallowUnknownFields()
		r.err = decoder.Decode(&r.entry)
		rows = append(rows, r)
	}
	return rows, nil
}

var lineEndings = strings.NewReplacer("\r\n", "\n", "\r", "\n")

func readCSVRows(data []byte) (rows []row, err error) {
	reader := csv.NewReader(strings.NewReader(lineEndings.Replace(string(data))))
	reader.FieldsPerRecord = -1
	// No column's name has a separator in it, so the first in the file is the one in use.
	if i := bytes.IndexAny(data, ",;\t"); i >= 0 {
		reader.Comma = rune(data[i])
	}
	reader.TrimLeadingSpace = reader.Comma != '\t'

	var header []string
	for len(rows) <= overrides.MaxOverrides {
		cells, err := reader.Read()
		if errors.Is(err, io.EOF) {
			return rows, nil
		} else if err != nil {
			return nil, err
		}
		line, _ := reader.FieldPos(0)
		cells = mapped(cells, strings.TrimSpace)
		switch place := fmt.Sprint("line ", line); {
		case strings.Join(cells, "") == "":
		case header == nil:
			header = mapped(cells, strings.ToLower)
			if err := checkHeader(header); err != nil {
				return nil, fmt.Errorf("%s: %w", place, err)
			}
		default:
			r := row{place: place}
			r.err = r.readCells(header, cells)
			rows = append(rows, r)
		}
	}
	return nil, errTooManyRows
}

// checkHeader quotes no cell, since a file that lacks its header starts with a key.
func checkHeader(header []string) error {
	for i, name := range header {
		switch {
		case name == "":
		case !slices.Contains(columns, name):
			return fmt.Errorf("the file must start with a header, and column %d is not one of %s", i+1, strings.Join(columns, ", "))
		case slices.Contains(header[:i], name):
			return fmt.Errorf("the header has %s twice", name)
		}
	}
	if !slices.Contains(header, "key") {
		return errors.New("the header has no key column")
	}
	return nil
}

func (e *entry) readCells(header, cells []string) error {
	// A row that was cut short could lose its end, or digits of its n.
	if len(cells) < len(header) && header[len(cells)] != "" {
		return fmt.Errorf("it has %s, and the header has %d", count(len(cells), "column"), len(header))
	}
	for i, cell := range cells {
		if cell == "" {
			continue
		}
		if i >= len(header) || header[i] == "" {
			return fmt.Errorf("column %d has no name in the header", i+1)
		}
		if err := e.readCell(header[i], cell); err != nil {
			return fmt.Errorf("%s: %w", header[i], err)
		}
	}
	return nil
}

func (e *entry) readCell(column, cell string) (err error) {
	switch column {
	case "key":
		e.Key = cell
	case "limit":
		e.Limit = cell
	case "n":
		e.N, err = parseCount(cell)
	case "max":
		e.Max, err = parseCount(cell)
	case "ban":
		e.Ban, err = parseYesOrNo(cell)
	case "until":
		e.Until, err = parseTime(cell)
	case "note":
		e.Note = unquote(cell)
	}
	return err
}

func parseYesOrNo(text string) (bool, error) {
	switch strings.ToLower(text) {
	case "yes", "true", "1":
		return true, nil
	case "no", "false", "0":
		return false, nil
	}
	return false, fmt.Errorf("%.60q is not yes or no", text)
}
