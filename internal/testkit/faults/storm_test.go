package faults

import (
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

const (
	defaultTimeout = 500 * time.Millisecond
	stormKeys      = 24
	// A round outlasts trafficTimeout, so that a stall fails calls.
	shortestRound, longestRound = 400 * time.Millisecond, 800 * time.Millisecond
)

// A storm breaks a deployment in ways that it draws from a seed.
type storm struct {
	*deployment
	t      *testing.T
	random *rand.Rand
	keys   []string
}

// A stormFault lasts until the function that begin returns is called.
type stormFault struct {
	name        string
	begin       func(*storm) (end func())
	clusterOnly bool
}

// stormFaults begin in this order and end in the reverse. So slots change hands while the
// links are still broken, and never while a node is stalled.
var stormFaults = []stormFault{
	{name: "lost replies", begin: (*storm).loseReplies},
	{name: "slow link", begin: (*storm).slowLink},
	{name: "broken link", begin: (*storm).breakLink},
	{name: "script flush", begin: (*storm).flushScripts},
	{name: "redirects", begin: (*storm).moveSlots, clusterOnly: true},
	{name: "half-moved slots", begin: (*storm).halfMoveSlots, clusterOnly: true},
	{name: "stall", begin: (*storm).stall},
	{name: "CPU starvation", begin: (*storm).starve},
}

// faults returns the faults that the deployment can have: those named, or else all.
func (s *storm) faults(names ...string) []stormFault {
	return slices.DeleteFunc(slices.Clone(stormFaults), func(f stormFault) bool {
		return f.clusterOnly && s.cluster == nil || len(names) > 0 && !slices.Contains(names, f.name)
	})
}

// drawRounds returns a round for each fault, in which two more are drawn to join it.
func (s *storm) drawRounds() (rounds [][]stormFault) {
	all := s.faults()
	for _, i := range s.random.Perm(len(all)) {
		rounds = append(rounds, s.faults(all[i].name, pick(s.random, all).name, pick(s.random, all).name))
	}
	return rounds
}

func (s *storm) round(faults []stormFault) {
	var names []string
	for _, f := range faults {
		names = append(names, f.name)
		end := f.begin(s)
		defer end()
	}
	s.t.Logf("%s: %s", time.Now().Format(time.StampMilli), strings.Join(names, ", "))
	time.Sleep(s.between(shortestRound, longestRound))
}

func (s *storm) between(least, most time.Duration) time.Duration {
	return least + time.Duration(s.random.Int64N(int64(most-least)))
}

// loseReplies keeps losing replies on half of the links, or so.
func (s *storm) loseReplies() (end func()) {
	links := slices.Clone(s.links)
	s.random.Shuffle(len(links), func(i, j int) { links[i], links[j] = links[j], links[i] })
	links, gap := links[:len(links)/2+1], s.between(20*time.Millisecond, 100*time.Millisecond)
	stop := repeat(s.t, 1, func() {
		for _, link := range links {
			link.DropNextReplies(1)
		}
		time.Sleep(gap)
	})
	return func() {
		stop()
		for _, link := range links {
			link.Heal()
		}
	}
}

func (s *storm) slowLink() (end func()) {
	link := pick(s.random, s.links)
	link.Delay(s.between(callerDeadline/2, 3*trafficTimeout/2))
	return link.Heal
}

func (s *storm) breakLink() (end func()) {
	link := pick(s.random, s.links)
	outages[pick(s.random, []string{"cut", "silent"})](link)
	return link.Heal
}

func (s *storm) flushScripts() (end func()) {
	must(s.t, pick(s.random, s.servers).Client(s.t).ScriptFlush(s.t.Context()).Err())
	return func() {}
}

// moveSlots leaves every client with a slot map that is out of date.
func (s *storm) moveSlots() (end func()) {
	s.halfMoveSlots()()
	return func() {}
}

func (s *storm) halfMoveSlots() (end func()) {
	var keys []string
	for _, i := range s.random.Perm(len(s.keys))[:len(s.keys)*2/3] {
		keys = append(keys, s.keys[i])
	}
	migrations := s.cluster.BeginMigrations(s.t, keys...)
	for _, m := range migrations {
		m.MoveHalf(s.t)
	}
	return func() { s.cluster.FinishMigrations(s.t, migrations...) }
}

func (s *storm) stall() (end func()) {
	server := pick(s.random, s.servers)
	server.Pause(s.t)
	return func() { server.Resume(s.t) }
}

func (s *storm) starve() (end func()) { return s.spin(trafficTimeout * 2 / 3) }

// overloadProcess makes goroutines wait for longer than the default timeout, with Redis healthy.
func (s *storm) overloadProcess() {
	if s.cluster != nil {
		defer s.halfMoveSlots()()
	}
	defer s.spin(defaultTimeout * 3 / 2)()
	time.Sleep(3 * defaultTimeout)
}

// spin keeps every processor busy, so that a goroutine which is ready to run waits for about wait.
func (s *storm) spin(wait time.Duration) (stop func()) {
	const timeSlice = 10 * time.Millisecond
	return repeat(s.t, int(wait/timeSlice)*runtime.GOMAXPROCS(0), func() {})
}

// repeat calls do over and over, on n goroutines, until stop is called or the test ends.
func repeat(t *testing.T, n int, do func()) (stop func()) {
	var stopped atomic.Bool
	var wg sync.WaitGroup
	for range n {
		wg.Go(func() {
			for !stopped.Load() {
				do()
			}
		})
	}
	stop = func() {
		stopped.Store(true)
		wg.Wait()
	}
	t.Cleanup(stop)
	return stop
}
