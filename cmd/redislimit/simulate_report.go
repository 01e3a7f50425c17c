package main

import (
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/redislimit/redislimit/cmd/redislimit/internal/replay"
	"github.com/redislimit/redislimit/internal/duration"
)

const (
	barWidth   = 40
	namedLines = 10 // in text; JSON has more
)

// A simulation is a report that lists only some of its clients.
type simulation struct {
	*replay.Report
	ClientsOmitted int `json:"clients_omitted"`
}

func newSimulation(report *replay.Report, rows uint) simulation {
	s := simulation{Report: report}
	if rows > 0 && uint(len(s.Clients)) > rows {
		s.Clients, s.ClientsOmitted = s.Clients[:rows], len(s.Clients)-int(rows)
	}
	return s
}

func (s simulation) writeText(w io.Writer) {
	if s.Requests == 0 {
		fmt.Fprintln(w, "The log has no requests to replay.")
	} else {
		fmt.Fprintf(w, "%s from %s to %s %s\n", count(s.Requests, "request"), s.clock(s.From), s.clock(s.To), s.From.Format("-0700"))
		fmt.Fprintf(w, "%s admitted, %s refused (%.2f%%)\n", number(s.Admitted), number(s.Refused), 100*float64(s.Refused)/float64(s.Requests))
		s.writeLimits(w)
		s.writeClients(w)
		s.writeChart(w)
	}
	if len(s.Skipped) > 0 {
		fmt.Fprintln(w, "\nSkipped, so real traffic may be refused more:")
	}
	for _, skip := range s.Skipped {
		fmt.Fprintf(w, "  %s on route %s: %s\n", skip.Limit, printable(skip.Route), skip.Reason)
	}
	writeLines(w, s.Rejected, "rejected by the rules before any limit")
	writeLines(w, s.Unreadable, "could not be read")
	writeLines(w, s.OutOfOrder, "left out for being out of order (give logs oldest first)")
}

// clock writes every time in the zone that the log starts in.
func (s simulation) clock(t time.Time) string { return t.In(s.From.Location()).Format(time.DateTime) }

func (s simulation) writeLimits(w io.Writer) {
	if len(s.Limits) == 0 {
		fmt.Fprintln(w, "\nNo limit applied to any request.")
		return
	}
	fmt.Fprintln(w, "\nLIMIT\tREQUESTS\tREFUSED")
	for _, l := range s.Limits {
		fmt.Fprintf(w, "%s\t%s\t%s\n", limitLabel(l.Limit, l.Shadow), number(l.Requests), number(l.Refused))
	}
}

func (s simulation) writeClients(w io.Writer) {
	if len(s.Clients) == 0 {
		return
	}
	fmt.Fprintln(w, "\nCLIENT\tLIMIT\tREFUSED\tFIRST\tLAST")
	for _, c := range s.Clients {
		fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%s\n", printable(c.Client), limitLabel(c.Limit, c.Shadow), number(c.Refused), s.clock(c.First), s.clock(c.Last))
	}
	if s.ClientsOmitted > 0 {
		fmt.Fprintf(w, "and %s more; --count 0 lists them\n", number(s.ClientsOmitted))
	}
	if s.ClientsApproximate {
		fmt.Fprintln(w, "Too many clients were refused to follow them all, so these counts may be low.")
	}
}

func limitLabel(name string, shadow bool) string {
	if shadow {
		return name + " (shadow)"
	}
	return name
}

func (s simulation) writeChart(w io.Writer) {
	busiest := 1
	for _, i := range s.Timeline {
		busiest = max(busiest, i.Admitted+i.Refused)
	}
	// Rounding up keeps a single refusal visible.
	bar := func(block string, n int) string { return strings.Repeat(block, (n*barWidth+busiest-1)/busiest) }

	fmt.Fprintf(w, "\nEVERY %s\tADMITTED\tREFUSED\t░ admitted  █ refused\n", duration.Format(time.Duration(s.StepSeconds)*time.Second))
	for _, i := range s.Timeline {
		fmt.Fprintf(w, "%s\t%s\t%s\t%s%s\n", s.clock(i.Start), number(i.Admitted), number(i.Refused), bar("░", i.Admitted), bar("█", i.Refused))
	}
}

func writeLines(w io.Writer, lines replay.Lines, what string) {
	if lines.Count == 0 {
		return
	}
	fmt.Fprintf(w, "\n%s %s:\n", count(lines.Count, "line"), what)
	for _, line := range lines.First[:min(len(lines.First), namedLines)] {
		fmt.Fprintf(w, "  line %d: %s\n", line.Line, printable(line.Cause))
	}
	if lines.Count > namedLines {
		fmt.Fprintf(w, "  and %s more; --json names the first %s\n", number(lines.Count-namedLines), number(len(lines.First)))
	}
}
