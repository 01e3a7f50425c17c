package script

// groups is a map that keeps its order of insertion, and its values' memory from one use to the next.
type groups[K comparable, V any] struct {
	keys   []K
	values []V
	index  map[K]int // used once there are more than fewGroups
}

const fewGroups = 4

// find returns the place of key's value. When it adds one, that value is a stale one to be cleared.
func (g *groups[K, V]) find(key K) (place int, added bool) {
	n := len(g.keys)
	if n > fewGroups {
		if place, ok := g.index[key]; ok {
			return place, false
		}
	} else {
		for place := range g.keys {
			if g.keys[place] == key {
				return place, false
			}
		}
	}

	g.keys = append(g.keys, key)
	if n < cap(g.values) {
		g.values = g.values[:n+1]
	} else {
		g.values = append(g.values, *new(V))
	}
	if n == fewGroups {
		if g.index == nil {
			g.index = make(map[K]int)
		}
		for place, key := range g.keys {
			g.index[key] = place
		}
	} else if n > fewGroups {
		g.index[key] = n
	}
	return n, true
}

func (g *groups[K, V]) reset() {
	if len(g.keys) > fewGroups {
		clear(g.index)
	}
	g.keys, g.values = g.keys[:0], g.values[:0]
}
