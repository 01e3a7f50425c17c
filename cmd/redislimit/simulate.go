package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/redislimit/redislimit/cmd/redislimit/internal/accesslog"
	"github.com/redislimit/redislimit/cmd/redislimit/internal/replay"
	"github.com/redislimit/redislimit/policy"
)

func (a *app) simulateCommand() *cobra.Command {
	var rows uint
	var fields []string
	cmd := &cobra.Command{
		Use:   "simulate LOG",
		Short: "Replay an access log through the rules",
		Long: `Replay an access log through the rules, on the log's own clock and with no Redis,
and show who would have been refused and when.

LOG is in common or combined format, or has a JSON object on each line. It may be
gzipped, and - is standard input. Limits that need more than the log has, such as
a header, are skipped and listed.

Caddy's JSON is read as it is. For other JSON, say where each value is with
--field NAME=PATH. A path is like user.id; a dot inside a key is written \.

  time, ip                 required
  method, uri, or request  required; request is like "GET /path HTTP/1.1"
  host                     for routes with a host
  identity, header:NAME    for limits that count by them
  plan                     the identity's plan
  cost, cost:LIMIT         the cost under every limit, or under one`,
		Example: `  redislimit simulate /var/log/nginx/access.log --rules rules.yaml
  zcat -f access.log.2.gz access.log.1 access.log | redislimit simulate - --json
  redislimit simulate caddy.log --field identity=user_id
  redislimit simulate app.log --field time=at,ip=peer,method=verb,uri=path \
    --field identity=tenant.id,plan=tenant.plan,cost:tokens=usage.total`,
		Args: namedArgs,
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.simulate(cmd.Context(), args[0], fields, rows)
		},
	}
	cmd.Flags().UintVarP(&rows, "count", "n", defaultRows, "how many refused clients to list, or 0 for all")
	cmd.Flags().StringSliceVar(&fields, "field", nil, "where a JSON log has a value, as `NAME=PATH`; repeat it, or use commas")
	return cmd
}

func (a *app) simulate(ctx context.Context, path string, fieldFlags []string, rows uint) error {
	rules, err := a.loadRules()
	if err != nil {
		return err
	}
	fields, err := parseLogFields(fieldFlags, rules)
	if err != nil {
		return usageErrorf("--field: %w", err)
	}
	size, err := logSize(path)
	if err != nil {
		return err
	}
	log := a.openLog(ctx, path)
	defer log.Close()

	progress := newProgress(a.stderr, log, size)
	report, err := replay.Run(ctx, rules, progress, fields, progress.show)
	progress.finish()
	if report != nil {
		if err := a.print(newSimulation(report, rows)); err != nil {
			return err
		}
	}
	switch {
	case err != nil:
		return fmt.Errorf("could not replay all of %s: %w", path, err)
	case len(report.UnseenFields) > 0:
		return fmt.Errorf("no line of %s has the field %s", path, strings.Join(report.UnseenFields, ", nor "))
	case report.Requests > 0:
		return nil
	case report.OtherMessages > 0:
		return fmt.Errorf("no line of %s is from Caddy's access log; for other JSON, name the fields with --field", path)
	case report.Unreadable.Count+report.Rejected.Count > 0:
		return fmt.Errorf("no line of %s could be replayed", path)
	}
	return nil
}

func parseLogFields(flags []string, rules *policy.Rules) (accesslog.Fields, error) {
	fields, err := accesslog.ParseFields(flags)
	for _, name := range fields.CostLimits() {
		if _, ok := rules.Definition(name); !ok {
			return fields, fmt.Errorf("cost:%s names no limit in the rules", name)
		}
	}
	return fields, err
}

// logSize is 0 for a pipe.
func logSize(path string) (int64, error) {
	if path == "-" {
		return 0, nil
	}
	info, err := os.Stat(path)
	if err != nil {
		return 0, err
	}
	if info.IsDir() {
		return 0, fmt.Errorf("%s is a directory, not a log", path)
	}
	return info.Size(), nil
}

// openLog returns a reader that fails as soon as ctx ends. Nothing interrupts a
// read of a terminal or a pipe, or the opening of a named pipe, so those are left
// to another goroutine.
func (a *app) openLog(ctx context.Context, path string) io.ReadCloser {
	reader, writer := io.Pipe()
	stop := context.AfterFunc(ctx, func() { writer.CloseWithError(ctx.Err()) })
	go func() {
		defer stop()
		writer.CloseWithError(a.copyLog(writer, path))
	}()
	return reader
}

func (a *app) copyLog(w io.Writer, path string) error {
	log := a.stdin
	if path != "-" {
		f, err := os.Open(path)
		if err != nil {
			return err
		}
		defer f.Close()
		log = f
	}
	_, err := io.Copy(w, log)
	return err
}
