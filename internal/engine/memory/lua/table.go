package lua

import (
	"slices"
	"unique"
)

// longestList stops a stray key, such as a time, from filling memory.
const longestList = 1 << 22

// A Table is a list, and a few named fields.
type Table struct {
	// List has the values at the keys 1, 2 and so on. Its last is never nil.
	List   []Value
	fields []field
}

type field struct {
	name  unique.Handle[string]
	value Value
}

// List returns a table of values.
func List(values ...Value) Value { return (&Table{List: values}).Value() }

// Library returns a table of functions.
func Library(functions map[string]Builtin) Value {
	t := new(Table)
	for name, fn := range functions {
		t.Set(name, Func(fn))
	}
	return t.Value()
}

// Value returns the table as a Lua value.
func (t *Table) Value() Value { return Value{ref: t} }

// Get returns a field.
func (t *Table) Get(name string) Value { return newSelector(name).get(t) }

// Set sets a field.
func (t *Table) Set(name string, v Value) { newSelector(name).set(t, v) }

func (t *Table) index(key Value) Value {
	if i := int(key.number); uint(i-1) < uint(len(t.List)) && float64(i) == key.number && key.isNumber() {
		return t.List[i-1]
	}
	if name, ok := key.asString(); ok {
		return t.Get(name)
	}
	return Nil
}

func (t *Table) setIndex(key, v Value) {
	if name, ok := key.asString(); ok {
		t.Set(name, v)
		return
	}
	i := int(key.number)
	if i < 1 || i > longestList || float64(i) != key.number {
		panic("a table's key must be a string or a small positive integer")
	}
	for len(t.List) < i {
		t.List = append(t.List, Nil)
	}
	t.List[i-1] = v
	t.trim()
}

func (t *Table) trim() {
	for len(t.List) > 0 && t.List[len(t.List)-1].ref == nil {
		t.List = t.List[:len(t.List)-1]
	}
}

// A selector is one mention of a field in the source. It remembers where it last found the field, since the
// tables that reach one line of code were nearly always built alike.
type selector struct {
	name  unique.Handle[string]
	place int
}

func newSelector(name string) *selector { return &selector{name: unique.Make(name)} }

func (s *selector) isAt(t *Table) bool {
	return uint(s.place) < uint(len(t.fields)) && t.fields[s.place].name == s.name
}

func (s *selector) search(t *Table) bool {
	s.place = slices.IndexFunc(t.fields, func(f field) bool { return f.name == s.name })
	return s.place >= 0
}

func (s *selector) get(t *Table) Value {
	if s.isAt(t) || s.search(t) {
		return t.fields[s.place].value
	}
	return Nil
}

func (s *selector) set(t *Table, v Value) {
	if s.isAt(t) || s.search(t) {
		t.fields[s.place].value = v
	} else {
		t.fields = append(t.fields, field{s.name, v})
	}
}
