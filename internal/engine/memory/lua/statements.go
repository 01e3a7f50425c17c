package lua

import "github.com/yuin/gopher-lua/ast"

// A statement says how it ended. Unless it returned, it leaves the stack as high as it was.
type statement func(*VM) ending

type ending uint8

const (
	completed ending = iota
	broke
	returned
)

// afterLoop is how a loop ends whose body didn't complete.
func (e ending) afterLoop() ending {
	if e == broke {
		return completed
	}
	return e
}

func (c *compiler) block(nodes []ast.Stmt) statement {
	defer c.endScope(len(c.locals))
	type step struct {
		run  statement
		line int
	}
	var steps []step
	for _, node := range nodes {
		if run := c.statement(node); run != nil {
			steps = append(steps, step{run, node.Line()})
		}
	}
	return func(vm *VM) ending {
		for _, s := range steps {
			vm.line = s.line
			if end := s.run(vm); end != completed {
				return end
			}
		}
		return completed
	}
}

// statement returns nil if there is nothing to run.
func (c *compiler) statement(node ast.Stmt) statement {
	switch s := node.(type) {
	case *ast.LocalAssignStmt:
		return c.declaration(s)
	case *ast.AssignStmt:
		return c.assignment(s.Lhs, s.Rhs)
	case *ast.FuncDefStmt:
		if s.Name.Receiver == nil {
			return c.assignment([]ast.Expr{s.Name.Func}, []ast.Expr{s.Func})
		}
	case *ast.FuncCallStmt:
		call := c.expression(s.Expr)
		return func(vm *VM) ending { call(vm); return completed }
	case *ast.DoBlockStmt:
		return c.block(s.Stmts)
	case *ast.IfStmt:
		return c.branch(s)
	case *ast.WhileStmt:
		return c.whileLoop(s)
	case *ast.NumberForStmt:
		return c.countingLoop(s)
	case *ast.GenericForStmt:
		return c.iteratingLoop(s)
	case *ast.BreakStmt:
		return func(*VM) ending { return broke }
	case *ast.ReturnStmt:
		push := c.list(s.Exprs)
		return func(vm *VM) ending {
			top := len(vm.stack)
			push(vm)
			vm.results = top
			return returned
		}
	}
	panic(c.unsupported(node))
}

func (c *compiler) declaration(s *ast.LocalAssignStmt) statement {
	if len(s.Names) == 1 && len(s.Exprs) == 1 {
		if _, ok := s.Exprs[0].(*ast.FunctionExpr); ok { // A local function can call itself.
			l := c.declare(s.Names...)[0]
			assign := c.assignment([]ast.Expr{&ast.IdentExpr{Value: l.name}}, s.Exprs)
			return func(vm *VM) ending { l.start(vm, Nil); return assign(vm) }
		}
	}
	if len(s.Exprs) == len(s.Names) {
		return c.pairedDeclaration(s)
	}
	push := c.list(s.Exprs)
	locals := c.declare(s.Names...)
	return func(vm *VM) ending {
		top := len(vm.stack)
		push(vm)
		for i, l := range locals {
			l.start(vm, Args(vm.stack).At(top+i))
		}
		vm.stack = vm.stack[:top]
		return completed
	}
}

// pairedDeclaration is the usual case, with a value for each name. Constants among them cost nothing.
func (c *compiler) pairedDeclaration(s *ast.LocalAssignStmt) statement {
	type pair struct {
		*local
		value *operand
	}
	var pairs []pair
	values := c.operands(s.Exprs)
	for i, l := range c.declare(s.Names...) {
		if c.isFinal && !l.assigned && values[i].isConstant() {
			l.constant = new(values[i].get(c.vm))
		} else {
			pairs = append(pairs, pair{l, values[i]})
		}
	}
	if len(pairs) == 0 {
		return nil
	}
	return func(vm *VM) ending {
		for _, p := range pairs {
			p.start(vm, p.value.get(vm))
		}
		return completed
	}
}

