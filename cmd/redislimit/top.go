package main

import (
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"
)

const defaultRows = 20

func (a *app) topCommand() *cobra.Command {
	var rows uint
	cmd := &cobra.Command{
		Use:   "top LIMIT",
		Short: "List the keys nearest their limit",
		Long: `List the keys nearest their limit or, where its n is unknown, those that have used
most. It runs SCAN on every shard. The other commands take keys as it prints them.`,
		Example: `  redislimit top api
  redislimit top login -n 100 --json`,
		Args: namedArgs,
		RunE: a.inSession(func(ctx context.Context, s *session, args []string) (result, error) {
			return top(ctx, s, args[0], rows)
		}),
	}
	cmd.Flags().UintVarP(&rows, "count", "n", defaultRows, "how many keys to list, or 0 for all")
	return cmd
}

// A ranking is the keys nearest their limit, the nearest first.
type ranking struct {
	Limit string     `json:"limit"`
	Keys  []standing `json:"keys"`
	Notes noteList   `json:"notes"`
}

// top holds a page more than the rows asked for, however many keys there are.
func top(ctx context.Context, s *session, limitText string, rows uint) (result, error) {
	limit, err := s.limitName(limitText)
	if err != nil {
		return nil, err
	}
	r := ranking{Limit: limit, Keys: []standing{}}
	listed := map[stored]bool{} // A scan may repeat a key.
	err = s.scan(ctx, nil, limit, func(page []stored) error {
		found, err := s.standings(ctx, page)
		for _, st := range found {
			if st.inUse() && !listed[st.stored] {
				r.Keys, listed[st.stored] = append(r.Keys, st), true
				s.noteIfNotByRules(st)
			}
		}
		if rows > 0 && uint(len(r.Keys))/2 > rows {
			for _, st := range r.trim(rows) {
				delete(listed, st.stored)
			}
		}
		return err
	})
	if err == nil && len(r.Keys) == 0 {
		err = s.checkLimit(ctx, limit)
	}
	r.trim(rows)
	s.spellKeys(r.Keys, limit)
	r.Notes = s.notes
	return r, err
}

// trim sorts the keys, and returns those that it cuts.
func (r *ranking) trim(rows uint) (cut []standing) {
	slices.SortFunc(r.Keys, fullerFirst)
	if rows > 0 && uint(len(r.Keys)) > rows {
		r.Keys, cut = r.Keys[:rows], r.Keys[rows:]
	}
	return cut
}

func (r ranking) writeText(w io.Writer) {
	if len(r.Keys) == 0 {
		fmt.Fprintf(w, "No key has used any of limit %s.\n", r.Limit)
	} else {
		fmt.Fprintln(w, "KEY\tUSED\tRESETS IN\tSTATUS\tRULE")
	}
	for _, st := range r.Keys {
		fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%s\n", printable(st.Key), st.usage(), st.resetsIn(), st.status, st.describeLimit())
	}
	r.Notes.writeText(w)
}
