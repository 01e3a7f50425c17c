package redislimit

import (
	"sync"
	"sync/atomic"

	"github.com/redislimit/redislimit/internal/engine/script"
)

// A receipt is what Settle needs to know of an admitted request. Few are ever settled, so it lies in the
// Decision, all but one word: the copies of a Decision share a ledger, and so no correction counts twice.
type receipt struct {
	owner  *Limiter
	site   site
	cost   int64
	charge charge
	ledger *atomic.Pointer[ledger] // nil if there is nothing to settle
}

// A ledger is a request's charges, once it has been settled.
type ledger struct {
	mu      sync.Mutex
	cost    int64 // as last settled
	charges []charge
}

// A charge is some units, and what the script needs to tell how many of them still count.
type charge struct {
	units     int64 // that still stand
	at, epoch int64 // at is 0 for units that can't go back
	report    script.Report
	site      site
	doubtful  bool // it is local, and its call may have run in Redis too
	hasTurn   bool // later calls were given their times by it
	// returned counts the units that the script took back. Requests that were charged as one share it.
	returned *atomic.Int64
}

func chargeOf(req *request, res *result, units int64) charge {
	_, paced := req.limit.algorithm.(pacer)
	return charge{units: units, at: res.answer.At, epoch: res.answer.Epoch, report: res.answer.Report, site: res.site, doubtful: res.mayHaveRun, hasTurn: paced}
}

// bill records in d that a call for some units went through, and what it was charged.
func (l *Limiter) bill(d *Decision, req *request, res *result, asked int64) {
	r, units := &d.receipt, min(asked, req.cost)
	r.owner, r.site, r.ledger = l, res.site, newLedgerPlace()
	if res.charged() {
		units = min(units, res.answer.Units)
		r.charge = chargeOf(req, res, units)
	} else if d.Shadowed {
		units, r.site = 0, failedOpen
	}
	d.Cost, r.cost = units, units
}

func (r *receipt) open() *ledger {
	if r.ledger.Load() == nil {
		r.ledger.CompareAndSwap(nil, &ledger{cost: r.cost, charges: []charge{r.charge}})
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
