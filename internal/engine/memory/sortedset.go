package memory

import (
	"sort"

	"github.com/tidwall/btree"
)

// A sortedSet has whole scores. Its zero value is empty.
type sortedSet struct {
	members *btree.BTreeG[member] // by score, then name
	scores  map[string]int64
}

type member struct {
	name  string
	score int64
}

func (m member) isBefore(other member) bool {
	return m.score < other.score || m.score == other.score && m.name < other.name
}

func (z *sortedSet) len() int { return len(z.scores) }

// at returns the member of a rank, counting from 0.
func (z *sortedSet) at(rank int) member {
	m, _ := z.members.GetAt(rank)
	return m
}

func (z *sortedSet) add(m member) {
	if z.scores == nil {
		z.members, z.scores = btree.NewBTreeGOptions(member.isBefore, btree.Options{NoLocks: true}), map[string]int64{}
	}
	z.remove(m.name)
	z.members.Set(m)
	z.scores[m.name] = m.score
}

func (z *sortedSet) remove(name string) {
	if score, ok := z.scores[name]; ok {
		z.members.Delete(member{name, score})
		delete(z.scores, name)
	}
}

// between returns the ranks at which the members with scores from low to high start and end.
func (z *sortedSet) between(low, high int64) (from, to int) {
	from = sort.Search(z.len(), func(i int) bool { return z.at(i).score >= low })
	to = sort.Search(z.len(), func(i int) bool { return z.at(i).score > high })
	return from, max(from, to)
}
