package replay

import (
	"cmp"
	"context"
	"hash/fnv"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/cmd/redislimit/internal/accesslog"
	"github.com/redislimit/redislimit/internal/adapter/caller"
	"github.com/redislimit/redislimit/policy"
)

// A call is a line that is ready for the limiter.
type call struct {
	at      time.Time
	line    int
	addr    netip.Addr // the client's, or a stand-in for its name
	name    string     // the client's host name, if the log has no address
	charges []redislimit.Request

	refused   bool
	overLimit uint64 // a bit for each charge that didn't fit, in shadow or not
}

// newCall asks the rules what they charge for an entry. The error is theirs, for
// a request that they would reject whatever it has used.
func newCall(ctx context.Context, rules *policy.Rules, e *accesslog.Entry) (*call, error) {
	c := &call{at: e.Time, line: e.Line, addr: e.Addr}
	if !c.addr.IsValid() {
		c.name = strings.Clone(strings.ToLower(e.Client))
		c.addr = standIn(c.name)
	}
	if e.Identity != "" || e.Plan != "" {
		// The clone keeps a held call from holding its whole line.
		ctx = policy.WithIdentity(ctx, policy.Identity{Key: strings.Clone(e.Identity), Plan: e.Plan})
	}
	header := caller.HTTPHeaders(e.Header)
	charges, err := rules.Choose(ctx, policy.Call{Method: e.Method, Host: cmp.Or(e.URL.Host, e.Host), URL: e.URL, Peer: c.addr, Header: header})
	if e.Header != nil {
		proxies := caller.Proxies{Trusted: rules.TrustedProxies()}
		c.addr = proxies.Client(caller.Caller{Context: ctx, Peer: c.addr.Unmap(), Headers: header}).Addr
	}
	c.charges = applyCosts(charges, e.Costs)
	return c, err
}

// standIn gives a client that was logged by name a /64 of its own, in the
// private range fd00::/8.
func standIn(hostName string) netip.Addr {
	hash := fnv.New64a()
	hash.Write([]byte(hostName))
	var addr [16]byte
	copy(addr[:], hash.Sum(nil))
	addr[0] = 0xfd
	return netip.AddrFrom16(addr)
}

// applyCosts replaces the rules' costs with those that the log has. A limit's own
// cost wins over the one for all limits, and a cost of 0 leaves the limit out.
func applyCosts(charges []redislimit.Request, costs []accesslog.Cost) []redislimit.Request {
	if len(costs) == 0 {
		return charges
	}
	for i := range charges {
		for _, cost := range costs {
			if strings.EqualFold(cost.Limit, charges[i].Limit.Name()) {
				charges[i].Cost = cost.Units
				break
			}
			if cost.Limit == "" {
				charges[i].Cost = cost.Units
			}
		}
	}
	return slices.DeleteFunc(charges, func(charge redislimit.Request) bool { return charge.Cost == 0 })
}

// client says whom a charge counted against, in words that the other commands
// take as a key. A limit that everyone shares is reported by address.
func (c *call) client(def *policy.Definition, charge *redislimit.Request) string {
	member, _ := charge.Limit.Member()
	key, address := cmp.Or(member, charge.Key), caller.AddrKey(c.addr)
	if key == address || key == policy.GlobalKey {
		return cmp.Or(c.name, address)
	}
	return def.Spell(key)
}
