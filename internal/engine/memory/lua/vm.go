// Package lua runs the part of Lua 5.1 that the limiter's scripts use.
//
// It takes gopher-lua's syntax tree and turns each node into a Go closure. That is several times as fast as
// gopher-lua's own VM, which allocates for every number and hashes every field's name.
//
// There are no metatables, methods, coroutines or goto, and a table's keys are strings and small positive
// integers. library.go lists the functions. Using anything else is an error.
package lua

import (
	"fmt"
	"strings"

	"github.com/yuin/gopher-lua/ast"
	"github.com/yuin/gopher-lua/parse"
)

// A Chunk is parsed source. Any number of VMs may load it at once.
type Chunk struct{ body *ast.FunctionExpr }

// Parse checks the syntax of source.
func Parse(source string) (*Chunk, error) {
	statements, err := parse.Parse(strings.NewReader(source), "script")
	return &Chunk{&ast.FunctionExpr{ParList: new(ast.ParList), Stmts: statements}}, err
}

// A VM has its own globals, and is for one goroutine at a time.
type VM struct {
	// Globals is Lua's _G. Set them before Load.
	Globals *Table

	// A call's arguments go on the stack, and become its first locals. Its results replace them.
	stack []Value
	frame
	results int // where the results of the function that is returning start
	line    int // for errors
}

// A frame is what belongs to the Lua function that is running.
type frame struct {
	base     int // where its locals start
	upvalues []*Value
	varargs  []Value
}

// A Builtin is a function that is written in Go. It gives its results to [VM.Push].
type Builtin func(vm *VM, args Args)

// A closure is a function that is written in Lua.
type closure struct {
	*function
	upvalues []*Value
}

// A raised value is on its way to the nearest pcall.
type raised struct{ Value }

// NewVM returns a VM with the standard library.
func NewVM() *VM {
	vm := &VM{Globals: new(Table)}
	openLibrary(vm.Globals)
	return vm
}

// Load compiles a chunk into a function, for this VM alone.
func (vm *VM) Load(chunk *Chunk) (fn Value, err error) {
	if failure, ok := vm.protect(func() { fn = Value{ref: &closure{function: vm.compile(chunk.body)}} }); !ok {
		return Nil, fmt.Errorf("loading Lua: %v", failure)
	}
	return fn, nil
}

// Call calls fn and returns its first result.
func (vm *VM) Call(fn Value, args ...Value) (result Value, err error) {
	base := len(vm.stack)
	vm.Push(args...)
	if failure, ok := vm.protect(func() { vm.call(fn, base) }); ok {
		result = Args(vm.stack[base:]).At(0)
	} else {
		err = fmt.Errorf("running Lua: %v", failure)
	}
	vm.stack = vm.stack[:base]
	return result, err
}

// Push adds to a builtin's results.
func (vm *VM) Push(values ...Value) {
	for _, v := range values { //nolint:staticcheck // For so few values, a loop is quicker than one append.
		vm.stack = append(vm.stack, v)
	}
}

// protect returns the error that run raises. A builtin raises one by a panic, so a Go panic counts too.
func (vm *VM) protect(run func()) (failure Value, ok bool) {
	saved := vm.frame
	defer func() {
		if ok {
			return
		}
		vm.frame = saved
		cause := recover()
		if r, isRaised := cause.(raised); isRaised {
			failure = r.Value
		} else {
			failure = String(fmt.Sprintf("script:%d: %v", vm.line, cause))
		}
	}()
	run()
	return Nil, true
}

// call replaces the arguments, which are the stack from base on, with fn's results.
func (vm *VM) call(fn Value, base int) {
	var results int
	switch fn := fn.ref.(type) {
	case *closure:
		results = vm.run(fn, base)
	case *Builtin:
		results = len(vm.stack)
		(*fn)(vm, vm.stack[base:])
	default:
		panic("attempt to call a value that is no function")
	}
	values := vm.stack[results:]
	vm.stack = vm.stack[:base]
	vm.Push(values...)
}

// run returns where the results start.
func (vm *VM) run(c *closure, base int) int {
	caller := vm.frame
	vm.frame = frame{base: base, upvalues: c.upvalues}
	if c.hasVarargs && len(vm.stack) > base+c.params {
		vm.varargs = append([]Value(nil), vm.stack[base+c.params:]...)
	}
	vm.resize(base + c.params)
	vm.reserve(base + c.slots)
	for _, slot := range c.capturedParams {
		vm.stack[base+slot] = newCell(vm.stack[base+slot])
	}
	if c.body(vm) != returned {
		vm.results = len(vm.stack)
	}
	vm.frame = caller
	return vm.results
}

// resize drops values or adds nils, as Lua does to fit a list of values to a list of names.
func (vm *VM) resize(size int) {
	for len(vm.stack) < size {
		vm.stack = append(vm.stack, Nil)
	}
	vm.stack = vm.stack[:size]
}

// reserve makes room for locals. It doesn't clear them, since each is set where it is declared.
func (vm *VM) reserve(size int) {
	const largestStack = 1 << 16
	if size > largestStack {
		panic("stack overflow")
	}
	if size > cap(vm.stack) {
		vm.resize(size)
	}
	vm.stack = vm.stack[:size]
}
