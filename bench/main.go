// Bench measures redislimit beside redis_rate and ulule/limiter on a real Redis,
// and prints Markdown tables.
//
//	go run .                  # the headline cells
//	go run . -run .           # every cell, in under 12 minutes
//	go run . -run main -alone -cpuprofile cpu.pprof
//
// It starts the redis-server on PATH, unless -redis names a server. The gateway
// cells need nginx and caddy on PATH. The cells are listed in cells.go.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"regexp"
	"runtime/pprof"
	"slices"
	"syscall"
	"time"
)

// A bench is one run: its settings, its servers and its output.
type bench struct {
	rounds    int
	roundTime time.Duration
	tunings   []tuning // the first is go-redis as shipped
	alone     bool
	servers   *servers
	out       io.Writer
}

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run() error {
	b := bench{tunings: tunings, out: os.Stdout}
	flag.IntVar(&b.rounds, "rounds", 5, "rounds for each limiter, interleaved; the tables give medians")
	flag.DurationVar(&b.roundTime, "time", 250*time.Millisecond, "length of a round")
	flag.BoolVar(&b.alone, "alone", false, "leave out the peers")
	pattern := flag.String("run", headline, "run the cells whose names match this `regexp`")
	list := flag.Bool("list", false, "print the name of every cell, and run none")
	url := flag.String("redis", "", "use the standalone server at this `URL`, where only the run's own keys are touched")
	profile := flag.String("cpuprofile", "", "write a CPU profile to this `file`; best with -alone")
	flag.Parse()

	if *list {
		for _, c := range cells {
			fmt.Println(c.name)
		}
		return nil
	}
	if b.rounds < 1 || b.roundTime <= 0 || flag.NArg() > 0 {
		return errors.New("-rounds and -time must be above 0, and there are no arguments but flags")
	}
	chosen, err := choose(*pattern)
	if err != nil {
		return err
	}
	if *profile != "" {
		file, err := os.Create(*profile)
		if err != nil {
			return err
		}
		defer file.Close()
		if err := pprof.StartCPUProfile(file); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	var owner program
	defer owner.cleanUp()
	if b.servers, err = newServers(&owner, *url); err != nil {
		return err
	}
	return b.run(ctx, chosen)
}

func choose(pattern string) ([]cell, error) {
	re, err := regexp.Compile(pattern)
	if err != nil {
		return nil, fmt.Errorf("-run: %w", err)
	}
	chosen := slices.DeleteFunc(slices.Clone(cells), func(c cell) bool { return !re.MatchString(c.name) })
	if len(chosen) == 0 {
		return nil, fmt.Errorf("no cell matches %q; -list names them", pattern)
	}
	return chosen, nil
}

// run prints the tables of the chosen cells. A cell that fails prints no
// figures, and the rest still run.
func (b *bench) run(ctx context.Context, chosen []cell) error {
	if err := b.printSetting(ctx); err != nil {
		return err
	}
	var failures []error
	var current *table
	start := time.Now()
	for _, c := range chosen {
		if current != c.table {
			current = c.table
			current.printHead(b.out)
		}
		rows, err := b.runCell(ctx, c)
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if err != nil {
			rows = []row{{c.name, err.Error()}}
			if !errors.Is(err, errSkipped) {
				failures = append(failures, fmt.Errorf("%s: %w", c.name, err))
			}
		}
		for _, r := range rows {
			r.print(b.out)
		}
	}
	fmt.Fprintf(b.out, "\nThe run took %v.\n", time.Since(start).Round(time.Second))
	return errors.Join(failures...)
}

func (b *bench) runCell(ctx context.Context, c cell) (rows []row, err error) {
	c.load = c.withDefaults()
	site, err := b.servers.site(c.place)
	if err != nil {
		return nil, err
	}
	m := &match{bench: b, cell: c, site: site}
	defer func() { err = errors.Join(err, m.close()) }()
	return c.table.measure(m, ctx)
}
