package lua

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	gopher "github.com/yuin/gopher-lua"
)

// show is put before each program, which returns what it makes of its results.
const show = `
local function show(...)
  local values, texts = {...}, {}
  for i = 1, 12 do texts[i] = type(values[i]) == 'number' and string.format('%d', values[i] * 1000) or tostring(values[i]) end
  return table.concat(texts, ' ')
end
`

func evaluate(source string) (string, error) {
	chunk, err := Parse(source)
	if err != nil {
		return "", err
	}
	vm := NewVM()
	fn, err := vm.Load(chunk)
	if err != nil {
		return "", err
	}
	constants := len(vm.stack)
	result, err := vm.Call(fn)
	if len(vm.stack) != constants {
		return "", fmt.Errorf("%d values are left on the stack", len(vm.stack)-constants)
	}
	return result.String(), err
}

// compare holds a program's result to that of gopher-lua's own VM.
func compare(t *testing.T, program string) {
	t.Helper()
	oracle := gopher.NewState()
	defer oracle.Close()
	if err := oracle.DoString(show + program); err != nil {
		t.Fatalf("%s: %v", program, err)
	}
	if got, err := evaluate(show + program); err != nil || got != oracle.Get(-1).String() {
		t.Errorf("%s\n got %s (%v)\nwant %s", program, got, err, oracle.Get(-1))
	}
}

func TestAgreesWithGopherLua(t *testing.T) {
	for _, program := range []string{
		// Values and operators
		`return show(1 + 2 * 3, 2 ^ 10, 7 / 2, -7 % 3, 7 % -3, 0xF1, 1.1e3, '10' + 1, -'2', 1 .. 'a' .. 2)`,
		`local a, s = 1, '1' return show(a == 1, a == s, s == '1', a ~= nil, nil == false, {} == {}, 0 == false, not 0, #s)`,
		`local n, f = nil, false return show(n or f, f or n, n and 1, 0 and '', f or 2 and 3, not n and not f)`,

		// Lists of values
		`local function three() return 1, 2, 3 end return show(three(), (three()), three())`,
		`local function none() end local a, b, c = none(), 1 local d = 1, 2 local e return show(a, b, c, d, e, (none()))`,
		`local function f(a, b, ...) return b, ... end return show(f(1), f(1, 2, 3, 4))`,
		`local function f(...) local t = {...} return #t, (...), select(2, ...) end return show(f(5, 6, 7))`,
		`local function f(a, b) return b end f(1, 2) return show(f(1))`,
		`local t = {} for i = 1, 2000 do t[i] = i end local u = {unpack(t)} return show(#u, unpack(u, 1999, 2001))`,

		// Assignment
		`local t, i = {}, 1 t[i + 1], t[i], i = 'b', 'a', i + 2 return show(i, #t, unpack(t))`,
		`local t = {1, 2, 3, x = 4, ['y'] = 5} t[3], t.x, t.z = nil, nil, 6 local k = 'y' return show(#t, t.x, t[k], t.z, t[0], t[1.5], t[true])`,
		`local function x(t) return t.x end return show(x{x = 1, y = 2}, x{y = 3, x = 4}, x{}, x{x = 5})`,

		// Scopes and closures
		`local K, v = 2 ^ 3, 1 local L = K * 2 local function f() v = v + L return K end return show(f(), v, L)`,
		`local a, b = 1, {} do local a, b = b, a a.x = b end return show(a, b.x)`,
		`local a = 1 do local a = a + 1 local b = a end local c return show(a, c)`,
		`local r = {} for i = 1, 2 do local v if i == 1 then v = 1 end r[i] = v or 'fresh' end return show(unpack(r))`,
		`local fs = {} for i = 1, 2 do local j = i * 10 fs[i] = function() j = j + 1 return i + j end end return show(fs[1](), fs[1](), fs[2]())`,
		`local function counter(n) return function() return function() n = n + 1 return n end end end
		 local a, b = counter(0), counter(10) a()() return show(a()(), b()())`,
		`local function fib(n) if n < 2 then return n end return fib(n - 1) + fib(n - 2) end return show(fib(15))`,
		`local later, lib = nil, {} local function f() return later() end function later() return 1 end function lib.g() return 2 end return show(f(), lib.g())`,

		// Control
		`local s = 0 for i = 10, 1, -3 do s = s + i i = 0 end for _ = 1, 0 do s = -1 end return show(s)`,
		`local n = 0 while true do for i = 1, 9 do if i > 2 then break end n = n + i end if n > 7 then break elseif n > 5 then n = n + 100 else n = n + 0 end end return show(n)`,
		`local function find(t) for i, v in ipairs(t) do if v == 'b' then return i, v end end end return show(find{'a'}, find{'a', 'b'})`,

		// Errors
		`local kept = 1 local ok, e = pcall(function(a) local b = 2 error({err = a}) end, 'x') return show(kept, ok, e.err, pcall(math.max, 1, 2))`,
		`local function f(...) local ok, e = pcall(error, 'inner', 0) error(e .. (...), 0) end return show(pcall(f, '!'))`,
		`return show((pcall(function() return nil + 1 end)), (pcall(function() return (1).x end)), (pcall(function() return 1 < '2' end)), (pcall(nil)))`,

		// The library
		`return show(math.floor(-1.5), math.ceil(1.2), math.abs(-1), math.min(3, 1, 2), tonumber(' 12 '), tonumber('x'), tonumber(''), tonumber(false), tostring(29), type(show))`,
		`local s = 'abcdef' return show(string.sub(s, 2), string.sub(s, 1, -3), string.sub(s, -2), string.sub(s, 1, -9), string.sub(s, -9), string.sub(s, 9), string.byte(s), string.byte(s, 2, 3))`,
		`return show(string.char(62, 73), string.rep('ab', 2), string.rep('a', -1), string.format('%d:%010d%s.', 2 ^ 53, 42.9, 'x'), rawget(_G, 'none'), #'\0a')`,
		`return show(string.find('v3x', '^v[2-9]'), string.find('xv3', '^v[2-9]'), string.find('a.b', 'c', 1, true), string.find('a.b.', '.', 3, true))`,
	} {
		compare(t, program)
	}
}

