package memory

import (
	"math"
	"strconv"
	"strings"

	lua "github.com/yuin/gopher-lua"
)

// commands answers redis.call. It knows the commands that the scripts use, in the forms they use them.
type commands struct {
	*store
	list *lua.LTable // the last TIME or MGET, which the scripts are done with before the next
}

func (c *commands) call(vm *lua.LState) int {
	vm.Push(c.run(vm, vm.ToString(1), vm.ToString(2)))
	return 1
}

func (c *commands) run(vm *lua.LState, name, key string) lua.LValue {
	switch name {
	case "TIME":
		c.list.RawSetInt(1, lua.LNumber(0))
		c.list.RawSetInt(2, lua.LNumber(c.now))
		return c.list
	case "GET":
		return c.value(key)
	case "MGET":
		for i := 2; i <= vm.GetTop(); i++ {
			c.list.RawSetInt(i-1, c.value(vm.ToString(i)))
		}
		return c.list
	case "GETRANGE":
		value := c.getOrEmpty(key).value
		size := int64(len(value))
		return lua.LString(value[min(integer(vm, 3), size):min(integer(vm, 4)+1, size)])
	case "SET": // key value PX ms, and NX only for a key that was just seen missing
		e := c.getOrAdd(key)
		if value := vm.ToString(3); len(value) == len(e.value) {
			copy(e.value, value)
		} else {
			e.value = []byte(value)
		}
		c.expire(e, integer(vm, 5))
	case "SETRANGE": // within the value
		copy(c.getOrEmpty(key).value[integer(vm, 3):], vm.ToString(4))
	case "INCRBY":
		e := c.getOrEmpty(key)
		number, _ := strconv.ParseInt(string(e.value), 10, 64)
		e.value = strconv.AppendInt(e.value[:0], number+integer(vm, 3), 10)
	case "DEL", "UNLINK":
		c.keys.Remove(key)
	case "PEXPIRE":
		if e := c.get(key); e != nil {
			c.expire(e, integer(vm, 3))
		}
	case "ZADD":
		c.getOrAdd(key).set.add(member{vm.ToString(4), integer(vm, 3)})
	default:
		return c.runOnSet(vm, name, key)
	}
	return lua.LTrue
}

func (c *commands) runOnSet(vm *lua.LState, name, key string) lua.LValue {
	set := &c.getOrEmpty(key).set
	switch name {
	case "ZSCORE":
		if score, ok := set.scores[vm.ToString(3)]; ok {
			return lua.LNumber(score)
		}
		return lua.LFalse
	case "ZCOUNT":
		from, to := set.between(bound(vm, 3), bound(vm, 4))
		return lua.LNumber(to - from)
	case "ZRANGEBYSCORE":
		from, to := set.between(bound(vm, 3), bound(vm, 4))
		if vm.GetTop() > 4 { // LIMIT 0 count
			to = min(to, from+int(integer(vm, 7)))
		}
		names := vm.CreateTable(to-from, 0)
		for _, m := range set.members[from:to] {
			names.Append(lua.LString(m.name))
		}
		return names
	case "ZREVRANGE": // 0 0 WITHSCORES
		last, pair := set.members[len(set.members)-1], vm.CreateTable(2, 0)
		pair.Append(lua.LString(last.name))
		pair.Append(lua.LNumber(last.score))
		return pair
	case "ZREM":
		before := len(set.members)
		for i := 3; i <= vm.GetTop(); i++ {
			set.remove(vm.ToString(i))
		}
		if len(set.members) == 0 {
			c.keys.Remove(key)
		}
		return lua.LNumber(before - len(set.members))
	}
	vm.RaiseError("the in-memory store has no %s", name)
	return lua.LNil
}

func (c *commands) value(key string) lua.LValue {
	if e := c.get(key); e != nil {
		return lua.LString(e.value)
	}
	return lua.LFalse
}

func (c *commands) getOrEmpty(key string) *entry {
	if e := c.get(key); e != nil {
		return e
	}
	return new(entry)
}

func integer(vm *lua.LState, arg int) int64 {
	number, err := strconv.ParseInt(strings.TrimPrefix(vm.ToString(arg), "("), 10, 64)
	if err != nil {
		vm.ArgError(arg, err.Error())
	}
	return number
}

// bound reads an end of a range of scores. The scripts only ever leave the lower end open.
func bound(vm *lua.LState, arg int) int64 {
	switch text := vm.ToString(arg); {
	case text == "+inf":
		return math.MaxInt64
	case text[0] == '(':
		return integer(vm, arg) + 1
	}
	return integer(vm, arg)
}
