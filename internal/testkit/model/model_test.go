package model_test

import (
	"testing"
	"time"

	"github.com/redislimit/redislimit/internal/testkit/model"
)

// The conformance suite's timelines check the model's answers as well as the
// limiter's. The linearizability check also needs clones to be independent.
func TestClonesGoOnSeparately(t *testing.T) {
	now := time.Unix(1_800_000_000, 0)
	for _, l := range []model.Limit{
		{Algorithm: model.SlidingLog, N: 10, Per: time.Minute},
		{Algorithm: model.TokenBucket, N: 10, Per: time.Minute, Burst: 10},
	} {
		request := []model.Request{{Key: "k", Limit: l, Cost: 4}}
		original := model.New()
		if _, err := original.Do(now, model.Call{ID: "A", Verb: model.AllowN, Requests: request}); err != nil {
			t.Fatal(err)
		}
		before := original.String()
		for _, c := range []model.Call{
			{ID: "B", Verb: model.AllowN, Requests: request},
			{ID: "B", Verb: model.Settle, Of: "A", Cost: 1},
			{ID: "B", Verb: model.Settle, Of: "A", Cost: 9},
			{ID: "B", Verb: model.Block, Requests: request, For: time.Second},
			{ID: "B", Verb: model.Reset, Requests: request},
		} {
			first, second := original.Clone(), original.Clone()
			for _, m := range []*model.Model{first, second} {
				if _, err := m.Do(now, c); err != nil {
					t.Fatal(err)
				}
			}
			if first.String() == before || first.String() != second.String() || original.String() != before {
				t.Errorf("after %v on two clones of\n%s\nthey are\n%s\nand\n%s\nand the original is\n%s", c, before, first, second, original)
			}
		}
	}
}
