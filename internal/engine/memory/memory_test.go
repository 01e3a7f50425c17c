package memory

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redislimit/redislimit/internal/engine/batch"
	"github.com/redislimit/redislimit/internal/engine/script"
)

// The conformance suite holds the decisions to the model. These tests are about the store and its locks.

type backend struct {
	*Memory
	jobs batch.Pool
}

func newBackend(t testing.TB, maxKeys int, clock func() time.Time) *backend {
	t.Helper()
	source, err := script.Load(os.DirFS("../../.."))
	if err != nil {
		t.Fatal(err)
	}
	b := &backend{Memory: New(source, "rl", maxKeys, clock)}
	t.Cleanup(b.Close)
	return b
}

var fixedFile = &script.File{Name: "fixed", ShortString: true}

// window is one unit of a fixed window that opens at a key's first call.
func window(tag string, n int64, length time.Duration) script.Part {
	state := script.State{Name: "test", Code: "f", Period: length.Microseconds()}
	return script.Part{Tag: tag, Cost: 1, Rule: script.Rule{File: fixedFile, State: state, Max: n, Numbers: [4]int64{state.Period, 1}}}
}

func (b *backend) take(ctx context.Context, parts ...script.Part) (admitted bool, err error) {
	job := b.jobs.Get(ctx, script.Take)
	job.Parts = append(job.Parts, parts...)
	b.Start(job)
	var part script.Part
	_, err = b.jobs.Wait(job, func(done *script.Op, _ int64) { part = done.Parts[0] })
	return part.Answer.Units > 0, cmp.Or(err, part.Err)
}

func (b *backend) admits(t testing.TB, parts ...script.Part) bool {
	t.Helper()
	admitted, err := b.take(t.Context(), parts...)
	if err != nil {
		t.Error(err)
	}
	return admitted
}

func (b *backend) tags() []string {
	var tags []string
	for _, key := range b.store.scan("", "") {
		tags = append(tags, key[strings.Index(key, "{")+1:strings.Index(key, "}")])
	}
	return slices.Sorted(slices.Values(tags))
}

// inParallel makes calls from several goroutines, each with a seed of its own.
func inParallel(call func(*rand.Rand)) {
	var callers sync.WaitGroup
	for seed := range uint64(8) {
		callers.Go(func() {
			random := rand.New(rand.NewPCG(seed, 0))
			for range 500 {
				call(random)
			}
		})
	}
	callers.Wait()
}

func TestCallsOnSeveralKeysAreAtomic(t *testing.T) {
	const keys, limit = 12, 400
	b := newBackend(t, keys, nil)
	var admitted [keys]atomic.Int64
	inParallel(func(random *rand.Rand) {
		chosen := random.Perm(keys)[:3]
		var parts []script.Part
		for _, key := range chosen {
			parts = append(parts, window(strconv.Itoa(key), limit, time.Hour))
		}
		if b.admits(t, parts...) {
			for _, key := range chosen {
				admitted[key].Add(1)
			}
		}
	})
	for key := range admitted {
		for b.admits(t, window(strconv.Itoa(key), limit, time.Hour)) {
			admitted[key].Add(1)
		}
		if got := admitted[key].Load(); got != limit {
			t.Errorf("key %d admitted %d in all, want %d", key, got, limit)
		}
	}
}

func TestTheKeyCalledLeastRecentlyIsForgotten(t *testing.T) {
	const maxKeys = 20
	b := newBackend(t, maxKeys, nil)
	random := rand.New(rand.NewPCG(1, 2))
	var recent []string
	for range 1000 {
		tag := strconv.Itoa(random.IntN(2 * maxKeys))
		if remembered := slices.Contains(recent, tag); b.admits(t, window(tag, 1, time.Hour)) == remembered {
			t.Fatalf("key %s should be remembered: %v", tag, remembered)
		}
		recent = append(slices.DeleteFunc(recent, func(other string) bool { return other == tag }), tag)
		recent = recent[max(len(recent)-maxKeys, 0):]
	}
}

func TestTheBoundHoldsWhileKeysInUseAreForgotten(t *testing.T) {
	const maxKeys = 3
	b := newBackend(t, maxKeys, nil)
	inParallel(func(random *rand.Rand) {
		b.admits(t, window(strconv.Itoa(random.IntN(5)), 9, time.Hour), window(strconv.Itoa(5+random.IntN(5)), 9, time.Hour))
		if tags := b.tags(); len(tags) > maxKeys {
			t.Errorf("the store has %q", tags)
		}
	})
}

