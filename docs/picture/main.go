// Picture draws the manual's pictures from a limiter's real decisions. Run it in the repository's root:
//
//	go run ./docs/picture
package main

import (
	"log"
	"os"
	"path/filepath"
)

// pictures are by the names of their files in docs.
var pictures = map[string]func() (string, error){
	"algorithms.svg": drawAlgorithms,
	"fairshare.svg":  drawFairShare,
}

func main() {
	for name, draw := range pictures {
		svg, err := draw()
		if err == nil {
			err = os.WriteFile(filepath.Join("docs", name), []byte(svg), 0o644)
		}
		if err != nil {
			log.Fatal(err)
		}
	}
}
