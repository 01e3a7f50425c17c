package httplimit

import (
	"encoding/json"
	"net/http"
	"slices"
	"strings"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/internal/adapter/admit"
)

const quotaExceeded = "https://iana.org/assignments/http-problem-types#quota-exceeded"

// A problem is the body of an error reply, as RFC 9457 lays it out.
type problem struct {
	Type     string   `json:"type"`
	Title    string   `json:"title"`
	Status   int      `json:"status"`
	Detail   string   `json:"detail"`
	Violated []string `json:"violated-policies,omitempty"`
}

// WriteError is the default reply to a request that could not be decided: an
// application/problem+json body that never holds err's text, with the status
//
//   - 400 for [ErrNoKey];
//   - 413 for [redislimit.ErrTooLarge], a cost that can never fit;
//   - 503 and a Retry-After of a second when the limiter is unavailable,
//     overloaded or closed, or the request's context ended;
//   - 500 for any other error.
func WriteError(w http.ResponseWriter, _ *http.Request, err error) {
	p := errorProblem(err)
	if p.Status == http.StatusServiceUnavailable {
		w.Header().Set(headerRetryAfter, "1")
	}
	p.write(w)
}

var failureStatuses = map[admit.Failure]int{
	admit.Internal:    http.StatusInternalServerError,
	admit.BadRequest:  http.StatusBadRequest,
	admit.TooLarge:    http.StatusRequestEntityTooLarge,
	admit.Unavailable: http.StatusServiceUnavailable,
	// The client may still be there, and would take silence for a 200.
	admit.Canceled: http.StatusServiceUnavailable,
	admit.Deadline: http.StatusServiceUnavailable,
}

func errorProblem(err error) problem {
	failure, message := admit.Explain(err, "request")
	return statusProblem(failureStatuses[failure], strings.ToUpper(message[:1])+message[1:]+".")
}

func statusProblem(status int, detail string) problem {
	return problem{Type: "about:blank", Title: http.StatusText(status), Status: status, Detail: detail}
}

func refusalProblem(d *redislimit.Decision, hidden hiddenLimits) problem {
	p := statusProblem(http.StatusTooManyRequests, "A rate limit was exceeded. Retry-After says when to try again.")
	p.Type = quotaExceeded
	for i := range max(len(d.Parts), 1) {
		part := partOf(d, i)
		name := part.Limit.Name()
		if !part.Allowed && !hidden.contains(&part.Limit) && !slices.Contains(p.Violated, name) {
			p.Violated = append(p.Violated, name)
		}
	}
	return p
}

func (p problem) write(w http.ResponseWriter) {
	h := w.Header()
	delete(h, "Content-Length") // If it is set, it was for another body.
	h["Content-Type"] = []string{"application/problem+json"}
	h["Cache-Control"] = []string{"no-store"}
	w.WriteHeader(p.Status)
	_ = json.NewEncoder(w).Encode(p) // It fails only if the client has gone.
}
