package main

import (
	"os"
	"path/filepath"
	"testing"
)

func TestThePicturesAreCurrent(t *testing.T) {
	for name, draw := range pictures {
		want, err := draw()
		if err != nil {
			t.Fatal(err)
		}
		if got, err := os.ReadFile(filepath.Join("..", name)); err != nil || string(got) != want {
			t.Errorf("docs/%s is out of date (%v); run: go run ./docs/picture", name, err)
		}
	}
}
