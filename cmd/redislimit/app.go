package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/redislimit/redislimit/internal/duration"
	"github.com/redislimit/redislimit/policy"
)

// An app is one run of the command: its surroundings, and the flags that all
// subcommands share.
type app struct {
	stdin          io.Reader
	stdout, stderr io.Writer
	getenv         func(string) string

	rulesFile string
	redisURL  string
	prefix    string
	timeout   durationFlag
	tls       tlsFiles
	json      bool
	plan      string
	member    string

	started bool // the command line was understood
	printed bool // stdout has its result
}

// run returns the exit code.
func (a *app) run(ctx context.Context, args []string) int {
	root := a.rootCommand()
	root.SetArgs(doubleDashes(root, args))
	root.SetOut(a.stdout)
	root.SetErr(a.stderr)
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return exitOK
	}
	if !a.started {
		err = usageError(err)
	}
	return a.fail(cmd, err)
}

func (a *app) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "redislimit",
		Short: "Inspect and change rate limits in Redis, and try or serve a rules file",
		Long: `Inspect and change rate limits in Redis, and try or serve a rules file.

Redis URLs:
  redis://user:password@host:6379/0            one server; rediss:// for TLS
  redis+cluster://host:6379?addr=host2:6379    a Cluster
  redis://host:26379?master_name=main          through Sentinel

Exit codes:
  0  done                          2  the command line is wrong
  1  a bad file, or another fault  3  Redis did not answer, or refused`,
		Example: `  redislimit check --rules rules.yaml
  redislimit simulate access.log.gz --rules rules.yaml

  export REDIS_URL=redis://localhost:6379 REDISLIMIT_RULES=rules.yaml
  redislimit show 203.0.113.9
  redislimit override set api acme 500 --for 7d
  redislimit ban 203.0.113.9 1h
  redislimit serve --listen 127.0.0.1:8080`,
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
		PersistentPreRun: func(cmd *cobra.Command, _ []string) {
			// These are not the flags' defaults, which help would print.
			if !cmd.Flags().Changed("rules") { // --rules= goes without the variable's.
				a.rulesFile = a.getenv("REDISLIMIT_RULES")
			}
			a.redisURL = cmp.Or(a.redisURL, a.getenv("REDIS_URL"))
			a.prefix = cmp.Or(a.prefix, a.getenv("REDISLIMIT_PREFIX"))
			a.started = true
		},
		RunE: needCommand,
	}
	flags := root.PersistentFlags()
	flags.StringVar(&a.rulesFile, "rules", "", "the rules `FILE` (or $REDISLIMIT_RULES)")
	flags.StringVar(&a.redisURL, "redis", "", "the Redis `URL` (or $REDIS_URL)")
	flags.StringVar(&a.prefix, "prefix", "", "the key `PREFIX` that your services use (or $REDISLIMIT_PREFIX; default rl)")
	flags.Var(&a.timeout, "timeout", "how long to wait for each reply from Redis (default 5s; for serve, 500ms)")
	flags.StringVar(&a.tls.ca, "tls-ca", "", "a PEM `FILE` of the authorities to trust for Redis")
	flags.StringVar(&a.tls.cert, "tls-cert", "", "a PEM `FILE` with the certificate to show Redis")
	flags.StringVar(&a.tls.key, "tls-key", "", "a PEM `FILE` with that certificate's key")
	flags.BoolVar(&a.json, "json", false, "write JSON")

	root.AddCommand(a.checkCommand(), a.showCommand(), a.peekCommand(), a.topCommand(), a.resetCommand(), a.blockCommand(),
		a.unblockCommand(), a.overrideCommand(), a.banCommand(), a.unbanCommand(), a.simulateCommand(), a.serveCommand())
	return root
}

func needCommand(cmd *cobra.Command, _ []string) error {
	cmd.PrintErr(cmd.UsageString())
	return usageErrorf("no command given")
}

func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(unknown)"
}

// doubleDashes turns -rules into --rules, since Go's own tools take either.
func doubleDashes(root *cobra.Command, args []string) []string {
	args = append([]string{}, args...) // Given nil, cobra would read os.Args.
	for i, arg := range args {
		if arg == "--" {
			break
		}
		flag, _, _ := strings.Cut(arg, "=")
		name, dashed := strings.CutPrefix(flag, "-")
		if dashed && (name == "help" || name == "version" || hasFlag(root, name)) {
			args[i] = "-" + arg
		}
	}
	return args
}

func hasFlag(cmd *cobra.Command, name string) bool {
	return cmd.Flag(name) != nil || slices.ContainsFunc(cmd.Commands(), func(sub *cobra.Command) bool { return hasFlag(sub, name) })
}

// namedArgs wants the arguments that the command's Use names. Those in brackets may be left out.
func namedArgs(cmd *cobra.Command, args []string) error {
	names := strings.Fields(cmd.Use)[1:]
	if len(args) > len(names) || len(args) < len(names)-strings.Count(cmd.Use, "[") {
		return fmt.Errorf("%s takes %s, and was given %s", cmd.Name(), cmp.Or(strings.Join(names, " "), "no arguments"), count(len(args), "argument"))
	}
	return nil
}

var errNoRules = usageErrorf("no rules file: give --rules FILE, or set REDISLIMIT_RULES")

func (a *app) loadRules() (*policy.Rules, error) {
	if a.rulesFile == "" {
		return nil, errNoRules
	}
	return policy.Load(a.rulesFile)
}

// A durationFlag is zero until it is set.
type durationFlag time.Duration

func (*durationFlag) Type() string { return "DURATION" }

func (f *durationFlag) String() string {
	if *f == 0 {
		return ""
	}
	return duration.Format(time.Duration(*f))
}

func (f *durationFlag) Set(text string) error {
	d, err := duration.Parse(text)
	*f = durationFlag(d)
	return err
}
