package memory

import "math"

// A hash maps fields to values. Its zero value is empty.
type hash struct {
	values map[string]string
	order  sortedSet // the fields, scored by when they were added, which gives a scan its cursor
	added  int64
}

func (h *hash) set(field, value string) {
	if h.values == nil {
		h.values = map[string]string{}
	}
	if _, ok := h.values[field]; !ok {
		h.added++
		h.order.add(member{field, h.added})
	}
	h.values[field] = value
}

func (h *hash) remove(field string) {
	delete(h.values, field)
	h.order.remove(field)
}

// scan returns count fields from a cursor on, and the next cursor, which is 0 at the end. Like Redis, it
// returns the whole of a small hash.
func (h *hash) scan(cursor int64, count int) (fields []string, next int64) {
	const small = 128
	from, end := 0, h.order.len()
	if end > small {
		from, _ = h.order.between(cursor, math.MaxInt64)
		if from+count < end {
			end = from + count
			next = h.order.at(end).score
		}
	}
	for rank := from; rank < end; rank++ {
		fields = append(fields, h.order.at(rank).name)
	}
	return fields, next
}
