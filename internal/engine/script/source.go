package script

import (
	"crypto/sha1"
	"encoding/hex"
	"fmt"
	"io/fs"
	"path"
	"strings"
)

// A Script is the files of scripts/, joined together.
type Script struct {
	Library string // only defines things, so it can be run once for many batches
	Driver  string // decides the batch in KEYS and ARGV
	Source  string // both
	SHA     string
}

// Load joins the files. Each algorithm's file becomes a branch of one Lua function, which the driver
// calls with the file's name, so a batch pays only for the algorithms that it uses.
func Load(files fs.FS) (*Script, error) {
	algorithms, err := fs.Glob(files, "scripts/*.lua")
	read := func(name string) string {
		text, readErr := fs.ReadFile(files, name)
		if readErr != nil {
			err = readErr
		}
		return string(text)
	}

	var library strings.Builder
	for _, name := range []string{"lib/codec", "lib/core", "lib/header"} {
		library.WriteString(read("scripts/" + name + ".lua"))
	}
	library.WriteString("local function algorithm(name)\n")
	for _, name := range algorithms {
		fmt.Fprintf(&library, "if name == '%s' then\n%send\n", strings.TrimSuffix(path.Base(name), ".lua"), read(name))
	}
	library.WriteString("end\n" + read("scripts/drivers/general.lua"))

	s := &Script{Library: library.String(), Driver: read("scripts/drivers/batch.lua")}
	s.Source = s.Library + s.Driver
	sum := sha1.Sum([]byte(s.Source))
	s.SHA = hex.EncodeToString(sum[:])
	return s, err
}
