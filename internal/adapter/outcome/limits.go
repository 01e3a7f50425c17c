package outcome

import (
	"iter"
	"maps"
	"sync"
	"sync/atomic"

	"github.com/redislimit/redislimit"
)

// MaxNames is how many limits get a label of their own.
const MaxNames = 256

// Labels for the limits that don't. No valid name has parentheses.
const (
	otherName   = "(other)"
	invalidName = "(invalid)"
)

// A Part is what one limit made of a call.
type Part struct {
	Limit    string
	Outcome  Outcome
	Degraded bool
}

// Limits labels limits by name: the first MaxNames valid names that it sees
// stand for themselves, and all later ones share a label. The zero value is
// ready, and safe for concurrent use.
type Limits struct {
	adding sync.Mutex
	// The set is copied on each of its few writes, so that reads take no lock.
	names atomic.Pointer[map[string]struct{}]
}

// Parts yields a Part for each limit that was asked to admit the call.
func (l *Limits) Parts(e *redislimit.Event) iter.Seq[Part] {
	return func(yield func(Part) bool) {
		if !Decides(e) {
			return
		}
		if len(e.Decision.Parts) == 0 {
			yield(l.part(e, &e.Decision))
			return
		}
		for i := range e.Decision.Parts {
			if !yield(l.part(e, &e.Decision.Parts[i])) {
				return
			}
		}
	}
}

func (l *Limits) part(e *redislimit.Event, d *redislimit.Decision) Part {
	return Part{Limit: l.Label(d.Limit.Name()), Outcome: ofPart(e, d), Degraded: d.Degraded}
}

// Label returns the label of the limit with this name.
func (l *Limits) Label(name string) string {
	names := l.known()
	if _, ok := names[name]; ok {
		return name
	}
	if redislimit.Unlimited(name).Validate() != nil {
		return invalidName
	}
	if len(names) >= MaxNames || !l.add(name) {
		return otherName
	}
	return name
}

// add reports whether name has a place in the set.
func (l *Limits) add(name string) bool {
	l.adding.Lock()
	defer l.adding.Unlock()
	names := l.known()
	if _, ok := names[name]; ok || len(names) >= MaxNames {
		return ok
	}
	grown := map[string]struct{}{name: {}}
	maps.Copy(grown, names)
	l.names.Store(&grown)
	return true
}

func (l *Limits) known() map[string]struct{} {
	if names := l.names.Load(); names != nil {
		return *names
	}
	return nil
}
