package overrides

import (
	"context"
	_ "embed" // for the scripts
	"errors"
	"fmt"

	"github.com/redis/go-redis/v9"

	"github.com/redislimit/redislimit"
)

var (
	//go:embed scripts/layout.lua
	layoutSource string
	//go:embed scripts/read.lua
	readSource string
	//go:embed scripts/write.lua
	writeSource string
	//go:embed scripts/versions.lua
	versionsSource string
	//go:embed scripts/mark.lua
	markSource string
	//go:embed scripts/marks.lua
	marksSource string

	readScript     = redis.NewScript(layoutSource + readSource)
	writeScript    = redis.NewScript(layoutSource + writeSource)
	versionsScript = redis.NewScript(layoutSource + versionsSource)
	markScript     = redis.NewScript(layoutSource + markSource)
	marksScript    = redis.NewScript(layoutSource + marksSource)
)

// The store's keys follow the prefix. They have no braces, and every key of a limiter has. Each script
// uses only one of them, so it runs on any topology, and while its slot is moving.
const (
	overridesKey = ":overrides"
	marksKey     = ":followers"
)

var errBadReply = errors.New("the reply is not the script's")

// run returns by ctx and by the timeout, even if the client doesn't.
func (s *Store) run(ctx context.Context, script *redis.Script, key string, args ...any) (*redis.Cmd, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	trip, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	replies := make(chan *redis.Cmd, 1)
	var client redis.Scripter = s.client
	if key == overridesKey {
		client = s.home.route(s.client, s.prefix+key)
	}
	go func() { replies <- script.Run(trip, client, []string{s.prefix + key}, args...) }()

	var cause error
	select {
	case reply := <-replies:
		if cause = reply.Err(); cause == nil {
			return reply, nil
		}
	case <-trip.Done():
		cause = fmt.Errorf("no answer within %v", s.timeout)
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	s.home.forgetIfRemoved(cause)
	// Left alone, go-redis can go on dialling a failed primary for a minute.
	if cluster, ok := s.client.(interface{ ReloadState(context.Context) }); ok {
		cluster.ReloadState(context.Background())
	}
	return nil, unavailable(cause)
}

func unavailable(cause error) error { return fmt.Errorf("%w: %w", redislimit.ErrUnavailable, cause) }

// A replyReader takes a reply's values in turn. It notes one that is missing or of another type.
type replyReader struct {
	values []any
	failed bool
}

func next[T any](r *replyReader) (value T) {
	ok := len(r.values) > 0
	if ok {
		value, ok = r.values[0].(T)
		r.values = r.values[1:]
	}
	r.failed = r.failed || !ok
	return value
}

func (r *replyReader) strings() []string {
	list := replyReader{values: next[[]any](r)}
	texts := make([]string, len(list.values))
	for i := range texts {
		texts[i] = next[string](&list)
	}
	r.failed = r.failed || list.failed
	return texts
}
