// Command redislimit shows and changes what keys have used, sets overrides and bans, checks a rules file,
// tries it on an access log, and serves it to a gateway.
//
//	go install github.com/redislimit/redislimit/cmd/redislimit@latest
//	redislimit --help
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"
	_ "time/tzdata" // Quotas name zones, and small images have no zone files.

	"github.com/redis/go-redis/v9/logging"
)

func main() {
	logging.Disable() // The limiter reports an outage once; go-redis would for each dial.

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // A second signal ends the process at once.
	a := app{stdin: os.Stdin, stdout: os.Stdout, stderr: os.Stderr, getenv: os.Getenv}
	os.Exit(a.run(ctx, os.Args[1:]))
}
