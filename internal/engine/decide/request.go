package decide

import (
	"fmt"
	"hash/maphash"
	"strings"
	"time"

	"github.com/redislimit/redislimit/internal/engine/algorithm"
	"github.com/redislimit/redislimit/internal/engine/script"
)

// A Request is what a call asks of one key, once it has been validated. Nothing changes it after that.
type Request struct {
	Tag   string
	Limit Limit // with the failure mode that applies
	Cost  int64
	Args  []int64 // the verb's
	Site  Site    // where it goes first
}

// A Result is what became of a request.
type Result struct {
	Answer     script.Answer
	Age        time.Duration // of an answer that was remembered or leased
	Err        error
	Site       Site
	MayHaveRun bool // in Redis, though no answer came
}

// A Site is where a request is decided.
type Site uint8

// The sites.
const (
	InShared   Site = iota // by Redis, or by memory if there is none
	InLocal                // by FailLocal
	Recalled               // by FailLocal, from Redis's last answer
	FailedOpen             // by FailOpen
	Stateless              // an unlimited, suspended or banned limit needs no state
)

// HasState reports whether a result from the site holds a script's answer.
func (s Site) HasState() bool { return s <= Recalled }

// Banned reports whether a ban refuses the request.
func (r *Request) Banned() bool { return r.Limit.BannedUntil != 0 }

// CheckSize refuses a cost that can never fit. A shadow limit reports that as any other refusal.
func (r *Request) CheckSize() error {
	if r.Cost <= r.Limit.Max || r.Site == Stateless || r.Limit.Shadow {
		return nil
	}
	return fmt.Errorf("%w: limit %q: cost is %d, want 0 to %d", ErrTooLarge, r.Limit.Name, r.Cost, r.Limit.Max)
}

// CanRefuse reports whether the request can hold its call back.
func (r *Request) CanRefuse() bool { return !r.Limit.Shadow && (!r.Limit.Unlimited || r.Banned()) }

// SpecAt is the limit that is in force at a site.
func (r *Request) SpecAt(at Site) algorithm.Spec {
	if at == InLocal {
		return r.Limit.Mode.share(r.Limit.Spec)
	}
	return r.Limit.Spec
}

// A StateID names what a key has used under a limit, whatever the limit's numbers.
type StateID struct {
	tag    string
	state  script.State
	member int64
}

// StateID names the request's state.
func (r *Request) StateID() StateID { return StateID{r.Tag, r.Limit.State(), r.Limit.MemberID} }

// KeyID is the StateID of the whole Redis key.
func (r *Request) KeyID() StateID { return StateID{tag: r.Tag, state: r.Limit.State()} }

var hashSeed = maphash.MakeSeed()

// Hash is a hash of StateID, and keyHash of KeyID. They are quicker to look up.
func (r *Request) Hash() uint64 { return r.keyHash() + uint64(r.Limit.MemberID) }

func (r *Request) keyHash() uint64 {
	const mixer = 0x9E3779B97F4A7C15
	rule := r.Limit.Algorithm.Rule(r.Limit.Spec)
	state := &rule.State
	hash := uint64(state.Period)*mixer + uint64(state.Precision<<1|script.Flag(r.Limit.Shadow))
	for _, short := range [...]string{state.Code, state.Zone} {
		for i := range len(short) {
			hash = hash*mixer + uint64(short[i])
		}
	}
	return (hash*mixer+maphash.String(hashSeed, r.Tag))*mixer + maphash.String(hashSeed, r.Limit.Name)
}

func (r *Request) sameAs(other *Request) bool { return r.Tag == other.Tag && r.Limit == other.Limit }

// detached returns a copy to keep. A key may be part of a much longer string, which it would keep alive.
func (r Request) detached() Request {
	r.Tag, r.Limit.Member = strings.Clone(r.Tag), strings.Clone(r.Limit.Member)
	return r
}

// Charged reports whether any units were charged or, by a Refund, given back.
func (r *Result) Charged() bool { return r.Answer.Units > 0 }

// Blocked reports whether the key was shut out at the time of the answer.
func (r *Result) Blocked() bool { return r.Answer.Blocked > r.Answer.At }

// usesUp reports whether the key has no room left under the request's limit.
func (r *Result) usesUp(req *Request) bool { return r.Answer.Report[0] >= req.Limit.Max }

// Fits reports whether the request alone would pass.
func Fits(req *Request, res *Result) bool {
	if res.Site.HasState() {
		return res.Answer.Fits
	}
	return !req.Limit.IsSuspended() && !req.Banned()
}

// Passes reports whether the request lets its call through.
func Passes(req *Request, res *Result) bool { return req.Limit.Shadow || Fits(req, res) }