// assignment evaluates the targets' tables and keys, then the values, and only then stores any.
func (c *compiler) assignment(targets, values []ast.Expr) statement {
	var parts []ast.Expr
	stores := make([]store, len(targets))
	for i, target := range targets {
		stores[i], parts = c.store(target, parts)
	}
	if len(targets) == 1 && len(values) == 1 && len(parts) == 0 {
		store, value := stores[0], c.operand(values[0])
		return func(vm *VM) ending { store(vm, nil, value.get(vm)); return completed }
	}
	push := c.list(append(parts, values...))
	return func(vm *VM) ending {
		top := len(vm.stack)
		push(vm)
		evaluated := Args(vm.stack[top:])
		for i := len(stores) - 1; i >= 0; i-- {
			stores[i](vm, evaluated, evaluated.At(len(parts)+i))
		}
		vm.stack = vm.stack[:top]
		return completed
	}
}

// A store sets one target of an assignment, given the values of all the targets' parts.
type store func(vm *VM, parts []Value, v Value)

// store appends the target's table and key, if it has them, to parts.
func (c *compiler) store(target ast.Expr, parts []ast.Expr) (store, []ast.Expr) {
	at := len(parts)
	switch e := target.(type) {
	case *ast.IdentExpr:
		l := c.lookUp(e.Value)
		if l == nil { // Redis forbids setting a global.
			break
		}
		if l.assigned = true; !l.captured {
			return func(vm *VM, _ []Value, v Value) { vm.stack[vm.base+l.slot] = v }, parts
		}
		cell := c.cellOf(l)
		return func(vm *VM, _ []Value, v Value) { *cell(vm) = v }, parts
	case *ast.AttrGetExpr:
		if name, ok := e.Key.(*ast.StringExpr); ok {
			field := newSelector(name.Value)
			if c.neverChanges(e.Object) { // so it needn't be evaluated first
				table := c.operand(e.Object)
				return func(vm *VM, _ []Value, v Value) { field.set(table.get(vm).mustBeTable(), v) }, parts
			}
			return func(_ *VM, parts []Value, v Value) { field.set(parts[at].mustBeTable(), v) }, append(parts, e.Object)
		}
		return func(_ *VM, parts []Value, v Value) { parts[at].mustBeTable().setIndex(parts[at+1], v) }, append(parts, e.Object, e.Key)
	}
	panic(c.unsupported(target))
}

func (c *compiler) branch(s *ast.IfStmt) statement {
	holds, then, otherwise := c.condition(s.Condition), c.block(s.Then), c.block(s.Else)
	hasElse := len(s.Else) > 0
	return func(vm *VM) ending {
		switch {
		case holds(vm):
			return then(vm)
		case hasElse:
			return otherwise(vm)
		}
		return completed
	}
}

func (c *compiler) whileLoop(s *ast.WhileStmt) statement {
	holds, body := c.condition(s.Condition), c.block(s.Stmts)
	return func(vm *VM) ending {
		for holds(vm) {
			if end := body(vm); end != completed {
				return end.afterLoop()
			}
		}
		return completed
	}
}

func (c *compiler) countingLoop(s *ast.NumberForStmt) statement {
	defer c.endScope(len(c.locals))
	from, to, by := c.operand(s.Init), c.operand(s.Limit), c.operand(&ast.NumberExpr{Value: "1"})
	if s.Step != nil {
		by = c.operand(s.Step)
	}
	counter := c.declare(s.Name)[0]
	body := c.block(s.Stmts)
	return func(vm *VM) ending {
		i, last, step := from.get(vm).Float(), to.get(vm).Float(), by.get(vm).Float()
		for ; step > 0 && i <= last || step <= 0 && i >= last; i += step {
			counter.start(vm, Number(i))
			if end := body(vm); end != completed {
				return end.afterLoop()
			}
		}
		return completed
	}
}

func (c *compiler) iteratingLoop(s *ast.GenericForStmt) statement {
	defer c.endScope(len(c.locals))
	push := c.list(s.Exprs)
	locals := c.declare(s.Names...)
	body := c.block(s.Stmts)
	return func(vm *VM) ending {
		top := len(vm.stack)
		push(vm)
		start := Args(vm.stack[top:])
		next, state, control := start.At(0), start.At(1), start.At(2)
		for {
			vm.stack = append(vm.stack[:top], state, control)
			vm.call(next, top)
			results := Args(vm.stack[top:])
			vm.stack = vm.stack[:top]
			if control = results.At(0); control.ref == nil {
				return completed
			}
			for i, l := range locals {
				l.start(vm, results.At(i))
			}
			if end := body(vm); end != completed {
				return end.afterLoop()
			}
		}
	}
}
