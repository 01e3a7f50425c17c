package lua

import (
	"strconv"
	"strings"
	"unsafe"
)

// A Value is any Lua value. A number needs no allocation, and a string none beyond its bytes.
type Value struct {
	number float64 // or a string's length
	ref    any     // nil, isNumber, bool, stringData, *Table, *closure or *Builtin; in a captured local's slot, *Value
}

type (
	isNumber   struct{}
	stringData *byte
)

// Nil is Lua's nil.
var Nil Value

// Number returns a Lua number.
func Number[T int | int64 | uint64 | float64](n T) Value { return Value{float64(n), isNumber{}} }

// String returns a Lua string.
func String(s string) Value { return Value{float64(len(s)), stringData(unsafe.StringData(s))} }

func (v Value) asString() (string, bool) {
	if data, ok := v.ref.(stringData); ok {
		return unsafe.String(data, int(v.number)), true
	}
	return "", false
}

// Bool returns a Lua boolean.
func Bool(b bool) Value { return Value{ref: b} }

// Func returns a Lua function.
func Func(b Builtin) Value { return Value{ref: &b} }

// Table returns the value's table, or nil if it is something else.
func (v Value) Table() *Table {
	t, _ := v.ref.(*Table)
	return t
}

// Float returns a number, or the number that a string spells. For other values it raises an error.
func (v Value) Float() float64 {
	if _, ok := v.ref.(isNumber); ok {
		return v.number
	}
	return v.parseFloat()
}

func (v Value) parseFloat() float64 {
	n, ok := v.toNumber()
	if !ok {
		panic("number expected, got " + v.typeName())
	}
	return n
}

func (v Value) toNumber() (float64, bool) {
	if s, ok := v.asString(); ok {
		n, err := strconv.ParseFloat(strings.Trim(s, " \t\r\n"), 64)
		return n, err == nil
	}
	return v.number, v.isNumber()
}

// Text returns a string, or the spelling of a number. For other values it raises an error.
func (v Value) Text() string {
	if s, ok := v.asString(); ok {
		return s
	}
	if !v.isNumber() {
		panic("string expected, got " + v.typeName())
	}
	return v.String()
}

// String is Lua's tostring.
func (v Value) String() string {
	const digits = 14
	switch ref := v.ref.(type) {
	case isNumber:
		return strconv.FormatFloat(v.number, 'g', digits, 64)
	case stringData:
		return v.Text()
	case bool:
		return strconv.FormatBool(ref)
	}
	return v.typeName()
}

func (v Value) typeName() string {
	switch v.ref.(type) {
	case nil:
		return "nil"
	case isNumber:
		return "number"
	case bool:
		return "boolean"
	case stringData:
		return "string"
	case *Table:
		return "table"
	}
	return "function"
}

func (v Value) isNumber() bool {
	_, ok := v.ref.(isNumber)
	return ok
}

func (v Value) isTrue() bool {
	if b, ok := v.ref.(bool); ok {
		return b
	}
	return v.ref != nil
}

func (v Value) equals(other Value) bool {
	if v.isNumber() {
		return v.number == other.number && other.isNumber()
	}
	if s, ok := v.asString(); ok {
		t, ok := other.asString()
		return ok && s == t
	}
	return v.ref == other.ref
}

func (v Value) mustBeTable() *Table {
	t, ok := v.ref.(*Table)
	if !ok {
		panic("attempt to index a value that is no table")
	}
	return t
}

// A cell holds a local that a closure captures, so that it can outlive its function.
func newCell(v Value) Value { return Value{ref: &v} }

func (v Value) cell() *Value { return v.ref.(*Value) }

// Args are the arguments of a builtin.
type Args []Value

// At returns an argument, counting from 0, or nil past the last.
func (a Args) At(i int) Value {
	if i < len(a) {
		return a[i]
	}
	return Nil
}

// Int returns an argument as an integer, or fallback if it is left out.
func (a Args) Int(i, fallback int) int {
	if a.At(i).ref == nil {
		return fallback
	}
	return int(a[i].Float())
}
