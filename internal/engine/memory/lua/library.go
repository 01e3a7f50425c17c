package lua

import (
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/yuin/gopher-lua/pm"
)

func openLibrary(globals *Table) {
	next := Func(nextItem)
	*globals = *Library(map[string]Builtin{
		"error":    func(_ *VM, args Args) { panic(raised{args.At(0)}) },
		"ipairs":   func(vm *VM, args Args) { vm.Push(next, args[0], Number(0)) },
		"pcall":    pcall,
		"rawget":   func(vm *VM, args Args) { vm.Push(args[0].mustBeTable().index(args[1])) },
		"select":   func(vm *VM, args Args) { vm.Push(args[min(int(args[0].Float()), len(args)):]...) },
		"tonumber": atMost(1, toNumber),
		"tostring": func(vm *VM, args Args) { vm.Push(String(args[0].String())) },
		"type":     func(vm *VM, args Args) { vm.Push(String(args[0].typeName())) },
		"unpack":   unpack,
	}).Table()
	globals.Set("_G", globals.Value())
	globals.Set("math", Library(map[string]Builtin{
		"abs": apply(math.Abs), "ceil": apply(math.Ceil), "floor": apply(math.Floor), "exp": apply(math.Exp), "log": apply(math.Log),
		"max": fold(math.Max), "min": fold(math.Min),
	}))
	globals.Set("string", Library(map[string]Builtin{
		"byte": stringByte, "char": stringChar, "find": stringFind, "format": stringFormat, "rep": stringRep, "sub": stringSub,
	}))
	globals.Set("table", Library(map[string]Builtin{"concat": atMost(2, tableConcat)}))
}

// atMost is for a function that lacks Lua's later, optional arguments.
func atMost(arguments int, fn Builtin) Builtin {
	return func(vm *VM, args Args) {
		if len(args) > arguments {
			panic("so many arguments are not supported")
		}
		fn(vm, args)
	}
}

func nextItem(vm *VM, args Args) {
	i := Number(args[1].Float() + 1)
	if item := args[0].mustBeTable().index(i); item.ref != nil {
		vm.Push(i, item)
	}
}

func pcall(vm *VM, args Args) {
	fn, top := args[0], len(vm.stack)
	vm.Push(Bool(true))
	vm.Push(args[1:]...)
	if failure, ok := vm.protect(func() { vm.call(fn, top+1) }); !ok {
		vm.stack = append(vm.stack[:top], Bool(false), failure)
	}
}

func toNumber(vm *VM, args Args) {
	if n, ok := args[0].toNumber(); ok {
		vm.Push(Number(n))
	} else {
		vm.Push(Nil)
	}
}

func unpack(vm *VM, args Args) {
	t := args[0].mustBeTable()
	for i, last := args.Int(1, 1), args.Int(2, len(t.List)); i <= last; i++ {
		vm.Push(t.index(Number(i)))
	}
}

func apply(f func(float64) float64) Builtin {
	return func(vm *VM, args Args) { vm.Push(Number(f(args[0].Float()))) }
}

func fold(f func(a, b float64) float64) Builtin {
	return func(vm *VM, args Args) {
		result := args[0].Float()
		for _, arg := range args[1:] {
			result = f(result, arg.Float())
		}
		vm.Push(Number(result))
	}
}

// substring counts from 1, or from the end if a position is negative. It includes both ends.
func substring(s string, from, to int) string {
	if from < 0 {
		from += len(s) + 1
	}
	if to < 0 {
		to += len(s) + 1
	}
	if from, to = max(from, 1), min(to, len(s)); from > to {
		return ""
	}
	return s[from-1 : to]
}

func stringSub(vm *VM, args Args) {
	vm.Push(String(substring(args[0].Text(), args.Int(1, 1), args.Int(2, -1))))
}

func stringByte(vm *VM, args Args) {
	from := args.Int(1, 1)
	for _, b := range []byte(substring(args[0].Text(), from, args.Int(2, from))) {
		vm.Push(Number(int(b)))
	}
}

func stringChar(vm *VM, args Args) {
	bytes := make([]byte, len(args))
	for i, arg := range args {
		bytes[i] = byte(arg.Float())
	}
	vm.Push(String(string(bytes)))
}

func stringRep(vm *VM, args Args) {
	vm.Push(String(strings.Repeat(args[0].Text(), max(args.Int(1, 0), 0))))
}

// stringFind returns where a match starts and ends.
func stringFind(vm *VM, args Args) {
	whole, pattern := args[0].Text(), args[1].Text()
	text := substring(whole, args.Int(2, 1), -1)
	start, end := -1, 0
	if args.At(3).isTrue() {
		start = strings.Index(text, pattern)
		end = start + len(pattern)
	} else if strings.Contains(pattern, "(") {
		panic("captures are not supported")
	} else if matches, err := pm.Find(pattern, []byte(text), 0, 1); err != nil {
		panic(err)
	} else if len(matches) > 0 {
		start, end = matches[0].Capture(0), matches[0].Capture(1)
	}
	if skipped := len(whole) - len(text); start >= 0 {
		vm.Push(Number(skipped+start+1), Number(skipped+end))
	} else {
		vm.Push(Nil)
	}
}

// stringFormat knows %s, %d, and %d padded with zeros.
func stringFormat(vm *VM, args Args) {
	out, format := make([]byte, 0, 64), args[0].Text()
	for _, arg := range args[1:] {
		literal, directive, _ := strings.Cut(format, "%")
		rest := strings.TrimLeft(directive, "0123456789")
		out = append(out, literal...)
		switch padding := directive[:len(directive)-len(rest)]; {
		case rest[0] == 's' && padding == "":
			out = append(out, arg.Text()...)
		case rest[0] == 'd' && padding == "":
			out = strconv.AppendInt(out, int64(arg.Float()), 10)
		case rest[0] == 'd' && padding[0] == '0' && arg.Float() >= 0:
			width, _ := strconv.Atoi(padding)
			start := len(out)
			for out = strconv.AppendInt(out, int64(arg.Float()), 10); len(out) < start+width; {
				out = slices.Insert(out, start, '0')
			}
		default:
			panic("this format is not supported: " + args[0].Text())
		}
		format = rest[1:]
	}
	if strings.Contains(format, "%") {
		panic("this format is not supported: " + args[0].Text())
	}
	vm.Push(String(string(append(out, format...))))
}

func tableConcat(vm *VM, args Args) {
	var texts []string
	for _, item := range args[0].mustBeTable().List {
		texts = append(texts, item.Text())
	}
	separator := ""
	if len(args) > 1 {
		separator = args[1].Text()
	}
	vm.Push(String(strings.Join(texts, separator)))
}
