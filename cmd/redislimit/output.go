package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode/utf16"
	"unicode/utf8"

	"golang.org/x/text/language"
	"golang.org/x/text/message"
)

// A result is what a subcommand found: its fields are the JSON, and writeText is
// for people.
type result interface {
	// writeText may use tabs to make columns.
	writeText(w io.Writer)
}

// A verbatim result's text is a file, whose tabs and spaces are its own.
type verbatim interface{ writeFile(w io.Writer) error }

func (a *app) print(r result) error {
	a.printed = true
	if a.json {
		return a.printJSON(r)
	}
	if file, ok := r.(verbatim); ok {
		return file.writeFile(a.stdout)
	}
	var text bytes.Buffer
	columns := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	r.writeText(columns)
	if err := columns.Flush(); err != nil {
		return err
	}
	var trimmed bytes.Buffer
	for line := range strings.Lines(text.String()) {
		trimmed.WriteString(strings.TrimRight(line, " \n") + "\n")
	}
	_, err := trimmed.WriteTo(a.stdout)
	return err
}

// printJSON escapes what encoding/json leaves for a terminal to act on, such as
// the C1 controls.
func (a *app) printJSON(v any) error {
	text, err := json.MarshalIndent(v, "", "  ")
	if err != nil {
		return err
	}
	var safe bytes.Buffer
	for _, r := range string(text) + "\n" {
		if r == '\n' || strconv.IsPrint(r) {
			safe.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&safe, `\u%04x`, unit)
		}
	}
	_, err = safe.WriteTo(a.stdout)
	return err
}

// printable quotes text that has anything a terminal might act on. Clients
// choose their keys.
func printable(text string) string {
	if utf8.ValidString(text) && !strings.ContainsFunc(text, func(r rune) bool { return !strconv.IsPrint(r) }) {
		return text
	}
	return strconv.Quote(text)
}

var english = message.NewPrinter(language.English)

// number writes n with thousands separators.
func number[T int | int64](n T) string { return english.Sprint(n) }

// count writes "1 line" or "2 lines".
func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return number(n) + " " + noun
}
