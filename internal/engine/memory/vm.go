package memory

import (
	"fmt"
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
	vm.SetField(vm.GetGlobal("string"), "format", vm.NewFunction(format))
	return vm
}

// format is string.format for integers, at a fraction of the cost of gopher-lua's.
func format(vm *lua.LState) int {
	integers := make([]any, 0, 2)
	for arg := 2; arg <= vm.GetTop(); arg++ {
		integers = append(integers, vm.CheckInt64(arg))
	}
	vm.Push(lua.LString(fmt.Sprintf(vm.CheckString(1), integers...)))
	return 1
}

// nextWidth splits the first field from a struct layout made of B and In.
func nextWidth(layout string) (width int, rest string) {
	layout = strings.TrimPrefix(layout, ">")
	if layout[0] == 'B' {
		return 1, layout[1:]
	}
	return int(layout[1] - '0'), layout[2:]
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
	layout, bytes, count := vm.CheckString(1), vm.CheckString(2)[vm.OptInt(3, 1)-1:], 0
	for ; layout != ""; count++ {
		var width int
		width, layout = nextWidth(layout)
		var number uint64
		for i := range width {
			number = number<<8 | uint64(bytes[i])
		}
		vm.Push(lua.LNumber(number))
		bytes = bytes[width:]
	}
	return count
}