// gopher-lua gets these wrong.
func TestAssignmentEvaluatesEverythingFirst(t *testing.T) {
	for program, want := range map[string]string{
		`local a, b, c = 1, 2, 3 a, b, c = b, a return a .. b .. tostring(c)`: "21nil",
		`local t = {x = 1} local u = t t.x, t = 2, {x = 3} return u.x .. t.x`: "23",
	} {
		if got, err := evaluate(program); got != want {
			t.Errorf("%s: got %s (%v), want %s", program, got, err, want)
		}
	}
}

func TestRandomExpressions(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	var number func(depth int) string
	number = func(depth int) string {
		if depth == 0 {
			return pick("a", "up", "t.x", "t[a]", "#t", "3", "bump()", "(pair())")
		}
		x, y := number(depth-1), number(random.IntN(depth))
		test := "(" + x + pick(" < ", " <= ", " > ", " >= ", " == ", " ~= ") + y + ")"
		return "(" + pick(x+pick(" + ", " - ", " * ")+y, x+" % 7", "- "+x, "math.max("+x+", pair())",
			pick("", "not ")+test+" and "+number(depth-1)+" or "+number(0)) + ")"
	}
	for range 300 {
		compare(t, `local up, calls, t = 5, 0, {7, 8, x = 9}
			local function bump() calls = calls + 1 return calls end
			local function pair() return 1, 4 end
			local function f(a) return `+number(3)+` end
			return show(f(2), calls)`)
	}
}

func TestWhatIsMissingIsAnError(t *testing.T) {
	for program, want := range map[string]string{
		"\nrepeat until true":                          "script:2: this use of *ast.RepeatStmt is not supported",
		"global = 1":                                   "not supported",
		"local s = 'a' s:len()":                        "not supported",
		"local t = {[1] = 2}":                          "not supported",
		"return string.format('%x', 1)":                "not supported",
		"\n\nreturn pairs({})":                         "script:3: attempt to read the undefined global pairs",
		"return string.gsub('a', 'a', 'b')":            "no function",
		"local t = {} t[2 ^ 40] = 1":                   "small positive integer",
		"local t = {} t[t] = 1":                        "small positive integer",
		"local function f(n) return 1 + f(n) end f(1)": "stack overflow",
		"return string.format('%d%%', 1)":              "not supported",
		"return tonumber('ff', 16)":                    "not supported",
		"return string.find('a', '(a)')":               "not supported",
		"return (":                                     "syntax error",
	} {
		if _, err := evaluate(program); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", program, err, want)
		}
	}
}
