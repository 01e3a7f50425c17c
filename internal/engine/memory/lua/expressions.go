package lua

import (
	"math"
	"strconv"

	"github.com/yuin/gopher-lua/ast"
)

type (
	// An expression gives one value.
	expression func(*VM) Value
	// A condition is an expression of which only the truth is wanted.
	condition func(*VM) bool
	// A list pushes any number of values.
	list func(*VM)
)

// An operand is an expression that needs no call if it is a local or a constant, as most are.
type operand struct {
	place    place
	evaluate expression // or nil
}

// A place on the stack is a local's, which counts from the frame's base, or a constant's, which doesn't.
type place struct{ index, baseMask int }

func (c *compiler) operand(e ast.Expr) *operand {
	if v, ok := c.constant(e); ok {
		return &operand{place: place{index: c.addConstant(v)}}
	}
	if slot, ok := c.slotOf(e); ok {
		return &operand{place: place{slot, -1}}
	}
	return &operand{evaluate: c.expression(e)}
}

func (o *operand) isConstant() bool { return o.evaluate == nil && o.place.baseMask == 0 }

func (o *operand) get(vm *VM) Value { return vm.read(o.place, o.evaluate) }

// read is apart from get because Go inlines a function that calls its parameter, but not one that calls a field.
func (vm *VM) read(p place, evaluate expression) Value {
	if evaluate != nil {
		return evaluate(vm)
	}
	return vm.stack[vm.base&p.baseMask+p.index]
}

// constant returns the value of a literal, a global, a local that is only ever set to one of those, or
// arithmetic on them.
func (c *compiler) constant(e ast.Expr) (Value, bool) {
	switch e := e.(type) {
	case *ast.IdentExpr:
		if l := c.lookUp(e.Value); l == nil {
			return c.global(e), true
		} else if l.constant != nil {
			return *l.constant, true
		}
	case *ast.NilExpr:
		return Nil, true
	case *ast.TrueExpr:
		return Bool(true), true
	case *ast.FalseExpr:
		return Bool(false), true
	case *ast.StringExpr:
		return String(e.Value), true
	case *ast.NumberExpr:
		if n, err := strconv.ParseFloat(e.Value, 64); err == nil {
			return Number(n), true
		}
		n, err := strconv.ParseUint(e.Value, 0, 64) // hexadecimal
		return Number(n), err == nil
	case *ast.ArithmeticOpExpr:
		a, _ := c.constant(e.Lhs)
		b, _ := c.constant(e.Rhs)
		if a.isNumber() && b.isNumber() {
			return arithmetic(e.Operator, c.operand(e.Lhs), c.operand(e.Rhs))(c.vm), true
		}
	}
	return Nil, false
}

func (c *compiler) expression(e ast.Expr) expression {
	if v, ok := c.constant(e); ok {
		return func(*VM) Value { return v }
	}
	switch e := e.(type) {
	case *ast.IdentExpr:
		return c.variable(e)
	case *ast.AttrGetExpr:
		return c.index(e)
	case *ast.ArithmeticOpExpr:
		return arithmetic(e.Operator, c.operand(e.Lhs), c.operand(e.Rhs))
	case *ast.UnaryMinusOpExpr:
		a := c.operand(e.Expr)
		return func(vm *VM) Value { return Number(-a.get(vm).Float()) }
	case *ast.UnaryLenOpExpr:
		a := c.operand(e.Expr)
		return func(vm *VM) Value { return Number(length(a.get(vm))) }
	case *ast.StringConcatOpExpr:
		a, b := c.operand(e.Lhs), c.operand(e.Rhs)
		return func(vm *VM) Value { return String(a.get(vm).Text() + b.get(vm).Text()) }
	case *ast.RelationalOpExpr, *ast.UnaryNotOpExpr:
		holds := c.condition(e)
		return func(vm *VM) Value { return Bool(holds(vm)) }
	case *ast.LogicalOpExpr:
		a, b, decisive := c.operand(e.Lhs), c.operand(e.Rhs), e.Operator == "or"
		return func(vm *VM) Value {
			if v := a.get(vm); v.isTrue() == decisive {
				return v
			}
			return b.get(vm)
		}
	case *ast.FuncCallExpr, *ast.Comma3Expr:
		return first(c.several(e))
	case *ast.TableExpr:
		return c.table(e)
	case *ast.FunctionExpr:
		return c.closure(e)
	}
	panic(c.unsupported(e))
}

func arithmetic(operator string, a, b *operand) expression {
	switch operator {
	case "+":
		return func(vm *VM) Value { return Number(a.get(vm).Float() + b.get(vm).Float()) }
	case "-":
		return func(vm *VM) Value { return Number(a.get(vm).Float() - b.get(vm).Float()) }
	case "*":
		return func(vm *VM) Value { return Number(a.get(vm).Float() * b.get(vm).Float()) }
	case "/":
		return func(vm *VM) Value { return Number(a.get(vm).Float() / b.get(vm).Float()) }
	case "^":
		return func(vm *VM) Value { return Number(math.Pow(a.get(vm).Float(), b.get(vm).Float())) }
	}
	return func(vm *VM) Value {
		// This is Lua 5.1's %. The conversion keeps Go from fusing the last two steps, which rounds differently.
		x, y := a.get(vm).Float(), b.get(vm).Float()
		return Number(x - float64(math.Floor(x/y)*y))
	}
}

