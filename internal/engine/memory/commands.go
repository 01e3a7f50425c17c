package memory

import (
	"math"
	"strconv"
	"strings"

	"github.com/redislimit/redislimit/internal/engine/memory/lua"
)

// commands answers redis.call. It knows the commands that the scripts use, in the forms they use them.
type commands struct {
	transaction
	list lua.Table // the last TIME or MGET, which the scripts are done with before the next
}

func (c *commands) call(vm *lua.VM, args lua.Args) {
	if name := args[0].Text(); name == "TIME" {
		c.list.List = append(c.list.List[:0], lua.Number(0), lua.Number(c.now))
		vm.Push(c.list.Value())
	} else {
		vm.Push(c.run(name, args[1].Text(), args))
	}
}

// run takes all of redis.call's arguments, so args[2] is the first after the key.
func (c *commands) run(name, key string, args lua.Args) lua.Value {
	switch name {
	case "GET":
		return c.value(key)
	case "MGET":
		c.list.List = c.list.List[:0]
		for _, key := range args[1:] {
			c.list.List = append(c.list.List, c.value(key.Text()))
		}
		return c.list.Value()
	case "GETRANGE":
		value := c.getOrEmpty(key).value
		size := int64(len(value))
		return lua.String(string(value[min(integer(args[2]), size):min(integer(args[3])+1, size)]))
	case "SET": // key value PX ms, and NX only for a key that was just seen missing
		e := c.getOrAdd(key)
		if value := args[2].Text(); len(value) == len(e.value) {
			copy(e.value, value)
		} else {
			e.value = []byte(value)
		}
		c.expire(key, integer(args[4]))
	case "SETRANGE": // within the value
		copy(c.getOrEmpty(key).value[integer(args[2]):], args[3].Text())
	case "INCRBY":
		e := c.getOrEmpty(key)
		number, _ := strconv.ParseInt(string(e.value), 10, 64)
		e.value = strconv.AppendInt(e.value[:0], number+integer(args[2]), 10)
	case "DEL", "UNLINK":
		c.remove(key)
	case "PEXPIRE":
		c.expire(key, integer(args[2]))
	case "PTTL":
		return lua.Number(c.millisLeft(key))
	case "HSET":
		for i, h := 2, &c.getOrAdd(key).hash; i < len(args); i += 2 {
			h.set(args[i].Text(), args[i+1].Text())
		}
	case "HMGET", "HDEL", "HSCAN":
		return c.runOnHash(name, key, args)
	case "ZADD":
		c.getOrAdd(key).set.add(member{args[3].Text(), integer(args[2])})
	default:
		return c.runOnSet(name, key, args)
	}
	return lua.Bool(true)
}

func (c *commands) runOnSet(name, key string, args lua.Args) lua.Value {
	set := &c.getOrEmpty(key).set
	switch name {
	case "ZSCORE":
		if score, ok := set.scores[args[2].Text()]; ok {
			return lua.Number(score)
		}
		return lua.Bool(false)
	case "ZCOUNT":
		from, to := set.between(bound(args[2]), bound(args[3]))
		return lua.Number(to - from)
	case "ZRANGEBYSCORE":
		from, to := set.between(bound(args[2]), bound(args[3]))
		if len(args) > 4 { // LIMIT 0 count
			to = min(to, from+int(integer(args[6])))
		}
		var names []lua.Value
		for i := from; i < to; i++ {
			names = append(names, lua.String(set.at(i).name))
		}
		return lua.List(names...)
	case "ZREVRANGE": // 0 0 WITHSCORES
		last := set.at(set.len() - 1)
		return lua.List(lua.String(last.name), lua.Number(last.score))
	case "ZREM":
		before := set.len()
		for _, name := range args[2:] {
			set.remove(name.Text())
		}
		if set.len() == 0 {
			c.remove(key)
		}
		return lua.Number(before - set.len())
	}
	panic("the in-memory store has no " + name) // Lua gets it as an error.
}

func (c *commands) runOnHash(name, key string, args lua.Args) lua.Value {
	h := &c.getOrEmpty(key).hash
	var reply []lua.Value
	switch name {
	case "HMGET":
		for _, field := range args[2:] {
			if value, ok := h.values[field.Text()]; ok {
				reply = append(reply, lua.String(value))
			} else {
				reply = append(reply, lua.Bool(false))
			}
		}
		return lua.List(reply...)
	case "HSCAN": // key cursor COUNT n
		fields, next := h.scan(integer(args[2]), int(integer(args[4])))
		for _, field := range fields {
			reply = append(reply, lua.String(field), lua.String(h.values[field]))
		}
		return lua.List(lua.String(strconv.FormatInt(next, 10)), lua.List(reply...))
	}
	before := len(h.values)
	for _, field := range args[2:] {
		h.remove(field.Text())
	}
	if len(h.values) == 0 {
		c.remove(key)
	}
	return lua.Number(before - len(h.values))
}

func (c *commands) value(key string) lua.Value {
	if e := c.get(key); e != nil {
		return lua.String(string(e.value))
	}
	return lua.Bool(false)
}

func (c *commands) getOrEmpty(key string) *entry {
	if e := c.get(key); e != nil {
		return e
	}
	return new(entry)
}

func integer(arg lua.Value) int64 {
	number, err := strconv.ParseInt(strings.TrimPrefix(arg.Text(), "("), 10, 64)
	if err != nil {
		panic(err)
	}
	return number
}

// bound reads an end of a range of scores. The scripts only ever leave the lower end open.
func bound(arg lua.Value) int64 {
	switch text := arg.Text(); {
	case text == "+inf":
		return math.MaxInt64
	case text[0] == '(':
		return integer(arg) + 1
	}
	return integer(arg)
}
