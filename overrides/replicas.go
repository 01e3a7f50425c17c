package overrides

import (
	"context"
	"strings"
	"time"

	"github.com/redislimit/redislimit"
)

const (
	markLife     = 10 * time.Second
	markInterval = 3 * time.Second
)

// A mark tells others that a store follows the overrides, and how far it has read.
type mark struct {
	text    string // the store's ID, a space, and the token of the last write that it has
	written time.Time
}

// renewMark writes the mark if it is out of date or getting old. A mark only informs, so a failure is left
// to the next poll.
func (s *Store) renewMark(ctx context.Context) {
	text := s.id + " " + s.caughtUp.Load().token
	if s.noMark || text == s.mark.text && time.Since(s.mark.written) < markInterval {
		return
	}
	if _, err := s.run(ctx, markScript, marksKey, s.mark.text, text, markLife.Milliseconds()); err == nil {
		s.mark = mark{text, time.Now()}
	}
}

func (s *Store) removeMark() {
	if s.mark.text != "" && *s.stale.Load() == nil {
		_, _ = s.run(context.Background(), markScript, marksKey, s.mark.text, "", 0) // Failing that, it expires.
	}
}

// Replicas counts the stores that follow the overrides.
type Replicas struct {
	// Following have read from Redis in the last ten seconds, and have not been closed.
	Following int
	// Current are those of them that have reported every change that this store has.
	Current int
}

// Replicas counts the stores on this Redis and prefix, this one included. Each reports a change within a
// second, so ask again until Current reaches Following.
func (s *Store) Replicas(ctx context.Context) (Replicas, error) {
	if s.closed.Load() {
		return Replicas{}, redislimit.ErrClosed
	}
	reply, err := s.run(ctx, marksScript, marksKey)
	if err != nil {
		return Replicas{}, err
	}
	marks, err := reply.StringSlice()
	if err != nil {
		return Replicas{}, unavailable(errBadReply)
	}
	tokenOf := map[string]string{} // A lost reply can leave a store two marks. The later one counts.
	for _, text := range marks {
		id, token, _ := strings.Cut(text, " ")
		tokenOf[id] = token
	}
	var tokens []any
	for _, token := range tokenOf {
		tokens = append(tokens, token)
	}

	if reply, err = s.run(ctx, versionsScript, overridesKey, tokens...); err != nil {
		return Replicas{}, err
	}
	versions, err := reply.Int64Slice()
	if err != nil || len(versions) != len(tokens) {
		return Replicas{}, unavailable(errBadReply)
	}
	replicas, own := Replicas{Following: len(tokens)}, s.caughtUp.Load()
	for i, version := range versions {
		if version >= own.version || tokens[i] == own.token {
			replicas.Current++
		}
	}
	return replicas, nil
}
