package redislimit

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"math"
	"time"

	"github.com/redislimit/redislimit/internal/engine/algorithm"
	"github.com/redislimit/redislimit/internal/engine/script"
)

const (
	heaviest = 1000
	// reservedPart says that an eighth of the burst is only for members whose level is 0.
	reservedPart = 8
)

// FairShare is one [TokenBucket], the pool, whose rate is shared out among members. The key names the
// pool, and every call names its member with [Limit.For].
//
// A member that is alone gets the whole rate, one that asks for less than its share gets all that it asks
// for, and the rest split what is left by weight, however hard each calls. Part of the burst is kept for
// newcomers. Shares hold while the burst is at least twice the busy members' weights times the largest
// cost. Each new name gets a share, so members must be authenticated.
//
// Remaining, RetryAfter, blocks and penalties are the member's. Used and ResetAfter are the pool's.
func FairShare(name string, n int64, per time.Duration, burst int64) Limit {
	return newLimit(name, &theFairShare, algorithm.Spec{N: n, Max: burst, Per: per})
}

// For returns a [FairShare] as one member uses it, with a weight from 1 to 1,000. An [Unlimited] limit
// stays unlimited.
func (l Limit) For(member string, weight int) Limit {
	// Redis knows a member by 53 bits of a hash, which Lua holds exactly. 0 is the whole pool.
	sum := sha256.Sum256([]byte(member))
	l.def.Member, l.def.MemberID = member, max(int64(binary.BigEndian.Uint64(sum[:])>>11), 1)
	l.def.Weight = int32(clamp(weight, math.MinInt32, math.MaxInt32))
	return l
}

// WholePool returns a [FairShare] for Peek, Scan and Reset of the pool itself, with all its members.
func (l Limit) WholePool() Limit {
	l.def.Member, l.def.MemberID, l.def.Weight = "", 0, 1
	return l
}

// Member returns what [Limit.For] was given, or "" and 0.
func (l Limit) Member() (member string, weight int) {
	if l.def.MemberID == 0 {
		return "", 0
	}
	return l.def.Member, int(l.def.Weight)
}

func (l *Limit) checkMember() error {
	switch {
	case l.def.MemberID == 0 && l.def.Weight == 0:
		return nil
	case l.def.Algorithm != &theFairShare && !l.def.Unlimited:
		return errors.New("For and WholePool are only for a FairShare")
	case l.def.MemberID != 0 && l.def.Member == "":
		return errors.New("the member is empty, want at least 1 byte")
	}
	return checkCount("weight", int64(l.def.Weight), 1, heaviest)
}

// AlgorithmFairShare is the kind of a [FairShare].
const AlgorithmFairShare Algorithm = "fair_share"

var fairShareFile = &script.File{Name: "fairshare"}

type fairShare struct{ draining }

var theFairShare fairShare

func (*fairShare) ID() string { return string(AlgorithmFairShare) }

func (*fairShare) CheckCall(l algorithm.Spec, wholeKey bool) error {
	if l.MemberID != 0 || wholeKey && l.Weight != 0 {
		return nil
	}
	return errors.New("a FairShare needs a member: call For, or WholePool for Peek, Scan and Reset")
}

func (*fairShare) Rule(l algorithm.Spec) script.Rule {
	per := script.Micros(l.Per)
	return script.Rule{
		File: fairShareFile, State: script.State{Code: "p", Period: per},
		Numbers: [4]int64{max(l.N, 1), per, l.MemberID, int64(l.Weight)},
	}
}

func (*fairShare) RefundArgs(_ algorithm.Spec, c algorithm.Charge, _ int64) []int64 {
	return []int64{c.Epoch, c.At, c.Units}
}

func (*fairShare) Explain(l algorithm.Spec, at int64, r script.Report, cost int64) algorithm.Outlook {
	o := theTokenBucket.Explain(l, at, r, cost)
	if l.MemberID == 0 {
		return o
	}
	const one = 1 << 48
	s := share{bucketIn(l, &r), l.Max - l.Max/reservedPart, int64(l.Weight), float64(r[3]-one+r[0]) + float64(r[4])/one}
	calls := script.Flag(s.level == 0)
	if slack := s.slack(); slack >= 0 {
		calls = slack/(s.weight+1) + 1
	}
	if calls == 0 && cost > 0 {
		o.UntilFits = max(o.UntilFits, s.untilSlack(0))
	}
	// There is one more call's room once both the pool and the member have it.
	o.Room = min(calls, o.Room)
	room, slack := max(o.Room, 0), max(o.Room, 0)*(s.weight+1)
	if o.UntilRefill = s.pool.untilLevel(max(l.Max-room-1, 0)); room == l.Max || slack > s.weight*s.shared {
		o.UntilRefill = 0
	} else if room == calls {
		o.UntilRefill = max(o.UntilRefill, s.untilSlack(slack))
	}
	return o
}

// A share is a pool as one member sees it.
type share struct {
	pool           bucket
	shared, weight int64
	level          float64 // the member's
}

// slack is how far the member's level is below its weight times the pool's room.
func (s share) slack() int64 {
	return s.weight*(s.shared-s.pool.whole) - int64(math.Ceil(float64(s.weight)*float64(s.pool.fraction)/float64(s.pool.per)+s.level))
}

// untilSlack is how long the slack takes to grow to a value, if nobody calls.
func (s share) untilSlack(slack int64) time.Duration {
	if s.slack() >= slack {
		return 0
	}
	// The pool must drain this far even if the member's level is 0 by then.
	p, weight := s.pool, s.weight
	scaled := bucket{p.whole*weight + p.fraction*weight/p.per, p.fraction * weight % p.per, p.rate * weight, p.per}
	wait := scaled.untilLevel(weight*s.shared - slack)
	if s.level == 0 {
		return wait
	}
	// While the pool drains from one level to another, the slack grows by weight * shared * log(their ratio).
	level, shared := float64(p.whole)+float64(p.fraction)/float64(p.per), float64(s.shared)
	from := min(level, shared)
	missing := (s.level+float64(slack))/float64(weight) - (shared - from)
	drained := level - from - from*math.Expm1(-missing/shared)
	waitMicros := min(math.Ceil(drained*float64(p.per)/float64(p.rate)), float64(script.Micros(script.Century)))
	return max(wait, clamp(time.Duration(waitMicros)*time.Microsecond, time.Microsecond, p.untilLevel(0)))
}