func TestExpiredKeysGoFirstAndByThemselves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBackend(t, 2, nil)
		b.admits(t, window("old", 1, time.Hour))
		b.admits(t, window("brief", 1, time.Second))
		time.Sleep(10 * time.Second)
		b.admits(t, window("new", 1, time.Hour))
		if tags := b.tags(); !slices.Equal(tags, []string{"new", "old"}) {
			t.Errorf("the store has %q", tags)
		}

		time.Sleep(2 * time.Hour)
		b.store.mu.lock()
		defer b.store.mu.unlock()
		if b.store.keys.Len() > 0 || b.store.sweeper != nil {
			t.Errorf("an idle store keeps %d keys, and timer %v", b.store.keys.Len(), b.store.sweeper)
		}
	})
}

func TestAWaitingCallerWatchesItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stuck := make(chan struct{})
		b := newBackend(t, 100, func() time.Time { <-stuck; return time.Now() })
		go b.admits(t, window("busy", 2, time.Hour))
		synctest.Wait()

		var several []script.Part
		for i := range 20 {
			several = append(several, window(strconv.Itoa(i), 1, time.Hour))
		}
		calls := [][]script.Part{{window("other", 1, time.Hour)}, append(several, window("busy", 2, time.Hour))}
		for _, parts := range calls {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			if _, err := b.take(ctx, parts...); !errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("got %v, want the context's error", err)
			}
		}

		close(stuck)
		for _, parts := range calls {
			if !b.admits(t, parts...) {
				t.Error("a call that gave up was charged")
			}
		}
	})
}

func TestCloseDuringCalls(t *testing.T) {
	b := newBackend(t, 1000, nil)
	inParallel(func(random *rand.Rand) {
		if _, err := b.take(t.Context(), window(fmt.Sprint(random.Int()), 1, time.Hour)); err != nil && !errors.Is(err, batch.ErrClosed) {
			t.Error(err)
		}
		if random.IntN(100) == 0 {
			b.Close()
		}
	})
	if tags := b.tags(); len(tags) > 0 {
		t.Errorf("a closed store has %q", tags)
	}
}

func TestSortedSet(t *testing.T) {
	var set sortedSet
	scores := map[string]int64{}
	random := rand.New(rand.NewPCG(1, 2))
	for range 3000 {
		name, score := strconv.Itoa(random.IntN(300)), random.Int64N(50)
		if random.IntN(3) == 0 {
			set.remove(name)
			delete(scores, name)
		} else {
			set.add(member{name, score})
			scores[name] = score
		}

		var got, want []string
		for name, s := range scores {
			if score <= s && s <= score+5 {
				want = append(want, fmt.Sprintf("%02d %s", s, name))
			}
		}
		for rank, end := set.between(score, score+5); rank < end; rank++ {
			got = append(got, fmt.Sprintf("%02d %s", set.at(rank).score, set.at(rank).name))
		}
		if slices.Sort(want); !slices.Equal(got, want) || set.len() != len(scores) {
			t.Fatalf("from %d: got %q, want %q", score, got, want)
		}
	}
}

func TestAScanMeetsEveryFieldThatStays(t *testing.T) {
	for _, size := range []int{5, 1000} {
		var h hash
		for i := range size {
			h.set(strconv.Itoa(i), "old")
		}
		met := map[string]bool{}
		for fields, cursor := h.scan(0, 7); ; fields, cursor = h.scan(cursor, 7) {
			for i, field := range fields {
				if met[field] = true; i%2 == 0 {
					h.remove(field)
				} else {
					h.set(field, "new")
				}
			}
			if cursor == 0 {
				break
			}
		}
		if len(met) != size {
			t.Errorf("met %d fields of %d", len(met), size)
		}
	}
}

// BenchmarkSortedSet's operation moves a member and finds a range.
func BenchmarkSortedSet(b *testing.B) {
	for _, size := range []int{100, 100_000} {
		b.Run(strconv.Itoa(size), func(b *testing.B) {
			var set sortedSet
			for i := range size {
				set.add(member{strconv.Itoa(i), rand.Int64()})
			}
			for b.Loop() {
				set.add(member{strconv.Itoa(rand.IntN(size)), rand.Int64()})
				set.between(0, rand.Int64())
			}
		})
	}
}

// With -cpu 1,2 this shows what a second caller adds.
func BenchmarkParallel(b *testing.B) {
	for _, keys := range []int{1, 10_000} {
		b.Run(fmt.Sprint(keys, " keys"), func(b *testing.B) {
			memory := newBackend(b, keys, nil)
			parts := make([]script.Part, keys)
			for i := range parts {
				parts[i] = window(strconv.Itoa(i), 1e8, time.Hour)
				parts[i].Rule.Numbers[1] = 0 // aligned, as most are
			}
			b.RunParallel(func(pb *testing.PB) {
				for pb.Next() {
					if admitted, err := memory.take(context.Background(), parts[rand.IntN(keys)]); !admitted {
						b.Error("refused:", err)
					}
				}
			})
		})
	}
}

// BenchmarkFirstCall includes loading the script.
func BenchmarkFirstCall(b *testing.B) {
	for b.Loop() {
		newBackend(b, 1, nil).admits(b, window("key", 1, time.Hour))
	}
}
