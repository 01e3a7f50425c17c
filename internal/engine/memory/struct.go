package memory

import (
	"strings"

	"github.com/redislimit/redislimit/internal/engine/memory/lua"
)

// This is Redis's struct library, for the layouts that codec.lua describes. The copy there is many times slower.

// nextWidth splits the first field from a layout. The width of text is 0.
func nextWidth(layout string) (width int, rest string) {
	layout = strings.TrimPrefix(layout, ">")
	switch layout[0] {
	case 's':
		return 0, layout[1:]
	case 'B':
		return 1, layout[1:]
	case 'H':
		return 2, layout[1:]
	case 'L':
		return 8, layout[1:]
	case 'I':
		return int(layout[1] - '0'), layout[2:]
	}
	panic("the in-memory struct library has no format " + layout[:1])
}

func pack(vm *lua.VM, args lua.Args) {
	bytes := make([]byte, 0, 128)
	for arg, layout := 1, args[0].Text(); layout != ""; arg++ {
		var width int
		width, layout = nextWidth(layout)
		number := uint64(args[arg].Float())
		for shift := 8 * (width - 1); shift >= 0; shift -= 8 {
			bytes = append(bytes, byte(number>>shift))
		}
	}
	vm.Push(lua.String(string(bytes)))
}

func unpack(vm *lua.VM, args lua.Args) {
	layout, bytes, at := args[0].Text(), args[1].Text(), args.Int(2, 1)-1
	for layout != "" {
		var width int
		if width, layout = nextWidth(layout); width == 0 {
			text, _, _ := strings.Cut(bytes[at:], "\x00")
			vm.Push(lua.String(text))
			at += len(text) + 1
			continue
		}
		var number uint64
		for _, b := range []byte(bytes[at : at+width]) {
			number = number<<8 | uint64(b)
		}
		vm.Push(lua.Number(number))
		at += width
	}
	vm.Push(lua.Number(at + 1))
}
