package conformance

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/redislimit/redislimit/internal/testkit/model"
)

const callsShown = 150 // how much history a failure prints

// A session makes each call on a limiter and on the model, and fails where they differ.
type session struct {
	t        *testing.T
	caller   *Caller
	setClock func(time.Time)
	now      time.Time
	model    *model.Model    // nil once it no longer applies
	inexact  []model.Request // where the last call may have parted the limiter from the model
	history  []event
}

type event struct {
	at     time.Time
	call   model.Call
	answer Answer
}

func newSession(t *testing.T, backend Backend, start time.Time) *session {
	limiter, setClock := backend(t)
	setClock(start)
	return &session{t: t, caller: NewCaller(limiter), setClock: setClock, now: start, model: model.New()}
}

// advance moves the clock. After a step back the contract gives bounds and not
// answers, so the model has no more to say.
func (s *session) advance(d time.Duration) {
	if d < 0 {
		s.model = nil
	}
	s.now = s.now.Add(d)
	s.setClock(s.now)
}

// try makes a call that may fail.
func (s *session) try(c model.Call) Answer {
	if c.ID == "" {
		c.ID = s.nextID()
	}
	var got Answer
	got.Decision, got.Err = s.caller.Do(s.t.Context(), c)
	s.history = append(s.history, event{s.now, c, got})
	if s.inexact != nil {
		s.model = nil
	}
	if s.model != nil {
		s.compare(c, got)
	}
	return got
}

// do makes a call that must not fail.
func (s *session) do(c model.Call) model.Decision {
	got := s.try(c)
	if got.Err != nil {
		s.failf("want no error")
	}
	return got.Decision
}

func (s *session) nextID() string { return fmt.Sprint("#", len(s.history)) }

func (s *session) compare(c model.Call, got Answer) {
	var want Answer
	want.Decision, want.Err = s.model.Do(s.now, WithShares(c, got))
	if want.Err == nil && (c.Verb == model.Charge || c.Verb == model.Settle && (c.Part == model.Whole || want.Decision.Key != "")) {
		s.inexact = s.model.Inexact(c)
	}
	switch {
	case s.inexact == nil && !Agree(got, want):
		s.failf("the model answers\n\t%v", want)
	case s.inexact != nil && (got.Err != nil || got.Decision.Remaining > want.Decision.Remaining):
		s.failf("the model gives back no more than\n\t%v", want)
	}
}

// realign keeps the model in use after a call that it could only bound, by resetting those keys.
func (s *session) realign() {
	inexact := s.inexact
	s.inexact = nil
	for _, r := range inexact {
		if r.Limit.Algorithm == model.FairShare { // no member's Reset empties a pool
			s.model = nil
		}
		s.do(single(model.Reset, r))
	}
}

// failf ends the test with its latest calls, the last of which is at fault.
func (s *session) failf(format string, args ...any) {
	var text strings.Builder
	for _, e := range s.history[max(0, len(s.history)-callsShown):] {
		fmt.Fprintf(&text, "\n+%v %v\n\t%v", e.at.Sub(s.history[0].at), e.call, e.answer)
	}
	s.t.Fatalf("from %v:%s\nbut %s", s.history[0].at.UTC(), &text, fmt.Sprintf(format, args...))
}

func single(verb model.Verb, r model.Request) model.Call {
	return model.Call{Verb: verb, Requests: []model.Request{r}}
}

// viaAll returns the same call as an AllowAll or an AcquireAll of one request.
func viaAll(c model.Call) model.Call {
	switch {
	case c.Verb == model.AllowN && c.Requests[0].Cost != 0:
		c.Verb = model.AllowAll
	case c.Verb == model.Acquire:
		c.Verb = model.AcquireAll
	}
	return c
}
