package overrides

import (
	"slices"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
)

// The sample was stored at 2020-02-03 04:05:06 UTC. Add to it, and change none of it.
var (
	sampleSet = []redis.Z{
		{Score: -4736462706000, Member: "e:key=203.0.113.9&limit="},
		{Score: -1580706306000, Member: "e:key=acme+%26+co&limit=api"},
		{Score: 100000000000001, Member: "o:key=acme+%26+co&limit=api&max=900&n=500&note=launch+week&until=2020-02-03T05%3A05%3A06Z"},
		{Score: 100000000000002, Member: "o:key=203.0.113.9&limit=&ban=1&max=0&n=0"},
		{Score: 200000000000001, Member: "i:key=acme+%26+co&limit=api"},
		{Score: 200000000000002, Member: "i:key=203.0.113.9&limit="},
		{Score: 300000000000004, Member: "i:key=gone&limit=api"},
		{Score: 400000000000003, Member: "w:J5KQ2ZP7DWX3N6TLB4RYHVCM2A"},
		{Score: 400000000000004, Member: "w:T3GQ7ZB2XNW5D6KLP4RYHVCM7E"},
	}
	sampleRaise = Override{Key: "acme & co", Limit: "api", N: 500, Max: 900, Until: time.Date(2020, 2, 3, 5, 5, 6, 0, time.UTC), Note: "launch week"}
	sampleBan   = Override{Key: "203.0.113.9", Ban: true}
)

func TestTheStoredSampleOpens(t *testing.T) {
	_, client, _ := startMiniredis(t)
	must(t, client.ZAdd(t.Context(), "rl:overrides", sampleSet...).Err())
	must(t, client.ZAdd(t.Context(), "rl:followers",
		redis.Z{Score: 1580702716000, Member: "FIRSTSTORE J5KQ2ZP7DWX3N6TLB4RYHVCM2A"},
		redis.Z{Score: 1580702716000, Member: "SECONDSTORE T3GQ7ZB2XNW5D6KLP4RYHVCM7E"}).Err())
	s := open(t, client, WithoutMark())
	wantAll(t, s, sampleBan, sampleRaise)
	if got, err := s.Replicas(t.Context()); err != nil || got != (Replicas{Following: 2, Current: 1}) {
		t.Errorf("got %+v, %v", got, err)
	}
	must(t, s.Delete(t.Context(), sampleRaise.Key, "api"))
	wantAll(t, open(t, client), sampleBan)
}

func TestWritesMatchTheSample(t *testing.T) {
	_, client, _ := startMiniredis(t)
	s := open(t, client)
	must(t, s.SetAll(t.Context(), []Override{sampleRaise, sampleBan, {Key: "gone", Limit: "api", N: 1}}))
	must(t, s.Delete(t.Context(), "gone", "api"))
	got := client.ZRangeWithScores(t.Context(), "rl:overrides", 0, -1).Val()
	isToken := func(z redis.Z) bool { return z.Member.(string)[0] == 'w' }
	if !slices.EqualFunc(got, sampleSet, func(a, b redis.Z) bool { return a == b || a.Score == b.Score && isToken(a) && isToken(b) }) {
		t.Errorf("Redis holds %v", got)
	}
}

func TestALaterReleasesRecords(t *testing.T) {
	_, client, _ := startMiniredis(t)
	must(t, client.ZAdd(t.Context(), "rl:overrides",
		redis.Z{Score: 100000000000001, Member: "o:key=a&limit=api&n=5&colour=red"},
		redis.Z{Score: 100000000000002, Member: "o:key=b&limit=api&n=plenty"},
		redis.Z{Score: 400000000000002, Member: "w:TOKEN"}).Err())
	var log logBuffer
	wantAll(t, open(t, client, log.option()), Override{Key: "a", Limit: "api", N: 5})
	if log.count("count=1") != 1 {
		t.Errorf("the log is %s", &log.text)
	}
}

func TestAConcealedNameIsStable(t *testing.T) {
	if got := Conceal("acme"); got != "hidden:ec0c822b33ad87c148a0a20a5ba7cd5ebcaa" {
		t.Errorf("got %s", got)
	}
}
