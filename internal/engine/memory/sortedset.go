package memory

import (
	"cmp"
	"slices"
	"sort"
)

// A sortedSet has whole scores.
type sortedSet struct {
	members []member // by score, then name
	scores  map[string]int64
}

type member struct {
	name  string
	score int64
}

func (z *sortedSet) search(m member) int {
	i, _ := slices.BinarySearchFunc(z.members, m, func(a, b member) int {
		return cmp.Or(cmp.Compare(a.score, b.score), cmp.Compare(a.name, b.name))
	})
	return i
}

func (z *sortedSet) add(m member) {
	z.remove(m.name)
	if z.scores == nil {
		z.scores = make(map[string]int64)
	}
	z.members, z.scores[m.name] = slices.Insert(z.members, z.search(m), m), m.score
}

func (z *sortedSet) remove(name string) {
	if score, ok := z.scores[name]; ok {
		i := z.search(member{name, score})
		z.removeRange(i, i+1)
	}
}

// between returns where the members with scores from low to high start and end.
func (z *sortedSet) between(low, high int64) (from, to int) {
	from = sort.Search(len(z.members), func(i int) bool { return z.members[i].score >= low })
	to = sort.Search(len(z.members), func(i int) bool { return z.members[i].score > high })
	return from, max(from, to)
}

func (z *sortedSet) removeRange(from, to int) {
	for _, m := range z.members[from:to] {
		delete(z.scores, m.name)
	}
	z.members = slices.Delete(z.members, from, to)
}