func length(v Value) int {
	if s, ok := v.asString(); ok {
		return len(s)
	}
	return len(v.mustBeTable().List)
}

func (c *compiler) condition(e ast.Expr) condition {
	switch e := e.(type) {
	case *ast.RelationalOpExpr:
		return comparison(e.Operator, c.operand(e.Lhs), c.operand(e.Rhs))
	case *ast.UnaryNotOpExpr:
		a := c.condition(e.Expr)
		return func(vm *VM) bool { return !a(vm) }
	case *ast.LogicalOpExpr:
		a, b := c.condition(e.Lhs), c.condition(e.Rhs)
		if e.Operator == "or" {
			return func(vm *VM) bool { return a(vm) || b(vm) }
		}
		return func(vm *VM) bool { return a(vm) && b(vm) }
	}
	a := c.operand(e)
	return func(vm *VM) bool { return a.get(vm).isTrue() }
}

func comparison(operator string, a, b *operand) condition {
	switch operator {
	case "==":
		return func(vm *VM) bool { return a.get(vm).equals(b.get(vm)) }
	case "~=":
		return func(vm *VM) bool { return !a.get(vm).equals(b.get(vm)) }
	case "<":
		return func(vm *VM) bool { return ordered(a.get(vm)) < ordered(b.get(vm)) }
	case "<=":
		return func(vm *VM) bool { return ordered(a.get(vm)) <= ordered(b.get(vm)) }
	case ">":
		return func(vm *VM) bool { return ordered(a.get(vm)) > ordered(b.get(vm)) }
	}
	return func(vm *VM) bool { return ordered(a.get(vm)) >= ordered(b.get(vm)) }
}

func ordered(v Value) float64 {
	if !v.isNumber() {
		panic("attempt to order a value that is no number")
	}
	return v.number
}

func (c *compiler) index(e *ast.AttrGetExpr) expression {
	table := c.operand(e.Object)
	if name, ok := e.Key.(*ast.StringExpr); ok {
		field := newSelector(name.Value)
		return func(vm *VM) Value {
			t := table.get(vm).mustBeTable()
			if field.isAt(t) { // get starts so too, but is too long to be inlined
				return t.fields[field.place].value
			}
			return field.get(t)
		}
	}
	key := c.operand(e.Key)
	return func(vm *VM) Value { return table.get(vm).mustBeTable().index(key.get(vm)) }
}

// table compiles a constructor. It evaluates the named fields first.
func (c *compiler) table(e *ast.TableExpr) expression {
	var fields []field
	var named, items []ast.Expr
	for i, f := range e.Fields {
		name, isNamed := f.Key.(*ast.StringExpr)
		switch {
		case isNamed:
			fields, named = append(fields, field{name: newSelector(name.Value).name}), append(named, f.Value)
		case f.Key != nil, givesSeveral(f.Value) && i < len(e.Fields)-1:
			panic(c.unsupported(e))
		default:
			items = append(items, f.Value)
		}
	}
	values, pushItems := c.operands(named), c.list(items)
	return func(vm *VM) Value {
		t := &Table{fields: append([]field(nil), fields...)}
		for i, value := range values {
			t.fields[i].value = value.get(vm)
		}
		top := len(vm.stack)
		pushItems(vm)
		t.List, vm.stack = append(t.List, vm.stack[top:]...), vm.stack[:top]
		t.trim()
		return t.Value()
	}
}

func (c *compiler) operands(exprs []ast.Expr) []*operand {
	operands := make([]*operand, len(exprs))
	for i, e := range exprs {
		operands[i] = c.operand(e)
	}
	return operands
}

// list compiles expressions of which the last may give any number of values.
func (c *compiler) list(exprs []ast.Expr) list {
	single := len(exprs)
	if single > 0 && givesSeveral(exprs[single-1]) {
		single--
	}
	operands := c.operands(exprs[:single])
	var rest list
	if single < len(exprs) {
		rest = c.several(exprs[single])
	}
	return func(vm *VM) {
		for _, o := range operands {
			v := o.get(vm) // It may move the stack.
			vm.stack = append(vm.stack, v)
		}
		if rest != nil {
			rest(vm)
		}
	}
}

// givesSeveral is true of a call and of ..., unless they are in parentheses.
func givesSeveral(e ast.Expr) bool {
	switch e := e.(type) {
	case *ast.FuncCallExpr:
		return !e.AdjustRet
	case *ast.Comma3Expr:
		return !e.AdjustRet
	}
	return false
}

// several compiles a call or ...
func (c *compiler) several(e ast.Expr) list {
	call, isCall := e.(*ast.FuncCallExpr)
	if !isCall {
		return func(vm *VM) { vm.Push(vm.varargs...) }
	}
	if call.Receiver != nil {
		panic(c.unsupported(e))
	}
	callee, pushArgs := c.operand(call.Func), c.list(call.Args)
	return func(vm *VM) {
		fn, base := callee.get(vm), len(vm.stack)
		pushArgs(vm)
		vm.call(fn, base)
	}
}

func first(push list) expression {
	return func(vm *VM) Value {
		top := len(vm.stack)
		push(vm)
		v := Args(vm.stack).At(top)
		vm.stack = vm.stack[:top]
		return v
	}
}
