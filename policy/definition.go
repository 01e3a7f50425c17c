package policy

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/internal/adapter/admit"
)

// ErrUnknownPlan means that an [Identity] names a plan that the rules don't have.
// The error that wraps it names the plan. The middleware logs it and answers 500.
var ErrUnknownPlan = errors.New("policy: unknown plan")

// A Definition is an entry of the file's limits.
//
// The key of a fair_share limit is a member, and its pool's key is [GlobalKey].
// Its Plans and Overrides hold weights, beside a stand-in for the member.
type Definition struct {
	// Limit applies to every key that has no override or plan.
	Limit redislimit.Limit
	// Plans are the limits of the plans that change this one, by the plan's name.
	// Each is Unlimited, or shares its stored state with Limit.
	Plans map[string]redislimit.Limit
	// Overrides are the limits of single keys, by the key that the limiter is
	// given. They win over plans. An exempt key's is Unlimited.
	Overrides map[string]redislimit.Limit
	// Exempt are the clients that this limit passes over, whatever their key.
	Exempt []netip.Prefix
	// OnFailure is Limit's failure mode as the file spells it: "open", "closed"
	// or "local:N". It is empty if the limiter's mode applies.
	OnFailure string

	rules        *Rules
	exempt       networks          // Exempt, for look-ups
	exemptKeys   map[string]bool   // which of Overrides are exemptions
	aliases      map[string]string // from a key as the file writes it to its key in Overrides
	sources      sourceSet         // where the routes get this limit's keys
	holdsPermits bool
	weight       int // of a FairShare's members, unless a plan or an override has another
}

// HoldsPermits reports whether the limit, or one of its overrides, is a
// Concurrency limit: one that has to be told when a request ends.
func (d *Definition) HoldsPermits() bool { return d.holdsPermits }

// canRefuse reports whether any key's limit refuses calls by its own numbers.
func (d *Definition) canRefuse() bool {
	return admit.CanRefuse(d.Limit) || slices.ContainsFunc(slices.Collect(maps.Values(d.Overrides)), admit.CanRefuse)
}

// For returns the limit as it applies to key, the string that the limiter will
// be given: the key's override, Unlimited if the key is exempt, or else Limit.
// A FairShare has key as its member.
func (d *Definition) For(key string) redislimit.Limit { return d.forKey(key, "") }

// ForPlan is [Definition.For] for a key that is on a plan. Its error wraps
// [ErrUnknownPlan].
func (d *Definition) ForPlan(key, plan string) (redislimit.Limit, error) {
	declared, ok := d.rules.plan(plan)
	if !ok {
		return redislimit.Limit{}, unknownPlan(plan)
	}
	return d.forKey(key, declared), nil
}

// Request returns what the routes would charge for a key on a plan, at a cost of
// 1. It is for code outside HTTP and gRPC. An exempt key gets an Unlimited limit
// in shadow, which not even a ban refuses.
func (d *Definition) Request(key, plan string) (redislimit.Request, error) {
	if d.IsExempt(key) {
		return redislimit.Request{Key: key, Limit: redislimit.Unlimited(d.Limit.Name()).Shadow(), Cost: 1}, nil
	}
	limit, err := d.ForPlan(key, plan)
	return newRequest(key, limit, 1), err
}

// IsExempt reports whether the file exempts key from this limit, by itself or as
// an address in an exempt range.
func (d *Definition) IsExempt(key string) bool {
	if d.exemptKeys[d.unalias(key)] {
		return true
	}
	if d.rules == nil || !startsWithAddress(key) {
		return false
	}
	network, err := parseNetwork(key)
	return err == nil && (d.exempt.cover(network) || d.rules.exempt.cover(network))
}

func (d *Definition) forKey(key, plan string) redislimit.Limit {
	if d.IsExempt(key) {
		return redislimit.Unlimited(d.Limit.Name())
	}
	return d.pick(key, d.unalias(key), plan)
}

// unalias finds a key's entry in Overrides even if it is there under a hash. So
// what the file says of "acme" holds for code that passes "acme", whatever the
// routes count the limit by.
func (d *Definition) unalias(key string) string {
	if alias, ok := d.aliases[key]; ok {
		return alias
	}
	return key
}

// pick returns key's limit, given its entry in Overrides and its plan's name as
// it was declared.
func (d *Definition) pick(key, entry, plan string) redislimit.Limit {
	limit, ok := d.Overrides[entry]
	if !ok {
		limit, ok = d.Plans[plan]
	}
	if !ok {
		limit = d.Limit
	}
	if isPool(limit) {
		_, weight := limit.Member()
		return limit.For(key, cmp.Or(weight, d.weight))
	}
	return limit
}

func isPool(limit redislimit.Limit) bool { return limit.Algorithm() == redislimit.AlgorithmFairShare }

func newRequest(key string, limit redislimit.Limit, cost int64) redislimit.Request {
	if isPool(limit) {
		key = GlobalKey
	}
	return redislimit.Request{Key: key, Limit: limit, Cost: cost}
}

// plan returns a plan's name as it was declared. No plan is always valid.
func (r *Rules) plan(name string) (declared string, ok bool) {
	if name == "" {
		return "", true
	}
	declared, ok = r.planNames[strings.ToLower(strings.TrimSpace(name))]
	return declared, ok
}

func unknownPlan(name string) error {
	return fmt.Errorf("%w %.80q: it is missing from the rules' plans", ErrUnknownPlan, name)
}
