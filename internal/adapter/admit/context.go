package admit

import (
	"context"

	"github.com/redislimit/redislimit"
)

// NewContext returns a context that carries a copy of d.
func NewContext(ctx context.Context, d *redislimit.Decision) context.Context {
	return &decisionContext{Context: ctx, decision: *d}
}

// FromContext returns the decision of the innermost [NewContext].
func FromContext(ctx context.Context) (*redislimit.Decision, bool) {
	d, ok := ctx.Value(decisionKey{}).(*redislimit.Decision)
	return d, ok
}

type decisionKey struct{}

// A decisionContext is context.WithValue and its value in one allocation.
type decisionContext struct {
	context.Context
	decision redislimit.Decision
}

func (c *decisionContext) Value(key any) any {
	if key == (decisionKey{}) {
		return &c.decision
	}
	return c.Context.Value(key)
}
