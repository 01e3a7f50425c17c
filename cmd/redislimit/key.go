package main

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/internal/adapter/admit"
	"github.com/redislimit/redislimit/internal/duration"
	"github.com/redislimit/redislimit/policy"
)

const keyHelp = `

KEY is an address or an API key, whichever the routes count the limit by, or a
key as top prints it. Put -- before a KEY that starts with a dash.`

func (a *app) peekCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "peek LIMIT KEY",
		Short: "Show what a key has left",
		Long:  "Show what a key has left, without charging it." + keyHelp,
		Example: `  redislimit peek login 203.0.113.9
  redislimit peek api "$API_KEY" --json`,
		Args: namedArgs,
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.onKey(cmd.Context(), args[0], args[1], "", nil)
		},
	}
}

func (a *app) resetCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "reset LIMIT KEY",
		Short:   "Give a key its full allowance back, and lift any block",
		Long:    "Give a key its full allowance back, and lift any block or penalty." + keyHelp,
		Example: "  redislimit reset login 203.0.113.9",
		Args:    namedArgs,
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.onKey(cmd.Context(), args[0], args[1], "Reset.", func(c connection, key string, limit redislimit.Limit) error {
				return c.Reset(cmd.Context(), key, limit)
			})
		},
	}
}

func (a *app) blockCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "block LIMIT KEY DURATION",
		Short: "Refuse a key for a while",
		Long: `Refuse a key for a while, on the routes that use the limit. DURATION is like
90s, 1h30m or 7d. A longer block stays as it is; reset lifts one.` + keyHelp,
		Example: `  redislimit block guest 203.0.113.9 1h
  redislimit block api "$API_KEY" 7d`,
		Args: namedArgs,
		RunE: func(cmd *cobra.Command, args []string) error {
			d, err := duration.Parse(args[2])
			if err != nil {
				return usageError(err)
			}
			return a.onKey(cmd.Context(), args[0], args[1], "Blocked.", func(c connection, key string, limit redislimit.Limit) error {
				if !admit.CanRefuse(limit) {
					return fmt.Errorf("a block would do nothing: for this key, limit %q is exempt, unlimited or in shadow", limit.Name())
				}
				return c.Block(cmd.Context(), key, limit, d)
			})
		},
	}
}

// onKey makes a change, if there is one, and then shows where the key stands.
func (a *app) onKey(ctx context.Context, limitName, keyText, done string, change func(connection, string, redislimit.Limit) error) error {
	def, err := a.loadLimit(limitName)
	if err != nil {
		return err
	}
	key, err := def.Key(keyText)
	if err != nil {
		return usageError(err)
	}
	conn, err := a.connect(ctx, commandTimeout)
	if err != nil {
		return err
	}
	defer conn.close()

	limit := def.For(key)
	if change != nil {
		if err := change(conn, key, limit); err != nil {
			return err
		}
	}
	d, err := conn.Peek(ctx, key, limit)
	if err != nil {
		return err
	}
	return a.print(keyResult{newStanding(def, d), done})
}

// A standing is where a key stands against its limit.
type standing struct {
	Limit             string  `json:"limit"`
	Meaning           string  `json:"meaning"`
	Key               string  `json:"key"`
	Allowed           bool    `json:"allowed"`
	Blocked           bool    `json:"blocked"`
	Shadowed          bool    `json:"shadowed"`
	Unlimited         bool    `json:"unlimited"`
	Remaining         int64   `json:"remaining"`
	Max               int64   `json:"max"`
	RetryAfterSeconds float64 `json:"retry_after_seconds"`
	ResetAfterSeconds float64 `json:"reset_after_seconds"`

	retryAfter, resetAfter time.Duration
}

func newStanding(def *policy.Definition, d redislimit.Decision) standing {
	return standing{
		Limit:             def.Limit.Name(),
		Meaning:           meaning(d.Limit),
		Key:               def.Spell(d.Key),
		Allowed:           d.Allowed,
		Blocked:           d.Blocked,
		Shadowed:          d.Shadowed,
		Unlimited:         d.Limit.Algorithm() == redislimit.AlgorithmUnlimited,
		Remaining:         d.Remaining,
		Max:               d.Limit.Max(),
		RetryAfterSeconds: d.RetryAfter.Seconds(),
		ResetAfterSeconds: d.ResetAfter.Seconds(),
		retryAfter:        d.RetryAfter,
		resetAfter:        d.ResetAfter,
	}
}

func (s standing) status() string {
	switch {
	case s.Blocked:
		return "blocked for " + duration.Format(s.retryAfter)
	case !s.Allowed:
		return "refused for " + duration.Format(s.retryAfter)
	case s.Shadowed:
		return "over the limit, which is in shadow"
	default:
		return "allowed"
	}
}

type keyResult struct {
	standing
	done string
}

func (r keyResult) writeText(w io.Writer) {
	if r.done != "" {
		fmt.Fprintln(w, r.done)
	}
	fmt.Fprintf(w, "limit\t%s: %s\nkey\t%s\nstatus\t%s\n", r.Limit, r.Meaning, printable(r.Key), r.status())
	if !r.Unlimited {
		fmt.Fprintf(w, "remaining\t%d of %d\n", r.Remaining, r.Max)
	}
	if r.resetAfter > 0 {
		fmt.Fprintf(w, "resets in\t%s\n", duration.Format(r.resetAfter))
	}
}
