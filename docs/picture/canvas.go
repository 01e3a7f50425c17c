package main

import (
	"fmt"
	"strings"
	"time"
)

const (
	span   = 5 * time.Second
	column = 50 * time.Millisecond // calls within one are stacked
	left   = 200
	width  = 750
	dot    = 7

	up, down = -1, 1

	green = "#1a7f37"
	red   = "#cf222e"
	grey  = "#57606a"
)

// A canvas is an SVG image whose x axis is time.
type canvas struct{ strings.Builder }

func x(t time.Duration) int { return left + int(t*width/span) }

func newCanvas(height int) *canvas {
	c := new(canvas)
	fmt.Fprintf(c, "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 %d %d\" font-family=\"sans-serif\" font-size=\"13\">\n", left+width+20, height)
	c.WriteString("<rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n")
	for t := time.Duration(0); t <= span; t += time.Second {
		c.line(x(t), 10, x(t), height-28)
		c.text(x(t), height-10, `text-anchor="middle"`, t.String())
	}
	return c
}

func (c *canvas) finish() string { return c.String() + "</svg>\n" }

func (c *canvas) text(x, y int, style, text string) {
	fmt.Fprintf(c, "<text x=\"%d\" y=\"%d\" %s>%s</text>\n", x, y, style, text)
}

func (c *canvas) line(x1, y1, x2, y2 int) {
	fmt.Fprintf(c, "<path d=\"M%d %dL%d %d\" stroke=\"#d0d7de\"/>\n", x1, y1, x2, y2)
}

func (c *canvas) legend() {
	c.text(x(span)-8, 26, `text-anchor="end" fill="`+green+`"`, "● goes on")
	c.text(x(span)-8, 44, `text-anchor="end" fill="`+red+`"`, "○ refused")
}

// dots stacks calls up or down from the line at y.
func (c *canvas) dots(times []time.Duration, y, direction int, style string) {
	stacked := map[time.Duration]int{}
	for _, t := range times {
		t = t.Truncate(column)
		stacked[t]++
		fmt.Fprintf(c, "<circle cx=\"%d\" cy=\"%d\" r=\"2.7\" %s/>\n", x(t+column/2), y+direction*(stacked[t]*dot-2), style)
	}
}

func (c *canvas) row(y int, title, note string) {
	c.line(left, y, left+width, y)
	c.text(12, y-4, `font-weight="bold"`, title)
	c.text(12, y+14, `fill="`+grey+`"`, note)
}

// decisions draws a row with what became of a caller's calls.
func (c *canvas) decisions(y int, who *caller) {
	c.row(y, who.name, fmt.Sprintf("%d admitted, %d refused", len(who.admitted), len(who.refused)))
	c.dots(who.admitted, y, up, `fill="`+green+`"`)
	c.dots(who.refused, y, down, `fill="none" stroke="`+red+`"`)
}
