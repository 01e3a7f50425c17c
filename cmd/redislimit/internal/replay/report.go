package replay

import (
	"time"

	"github.com/redislimit/redislimit/cmd/redislimit/internal/accesslog"
)

const maxNamedLines = 1000

// A Report says what the rules would have done.
type Report struct {
	Counts

	// Skipped are the parts of the rules that the log has too little for.
	Skipped []Skip `json:"skipped"`
	// UnseenFields are the paths of JSON fields that were named and that no line has.
	UnseenFields []string `json:"unseen_fields,omitempty"`

	// The rest are lines that are not among the Requests. Rejected ones get an
	// error from the rules before any limit, as a path with a dot segment does.
	// OtherMessages are those that Caddy logs beside its requests.
	Rejected      Lines `json:"rejected"`
	Unreadable    Lines `json:"unreadable"`
	OutOfOrder    Lines `json:"out_of_order"`
	OtherMessages int   `json:"other_messages,omitempty"`
}

// Counts are the outcomes of the requests that were replayed.
type Counts struct {
	// Requests is Admitted plus Refused.
	Requests int `json:"requests"`
	Admitted int `json:"admitted"`
	Refused  int `json:"refused"`
	// From and To are the times of the first and last request.
	From time.Time `json:"from,omitzero"`
	To   time.Time `json:"to,omitzero"`

	// Limits are those that met a request, in the file's order.
	Limits []LimitCount `json:"limits"`
	// Clients are those refused, by shadow limits too, the most often first.
	Clients []ClientCount `json:"clients"`
	// ClientsApproximate is whether so many were refused that those refused
	// least were forgotten. A client's count may then be too low.
	ClientsApproximate bool `json:"clients_approximate"`

	// Timeline has an interval for every StepSeconds from From to To.
	Timeline    []Interval `json:"timeline"`
	StepSeconds int64      `json:"step_seconds"`
}

// A LimitCount is what one limit did. A shadow limit's Refused were admitted.
type LimitCount struct {
	Limit    string `json:"limit"`
	Shadow   bool   `json:"shadow"`
	Requests int    `json:"requests"`
	Refused  int    `json:"refused"`
}

// A ClientCount is how often one limit refused one client.
type ClientCount struct {
	Client  string    `json:"client"`
	Limit   string    `json:"limit"`
	Shadow  bool      `json:"shadow"`
	Refused int       `json:"refused"`
	First   time.Time `json:"first"`
	Last    time.Time `json:"last"`
}

// Lines counts lines that were left out, and names the first of them.
type Lines struct {
	Count int                   `json:"count"`
	First []accesslog.LineError `json:"lines,omitempty"`
}

func (l *Lines) add(line int, cause string) {
	if l.Count++; len(l.First) < maxNamedLines {
		l.First = append(l.First, accesslog.LineError{Line: line, Cause: cause})
	}
}
