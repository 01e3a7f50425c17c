package lua

import (
	"fmt"
	"slices"

	"github.com/yuin/gopher-lua/ast"
)

// A function is the compiled code of a Lua function.
type function struct {
	params         int
	capturedParams []int
	hasVarargs     bool
	slots          int // for its parameters and locals
	body           statement
}

// A local is a declared variable. It lives in a slot of its function's frame or, if another function
// captures it, in a cell that the slot points to.
type local struct {
	name     string
	slot     int
	constant *Value // its value, if that is known and never changes
	*usage
}

type usage struct{ captured, assigned bool }

// A compiler compiles one function.
type compiler struct {
	*unit
	outer    *compiler
	function *function
	locals   []*local // those in scope, by slot
	upvalues []*local // those of outer functions that this one captures
}

// A unit is what the compilers of a chunk share.
type unit struct {
	vm       *VM
	usages   []*usage // of each local, in the order of declaration
	isFinal  bool     // this is the second pass
	declared int
}

// compile makes two passes, because a local is used before it is known whether anything captures or
// changes it. The first pass only finds that out.
func (vm *VM) compile(main *ast.FunctionExpr) *function {
	u := &unit{vm: vm}
	(&compiler{unit: u}).compileBody(main)
	u.declared, u.isFinal = 0, true
	return (&compiler{unit: u}).compileBody(main)
}

func (c *compiler) compileBody(e *ast.FunctionExpr) *function {
	c.function = &function{params: len(e.ParList.Names), hasVarargs: e.ParList.HasVargs}
	for _, param := range c.declare(e.ParList.Names...) {
		if param.captured {
			c.function.capturedParams = append(c.function.capturedParams, param.slot)
		}
	}
	c.function.body = c.block(e.Stmts)
	return c.function
}

// closure compiles a function expression.
func (c *compiler) closure(e *ast.FunctionExpr) expression {
	inner := &compiler{unit: c.unit, outer: c}
	compiled := inner.compileBody(e)
	cells := make([]func(*VM) *Value, len(inner.upvalues))
	for i, l := range inner.upvalues {
		cells[i] = c.cellOf(l)
	}
	return func(vm *VM) Value {
		made := &closure{function: compiled, upvalues: make([]*Value, len(cells))}
		for i, cell := range cells {
			made.upvalues[i] = cell(vm)
		}
		return Value{ref: made}
	}
}

func (c *compiler) declare(names ...string) []*local {
	locals := make([]*local, len(names))
	for i, name := range names {
		if c.declared == len(c.usages) {
			c.usages = append(c.usages, new(usage))
		}
		locals[i] = &local{name: name, slot: len(c.locals), usage: c.usages[c.declared]}
		c.locals = append(c.locals, locals[i])
		c.declared++
	}
	c.function.slots = max(c.function.slots, len(c.locals))
	return locals
}

// addConstant returns where on the stack a constant is. They lie at its bottom, under the first frame.
func (c *compiler) addConstant(v Value) int {
	if i := slices.IndexFunc(c.vm.stack, v.equals); i >= 0 {
		return i
	}
	c.vm.Push(v)
	return len(c.vm.stack) - 1
}

// endScope forgets all but the first n locals.
func (c *compiler) endScope(n int) { c.locals = c.locals[:n] }

// lookUp returns nil for a global.
func (c *compiler) lookUp(name string) *local {
	for owner := c; owner != nil; owner = owner.outer {
		for _, l := range slices.Backward(owner.locals) {
			if l.name == name {
				l.captured = l.captured || owner != c
				return l
			}
		}
	}
	return nil
}

// slotOf returns the slot that holds e's value, if e is a local that needs no cell.
func (c *compiler) slotOf(e ast.Expr) (int, bool) {
	if name, ok := e.(*ast.IdentExpr); ok {
		if l := c.lookUp(name.Value); l != nil && !l.captured {
			return l.slot, true
		}
	}
	return 0, false
}

func (c *compiler) neverChanges(e ast.Expr) bool {
	name, ok := e.(*ast.IdentExpr)
	return ok && c.lookUp(name.Value) != nil && !c.lookUp(name.Value).assigned
}

// cellOf finds a captured local, of this function or an outer one.
func (c *compiler) cellOf(l *local) func(*VM) *Value {
	if i, ok := c.upvalueOf(l); ok {
		return func(vm *VM) *Value { return vm.upvalues[i] }
	}
	return func(vm *VM) *Value { return vm.stack[vm.base+l.slot].cell() }
}

func (c *compiler) upvalueOf(l *local) (int, bool) {
	if slices.Contains(c.locals, l) {
		return 0, false
	}
	if !slices.Contains(c.upvalues, l) {
		c.upvalues = append(c.upvalues, l)
	}
	return slices.Index(c.upvalues, l), true
}

// global is read once, since a script can't set one. As in Redis, it must exist.
func (c *compiler) global(e *ast.IdentExpr) Value {
	v := c.vm.Globals.Get(e.Value)
	if v.ref == nil {
		c.vm.line = e.Line()
		panic("attempt to read the undefined global " + e.Value)
	}
	return v
}

// variable compiles the reading of a local.
func (c *compiler) variable(e *ast.IdentExpr) expression {
	if slot, ok := c.slotOf(e); ok {
		return func(vm *VM) Value { return vm.stack[vm.base+slot] }
	}
	l := c.lookUp(e.Value)
	if i, ok := c.upvalueOf(l); ok {
		return func(vm *VM) Value { return *vm.upvalues[i] }
	}
	return func(vm *VM) Value { return *vm.stack[vm.base+l.slot].cell() }
}

// start gives a local its first value. Each run of a declaration makes a new variable.
func (l *local) start(vm *VM, v Value) {
	if l.captured {
		v = newCell(v)
	}
	vm.stack[vm.base+l.slot] = v
}

func (c *compiler) unsupported(node ast.PositionHolder) string {
	c.vm.line = node.Line()
	return fmt.Sprintf("this use of %T is not supported", node)
}
