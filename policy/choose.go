package policy

import (
	"context"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/internal/adapter/admit"
	"github.com/redislimit/redislimit/internal/adapter/caller"
)

// ErrAmbiguousPath means that back ends disagree too much on what a path means
// for any route to be sure of it, as when it has a . or .. segment. The
// middleware answers 400.
var ErrAmbiguousPath error = admit.BadRequestError{Reason: "its path is ambiguous, as one with a . or .. segment is"}

var errNoIdentity error = caller.NoKeyError{Reason: "the caller is not authenticated"}

// A Call is what the rules read of a request, whatever its protocol.
type Call struct {
	Method, Host string
	// URL holds the path. It must not be nil.
	URL *url.URL
	// Peer is the other end of the connection.
	Peer netip.Addr
	// Header gives a header's values, as an http.Header does. It may be nil.
	Header interface{ Values(name string) []string }
}

// Choose returns what the rules charge for a call by the [Identity] in ctx, with
// plans and overrides applied and exemptions left out. An unlimited limit stays
// in, so that a ban reaches it. The caller may change the result.
//
// The error is [ErrAmbiguousPath], or wraps [ErrUnknownPlan] or
// httplimit.ErrNoKey. Rules that are all in shadow never return one.
func (r *Rules) Choose(ctx context.Context, c Call) ([]redislimit.Request, error) {
	uses, err := r.usesFor(&c)
	if len(uses) == 0 {
		return nil, err
	}
	from := sender{header: c.Header, identity: IdentityFromContext(ctx)}
	if c.Header == nil {
		from.header = caller.HTTPHeaders(nil)
	}
	from.client = r.proxies.Client(caller.Caller{Context: ctx, Peer: c.Peer.Unmap().WithZone(""), Headers: from.header})
	if from.isIn(&r.exempt) {
		return nil, nil
	}

	requests := make([]redislimit.Request, 0, len(uses))
	for i := range uses {
		request, err := uses[i].request(&from)
		switch {
		case err != nil && admit.CanRefuse(uses[i].Limit): // Trying a limit in shadow must break no client.
			return nil, err
		case request.Key != "":
			requests = addOnce(requests, request)
		}
	}
	if len(requests) > redislimit.MaxRequests { // The call met several routes.
		if r.refuses {
			return nil, ErrAmbiguousPath
		}
		requests = requests[:redislimit.MaxRequests]
	}
	return requests, nil
}

// A sender is all that a call's keys are made from.
type sender struct {
	client   caller.Client
	header   caller.Headers
	identity Identity
}

// isIn is false for a proxy that forwards for others without being trusted, or
// all its clients would share its exemption.
func (s *sender) isIn(exempt *networks) bool {
	return !s.client.Forwards && exempt.contain(s.client.Addr)
}

// request returns what u charges a sender. Its Key is empty if that is nothing.
func (u *Use) request(from *sender) (redislimit.Request, error) {
	if from.isIn(&u.exempt) {
		return redislimit.Request{}, nil
	}
	key, source, err := u.keyOf(from)
	if key == "" {
		return redislimit.Request{}, err
	}

	entry := key // in Overrides
	switch {
	case source == SourceIdentity:
		entry = u.unalias(key)
	case source == SourceIP && from.client.Forwards && u.Overrides[key].Algorithm() == redislimit.AlgorithmUnlimited:
		entry = "" // This is an exemption too.
	}
	if u.exemptKeys[entry] {
		return redislimit.Request{}, nil
	}
	plan, ok := u.rules.plan(from.identity.Plan)
	if !ok && (u.Source == SourceIdentity || len(u.Plans) > 0) {
		err = unknownPlan(from.identity.Plan)
	}
	return newRequest(key, u.pick(key, entry, plan), u.Cost), err
}

// keyOf returns the key that u counts a sender against, or "" to pass it over.
func (u *Use) keyOf(from *sender) (string, Source, error) {
	switch {
	case u.Source == SourceGlobal:
		return GlobalKey, u.Source, nil
	case u.Source == SourceIdentity && from.identity.Key != "":
		return IdentityKey(from.identity.Key), u.Source, nil
	case u.Source == SourceIdentity && u.Missing == MissingRefuse:
		return "", u.Source, errNoIdentity
	case u.Source == SourceHeader && (u.Missing == MissingRefuse || slices.ContainsFunc(from.header.Values(u.Header), notBlank)):
		key, err := u.headerKey(from.header)
		return key, u.Source, err
	case u.Missing == MissingSkip:
		return "", u.Source, nil
	default:
		key, err := from.client.Key()
		return key, SourceIP, err
	}
}

func notBlank(value string) bool { return strings.Trim(value, " \t") != "" }

// addOnce charges a key that two uses lead to only once, at the higher cost.
func addOnce(requests []redislimit.Request, request redislimit.Request) []redislimit.Request {
	for i := range requests {
		if requests[i].Key == request.Key && requests[i].Limit.Name() == request.Limit.Name() {
			requests[i].Cost = max(requests[i].Cost, request.Cost)
			return requests
		}
	}
	return append(requests, request)
}
