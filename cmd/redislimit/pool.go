package main

import (
	"cmp"
	"context"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/policy"
)

// A FairShare is stored under its pool's key, and Redis knows its members only by a hash. So SCAN finds
// pools, and a member comes from --member or from the rules, where a use's key is one.

var errNeedsMember = usageErrorf("a fair share's blocks are its members': give the pool as KEY and --member NAME, or give the rules")

func isPool(limit redislimit.Limit) bool { return limit.Algorithm() == redislimit.AlgorithmFairShare }

// client is the key by which the rules know a state.
func (st stored) client() string { return cmp.Or(st.member, st.key) }

// withoutWholePools is for blocks, which a pool doesn't have. It fails if that leaves nothing.
func withoutWholePools(found []standing) ([]standing, error) {
	rest := filter(found, func(st standing) bool { return !st.pool || st.member != "" })
	if len(rest) == 0 && len(found) > 0 {
		return nil, errNeedsMember
	}
	return rest, nil
}

// narrow returns a limit as it reaches a state: for one member, or for a whole pool.
func (s *session) narrow(limit redislimit.Limit, st stored) redislimit.Limit {
	switch {
	case !isPool(limit):
		return limit
	case st.member == "":
		return limit.WholePool()
	}
	weight := 1
	if def := s.definition(limit.Name()); def != nil {
		req, _ := def.Request(st.member, s.plan) // The plan has been checked.
		_, weight = req.Limit.Member()
	}
	return limit.For(st.member, max(weight, 1))
}

// memberKey returns the member that --member names.
func (s *session) memberKey(limit string) (string, error) {
	spellings, err := spellingsOf(s.member, s.keyReader(limit))
	if err != nil {
		return "", err
	}
	return spellings[0].full, nil
}

// ownPlace returns where the rules keep the count of one of a subject's keys.
func (s *session) ownPlace(sub subject, key string, def *policy.Definition) stored {
	own := stored{key: key, state: s.ownState(key, def.Limit.Name())}
	switch {
	case !isPool(def.Limit):
	case sub.member != "":
		own.member = sub.member
	case key != policy.GlobalKey:
		own.key, own.member = policy.GlobalKey, sub.full[key]
	}
	return own
}

// noteSecretMembers tells of pools that refuse a key which can't be printed.
func (s *session) noteSecretMembers(ctx context.Context, sub subject) error {
	var members []stored
	for _, def := range s.definitionsFor(sub) {
		for _, key := range sub.secrets {
			if own := s.ownPlace(sub, key, def); own.member != "" && own.state != "" {
				members = append(members, own)
			}
		}
	}
	found, err := s.standings(ctx, members)
	for _, st := range filter(found, standing.isRefused) {
		s.note("As a member of limit %s, the key is %s.", st.Limit, st.status)
	}
	return err
}
