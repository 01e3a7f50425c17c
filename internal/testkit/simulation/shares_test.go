package simulation

import (
	"fmt"
	"math"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redislimit/redislimit/internal/testkit/conformance"
	"github.com/redislimit/redislimit/internal/testkit/model"
)

const (
	poolRate   = 10 // a second
	warmUp     = 10 * time.Second
	measured   = 20 * time.Second
	shareError = 0.1
)

// A tenant is a member of a pool. It has workers that wait, or else calls at its own pace.
type tenant struct {
	limit   model.Limit
	workers int
	rate    float64 // of its calls, a second
}

// TestShares has tenants compete for a pool from several replicas. Each must get its max-min share,
// and the history must keep every promise.
func TestShares(t *testing.T) {
	t.Parallel()
	conformance.EachSeed(t, 1, func(t *testing.T, random *rand.Rand) {
		t.Parallel()
		s, tenants := drawPool(random)
		var r *run
		synctest.Test(t, func(t *testing.T) {
			r = start(t, s, random)
			var callers sync.WaitGroup
			for _, member := range tenants {
				for i := range max(member.workers, 1) {
					pace := rand.New(rand.NewPCG(random.Uint64(), 0))
					callers.Go(func() { r.compete(member, i, pace) })
				}
			}
			callers.Wait()
			r.finish()
		})
		(&checker{r, t, tally{}}).check()

		for i, want := range maxMin(tenants) {
			want *= measured.Seconds()
			if got := r.admittedWhileMeasured(tenants[i]); math.Abs(got-want) > shareError*want+1 {
				t.Errorf("%v\n%+v\n%s got %v units, and its share is %.1f", s, tenants, tenants[i].limit.Member, got, want)
			}
		}
	})
}

func drawPool(r *rand.Rand) (s scenario, tenants []tenant) {
	tenants = []tenant{
		pick(r, tenant{workers: 30}, tenant{rate: 2 * poolRate}),
		{workers: 1},
		pick(r, tenant{workers: 3}, tenant{rate: poolRate / 10}),
	}
	var plans []model.Limit
	for i := range tenants {
		tenants[i].limit = model.Limit{
			Algorithm: model.FairShare, Name: "pool", N: poolRate, Per: time.Second, Burst: 20,
			Member: fmt.Sprint("tenant", i), Weight: 1 + r.IntN(3),
		}
		plans = append(plans, tenants[i].limit)
	}
	s = scenario{start: midnight, period: time.Second, shards: 1, keys: []string{"gpus"}, plans: [][]model.Limit{plans}}
	for range 3 {
		o := options{mode: drawMode(r), delay: pick(r, longestDelay/10, longestDelay), refusalAge: pick(r, 0, time.Second)}
		s.replicas = append(s.replicas, o)
	}
	return s, tenants
}

// compete makes one worker's calls, or all of a tenant's that has none.
func (r *run) compete(member tenant, worker int, random *rand.Rand) {
	what := model.Call{Verb: model.AllowN, Requests: []model.Request{{Key: r.keys[0], Limit: member.limit, Cost: 1}}}
	time.Sleep(upTo(random, time.Second))
	for end := r.start.Add(warmUp + measured); r.clock.now().Before(end); {
		if member.workers > 0 {
			what.Verb = model.WaitN
			<-r.begin(r.replicas[worker%len(r.replicas)], what, leaving{end.Sub(r.clock.now()), true}).returned
			time.Sleep(upTo(random, longestDelay))
		} else {
			r.begin(pick(random, r.replicas...), what, leaving{})
			time.Sleep(time.Duration(float64(time.Second) / member.rate))
		}
	}
}

func (r *run) admittedWhileMeasured(member tenant) (units float64) {
	for _, c := range r.history {
		if c.takes() && c.Decision.Allowed && c.Decision.Limit == member.limit && c.to.After(r.start.Add(warmUp)) {
			units++
		}
	}
	return units
}

// maxMin returns each tenant's fair rate: all that it asks for, or else its weight's part of what is left.
func maxMin(tenants []tenant) []float64 {
	const step = 0.001
	rates := make([]float64, len(tenants))
	for given := 0.0; given < poolRate; {
		for i, member := range tenants {
			if member.workers > 0 || rates[i] < member.rate {
				rates[i] += step * float64(member.limit.Weight)
				given += step * float64(member.limit.Weight)
			}
		}
	}
	return rates
}
