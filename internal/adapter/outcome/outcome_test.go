package outcome

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redislimit/redislimit"
)

func TestOutcomes(t *testing.T) {
	type decision = redislimit.Decision
	a, b := redislimit.Unlimited("a"), redislimit.Unlimited("b")
	tests := []struct {
		name     string
		op       string
		decision decision
		call     Outcome
		parts    []Part
	}{
		{"allowed", "allow", decision{Limit: a, Allowed: true}, Allowed, []Part{{"a", Allowed, false}}},
		{"refused", "allow_up_to", decision{Limit: a}, Refused, []Part{{"a", Refused, false}}},
		{"blocked", "acquire", decision{Limit: a, Blocked: true}, Blocked, []Part{{"a", Blocked, false}}},
		{"shadowed", "allow", decision{Limit: a, Allowed: true, Shadowed: true}, Shadowed, []Part{{"a", Shadowed, false}}},
		{"degraded", "wait", decision{Limit: a, Allowed: true, Degraded: true}, Allowed, []Part{{"a", Allowed, true}}},
		{
			"one part refuses", "allow_all", decision{Limit: b, Parts: []decision{{Limit: a, Allowed: true}, {Limit: b, Degraded: true}}},
			Refused, []Part{{"a", HeldBack, false}, {"b", Refused, true}},
		},
		{"waited for all", "wait_all", decision{Limit: a, Allowed: true}, Allowed, []Part{{"a", Allowed, false}}},
		{"a charge asks for nothing", "charge", decision{Limit: a}, OK, nil},
		{"nor does an unblock", "unblock", decision{Limit: a}, OK, nil},
		{"a peek refuses nobody", "peek", decision{Limit: a}, OK, nil},
		{"nor does a settle", "settle", decision{Limit: a}, OK, nil},
	}
	for _, tt := range tests {
		e := &redislimit.Event{Op: tt.op, Decision: tt.decision}
		if call, parts := OfCall(e), slices.Collect(new(Limits).Parts(e)); call != tt.call || !slices.Equal(parts, tt.parts) {
			t.Errorf("%s: got %v %v, want %v %v", tt.name, call, parts, tt.call, tt.parts)
		}
	}
}

func TestErrors(t *testing.T) {
	for want, err := range map[Outcome]error{
		Unavailable: errors.Join(context.DeadlineExceeded, redislimit.ErrUnavailable),
		Overloaded:  redislimit.ErrOverloaded,
		TooLarge:    redislimit.ErrTooLarge,
		Invalid:     redislimit.ErrInvalid,
		Closed:      redislimit.ErrClosed,
		Refused:     redislimit.ErrSuspended,
		Canceled:    context.Canceled,
		Deadline:    context.DeadlineExceeded,
		Failed:      errors.New("something else"),
	} {
		if got := OfCall(&redislimit.Event{Op: "reset", Err: fmt.Errorf("wrapped: %w", err)}); got != want {
			t.Errorf("%v: got %v, want %v", err, got, want)
		}
	}
}

func TestLabelsAreBounded(t *testing.T) {
	var limits Limits
	limits.Label("api")
	for _, name := range []string{"", "\xff", "a b", otherName, strings.Repeat("x", 65)} {
		if got := limits.Label(name); got != invalidName {
			t.Errorf("Label(%q) = %q", name, got)
		}
	}

	var (
		wg     sync.WaitGroup
		mu     sync.Mutex
		labels = map[string]bool{}
	)
	for worker := range 8 {
		wg.Go(func() {
			for i := range 2 * MaxNames {
				label := limits.Label(fmt.Sprintf("tenant-%d-%d", worker/2, i))
				mu.Lock()
				labels[label] = true
				mu.Unlock()
			}
		})
	}
	wg.Wait()
	// "api" has one of the places, and "(other)" needs none.
	if len(labels) != MaxNames || !labels[otherName] {
		t.Errorf("got %d labels, want %d with %s", len(labels), MaxNames, otherName)
	}
	if got := limits.Label("api"); got != "api" {
		t.Errorf("an early name became %q", got)
	}
}

func TestNodesAddUp(t *testing.T) {
	var nodes Nodes
	for _, stats := range [][]redislimit.NodeStats{
		{{Addr: "a", Down: true, Queued: 1, Batches: 2, Calls: 3}, {Addr: "b\xff", Calls: 1}},
		{{Addr: "a", Queued: 10, Batches: 20, Calls: 30}},
	} {
		nodes.Watch(func() redislimit.Stats { return redislimit.Stats{Nodes: stats} })
	}
	want := map[string]redislimit.NodeStats{"a": {Down: true, Queued: 11, Batches: 22, Calls: 33}, "b\uFFFD": {Calls: 1}}
	if got := nodes.Read(); !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestNodeCountsNeverFall(t *testing.T) {
	type node = redislimit.NodeStats
	listing := func(n node) redislimit.Stats {
		n.Addr = "a"
		return redislimit.Stats{Nodes: []node{n}}
	}
	synctest.Test(t, func(t *testing.T) {
		var nodes Nodes
		var stats redislimit.Stats
		nodes.Watch(func() redislimit.Stats { return stats })
		for _, step := range []struct {
			name  string
			stats redislimit.Stats
			want  node
		}{
			{"down", listing(node{Down: true, Queued: 4, Batches: 5, Calls: 50}), node{Down: true, Queued: 4, Batches: 5, Calls: 50}},
			{"left the cluster", redislimit.Stats{}, node{Batches: 5, Calls: 50}},
			{"came back", listing(node{Batches: 6, Calls: 60}), node{Batches: 11, Calls: 110}},
			{"left and came back unseen", listing(node{Batches: 1, Calls: 10}), node{Batches: 12, Calls: 120}},
			{"closed", redislimit.Stats{Closed: true, Nodes: []node{{Addr: "a", Down: true, Batches: 2, Calls: 20}}}, node{Batches: 13, Calls: 130}},
			{"no longer read", listing(node{Batches: 99}), node{Batches: 13, Calls: 130}},
		} {
			stats = step.stats
			if got := nodes.Read()["a"]; got != step.want {
				t.Errorf("%s: got %+v, want %+v", step.name, got, step.want)
			}
		}
		time.Sleep(keepUnlisted + time.Second)
		if got := nodes.Read(); len(got) > 0 {
			t.Errorf("an unused node is still reported: %v", got)
		}
	})
}

func TestClosedLimitersAreDroppedWithoutARead(t *testing.T) {
	var nodes Nodes
	for range 1000 {
		nodes.Watch(func() redislimit.Stats {
			return redislimit.Stats{Closed: true, Nodes: []redislimit.NodeStats{{Addr: "a", Calls: 1}}}
		})
	}
	if kept, calls := len(nodes.limiters), nodes.Read()["a"].Calls; kept > 1 || calls != 1000 {
		t.Errorf("kept %d limiters and %d calls, want at most 1 and 1000", kept, calls)
	}
}
