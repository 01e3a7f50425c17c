package redistest

import (
	"context"
	"fmt"
	"slices"
)

// A Migration is a slot on its way from one primary to another. Until Finish,
// From serves the keys that it still has and answers ASK for the others.
type Migration struct {
	// Slot is the slot that moves.
	Slot int
	// From and To are the slot's old and new primaries.
	From, To *Server

	cluster *Cluster
}

// BeginMigration starts to move the slot of key to another primary. It moves
// no key yet.
func (c *Cluster) BeginMigration(t TB, key string) *Migration {
	t.Helper()
	from := c.Primary(t, key)
	i := slices.IndexFunc(c.Servers, func(s *Server) bool {
		return s != from && s.up() && s.reports("role:master", "INFO", "replication") == nil
	})
	if i < 0 {
		t.Fatalf("redistest: no other primary to move a slot to")
	}
	m := &Migration{Slot: c.Slot(t, key), From: from, To: c.Servers[i], cluster: c}
	m.To.do(t, "CLUSTER", "SETSLOT", m.Slot, "IMPORTING", c.ids[m.From])
	m.From.do(t, "CLUSTER", "SETSLOT", m.Slot, "MIGRATING", c.ids[m.To])
	return m
}

// Keys returns the keys of the slot that have yet to move.
func (m *Migration) Keys(t TB) []string {
	t.Helper()
	const all = 1 << 20
	keys, err := m.From.admin.ClusterGetKeysInSlot(context.Background(), m.Slot, all).Result()
	must(t, "listing a slot's keys", err)
	return keys
}

// Move moves some of the slot's keys, and leaves the migration open.
func (m *Migration) Move(t TB, keys ...string) {
	t.Helper()
	for _, key := range keys {
		m.From.do(t, "MIGRATE", loopback, m.To.port.number, key, 0, patience.Milliseconds())
	}
}

// Finish moves the remaining keys, hands the slot over, and waits until every
// node knows.
func (m *Migration) Finish(t TB) {
	t.Helper()
	c := m.cluster
	// One pass is enough: From takes no new key while the slot is migrating.
	m.Move(t, m.Keys(t)...)
	m.To.do(t, "CLUSTER", "SETSLOT", m.Slot, "NODE", c.ids[m.To])
	m.From.do(t, "CLUSTER", "SETSLOT", m.Slot, "NODE", c.ids[m.To])
	c.awaitAll(t, "a slot's new owner to be known", func(s *Server) error {
		owner, err := c.owner(s, m.Slot)
		if err == nil && owner != m.To {
			return fmt.Errorf("%s still gives slot %d to %s", s.Addr, m.Slot, owner.Addr)
		}
		return err
	})
}
