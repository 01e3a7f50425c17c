package script

import (
	"cmp"
	"crypto/sha1"
	"encoding/hex"
	"io/fs"
	"slices"
)

// A Script is a driver, joined to the algorithms that it runs.
type Script struct {
	Index   int    // from 0 to Count-1
	Library string // defines decide(keys, input, output)
	Source  string // the library, and the lines that call it in Redis
	SHA     string
}

// Count is the number of scripts in a Set.
const Count = len(algorithms)

// A Set holds the general script, and then each File's plain one.
type Set [Count]Script

const general File = 0

// An algorithm's usual case, if it has one, and the file with its methods.
var algorithms = [...]struct{ usual, full string }{
	Bucket:  {"tokenbucket", "tokenbucket_full"},
	Fixed:   {"fixed", "fixed_full"},
	Sliding: {"", "sliding"},
	Permits: {"", "concurrency"},
}

// Load joins the files of scripts/ into scripts. Redis runs a script's whole text on every call, so what
// a call may not need is wrapped in a function.
func Load(files fs.FS) (*Set, error) {
	var firstErr error
	read := func(names ...string) (text string) {
		for _, name := range slices.DeleteFunc(names, func(name string) bool { return name == "" }) {
			file, err := fs.ReadFile(files, "scripts/"+name+".lua")
			text, firstErr = text+string(file), cmp.Or(firstErr, err)
		}
		return text
	}

	var set Set
	add := func(file File, body string) {
		library := read("codec", "common") + body
		source := library + read("main")
		sha := sha1.Sum([]byte(source))
		set[file] = Script{Index: int(file), Library: library, Source: source, SHA: hex.EncodeToString(sha[:])}
	}
	var definitions string
	for file := Bucket; int(file) < Count; file++ {
		usual, full := algorithms[file].usual, algorithms[file].full
		add(file, read(usual)+"local function inFull()\n"+read("state", full, "serve")+"return serve\nend\n"+read("plain"))
		definitions += "function()\nlocal configure, load, store\n" + read(usual, full) + "return configure, algorithm\nend,\n"
	}
	add(general, read("state")+"local definitions = {\n"+definitions+"}\n"+read("general"))
	return &set, firstErr
}
