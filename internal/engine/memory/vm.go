package memory

import (
	"strings"

	lua "github.com/yuin/gopher-lua"
)

// newVM returns a Lua with what Redis gives a script, as far as these scripts use it.
func newVM(s *store) *lua.LState {
	vm := lua.NewState(lua.Options{SkipOpenLibs: true})
	for _, open := range []lua.LGFunction{lua.OpenBase, lua.OpenTable, lua.OpenString, lua.OpenMath} {
		vm.Push(vm.NewFunction(open))
		vm.Call(0, 0)
	}
	redis := &commands{store: s, list: vm.NewTable()}
	vm.SetGlobal("redis", vm.SetFuncs(vm.NewTable(), map[string]lua.LGFunction{"call": redis.call, "pcall": redis.call}))
	vm.SetGlobal("struct", vm.SetFuncs(vm.NewTable(), map[string]lua.LGFunction{"pack": pack, "unpack": unpack}))
	return vm
}

// nextWidth splits the first field from a struct layout. The width of text is 0.
func nextWidth(layout string) (width int, rest string) {
	layout = strings.TrimPrefix(layout, ">")
	if layout[0] == 'I' {
		return int(layout[1] - '0'), layout[2:]
	}
	return strings.IndexByte("sBH     L", layout[0]), layout[1:]
}

// pack is struct.pack, for big-endian layouts. codec.lua's own is many times slower.
func pack(vm *lua.LState) int {
	bytes := make([]byte, 0, 64)
	for arg, layout := 2, vm.CheckString(1); layout != ""; arg++ {
		var width int
		width, layout = nextWidth(layout)
		number := uint64(vm.CheckNumber(arg))
		for shift := 8 * (width - 1); shift >= 0; shift -= 8 {
			bytes = append(bytes, byte(number>>shift))
		}
	}
	vm.Push(lua.LString(bytes))
	return 1
}

func unpack(vm *lua.LState) int {
	layout, bytes, at, count := vm.CheckString(1), vm.CheckString(2), vm.OptInt(3, 1)-1, 0
	for ; layout != ""; count++ {
		var width int
		if width, layout = nextWidth(layout); width == 0 {
			text, _, _ := strings.Cut(bytes[at:], "\x00")
			vm.Push(lua.LString(text))
			at += len(text) + 1
			continue
		}
		var number uint64
		for i := range width {
			number = number<<8 | uint64(bytes[at+i])
		}
		vm.Push(lua.LNumber(number))
		at += width
	}
	vm.Push(lua.LNumber(at + 1))
	return count + 1
}
