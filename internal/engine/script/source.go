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

	core := read("scripts/lib/codec.lua") + read("scripts/lib/core.lua") + "local function algorithm(name)\n"
	for _, name := range algorithms {
		core += fmt.Sprintf("if name == '%s' then\n%send\n", strings.TrimSuffix(path.Base(name), ".lua"), read(name))
	}
	core += "end\n"
	slowPath := read("scripts/lib/header.lua") + read("scripts/drivers/run.lua")
	single, batch := read("scripts/drivers/single.lua"), read("scripts/drivers/batch.lua")

	s := &Script{Library: core + slowPath, Driver: single + batch, Source: core + single + slowPath + batch}
	sum := sha1.Sum([]byte(s.Source))
	s.SHA = hex.EncodeToString(sum[:])
	return s, err
}
