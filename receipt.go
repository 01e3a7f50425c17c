package redislimit

import (
	"sync"
	"sync/atomic"

	"github.com/redislimit/redislimit/internal/engine/decide"
)

// A receipt is what Settle needs to know of an admitted request. Few are ever settled, so it lies in the
// Decision, all but one word: the copies of a Decision share a ledger, and so no correction counts twice.
type receipt struct {
	owner  *Limiter
	site   decide.Site
	cost   int64
	charge decide.Charge
	ledger *atomic.Pointer[ledger] // nil if there is nothing to settle
}

// A ledger is a request's charges, once it has been settled.
type ledger struct {
	mu      sync.Mutex
	cost    int64 // as last settled
	charges []decide.Charge
}

// bill records in d that a call for some units went through, and what it was charged.
func (l *Limiter) bill(d *Decision, req *decide.Request, res *decide.Result, asked int64) {
	r, units := &d.receipt, min(asked, req.Cost)
	r.owner, r.site, r.ledger = l, res.Site, newLedgerPlace()
	if res.Charged() {
		units = min(units, res.Answer.Units)
		r.charge = decide.ChargeOf(req, res, units)
	} else if d.Shadowed {
		units, r.site = 0, decide.FailedOpen
	}
	d.Cost, r.cost = units, units
}

func (r *receipt) open() *ledger {
	if r.ledger.Load() == nil {
		r.ledger.CompareAndSwap(nil, &ledger{cost: r.cost, charges: []decide.Charge{r.charge}})
	}
	return r.ledger.Load()
}

// Every admitted call needs a place for a ledger, so they are allocated many at a time.
type ledgerShelf struct{ free []atomic.Pointer[ledger] }

var ledgerShelves = sync.Pool{New: func() any { return new(ledgerShelf) }}

func newLedgerPlace() *atomic.Pointer[ledger] {
	const places = 32
	shelf := ledgerShelves.Get().(*ledgerShelf)
	if len(shelf.free) == 0 {
		shelf.free = make([]atomic.Pointer[ledger], places)
	}
	place := &shelf.free[0]
	shelf.free = shelf.free[1:]
	ledgerShelves.Put(shelf)
	return place
}
