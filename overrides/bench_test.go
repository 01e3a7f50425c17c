package overrides

import (
	"crypto/rand"
	"fmt"
	mathrand "math/rand/v2"
	"testing"
	"time"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/internal/testkit/redistest"
)

const benchSize = 100_000

func fill(b *testing.B) (*Store, Option) {
	prefix := WithPrefix(rand.Text())
	s, list := open(b, redistest.Shared(b).Client(b), prefix), numbered(0, benchSize)
	for i := range list {
		list[i].Until = time.Now().Add(time.Hour)
	}
	must(b, s.SetAll(b.Context(), list))
	return s, prefix
}

// BenchmarkOverride is what a store of 100,000 overrides adds to a call.
func BenchmarkOverride(b *testing.B) {
	s, _ := fill(b)
	for _, c := range []struct {
		name         string
		first, count int
	}{{"keys without one", benchSize, 1 << 16}, {"64 keys with one", 0, 64}, {"65536 keys with one", 0, 1 << 16}} {
		keys := make([]string, c.count)
		for i, n := range mathrand.Perm(c.count) {
			keys[i] = fmt.Sprintf("tenant-%06d", c.first+n)
		}
		b.Run(c.name, func(b *testing.B) {
			var overrides redislimit.Overrides = s
			for i := 0; b.Loop(); i++ {
				overrides.Override(keys[i&(c.count-1)], api)
			}
		})
	}
}

func BenchmarkStore(b *testing.B) {
	s, prefix := fill(b)
	b.Run("Set", func(b *testing.B) {
		b.ReportAllocs()
		for b.Loop() {
			must(b, s.Set(b.Context(), Override{Key: "acme", Limit: "api", N: 5}))
		}
	})
	b.Run("Open", func(b *testing.B) {
		for b.Loop() {
			must(b, open(b, s.client, prefix).Close())
		}
	})
}
