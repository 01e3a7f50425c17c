package redistest

import (
	"context"
	"fmt"
	"regexp"
	"slices"
)

var currentEpoch = regexp.MustCompile(`cluster_current_epoch:\d+`)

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

// BeginMigrations starts to move the slots of all the keys, each slot once.
func (c *Cluster) BeginMigrations(t TB, keys ...string) []*Migration {
	t.Helper()
	var migrations []*Migration
	begun := make(map[int]bool)
	for _, key := range keys {
		if slot := c.Slot(t, key); !begun[slot] {
			begun[slot] = true
			migrations = append(migrations, c.BeginMigration(t, key))
		}
	}
	return migrations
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

// MoveHalf moves every second key that has yet to move.
func (m *Migration) MoveHalf(t TB) {
	t.Helper()
	for pair := range slices.Chunk(m.Keys(t), 2) {
		m.Move(t, pair[0])
	}
}

// Finish moves the remaining keys, hands the slot over, and waits until every
// node knows.
func (m *Migration) Finish(t TB) {
	t.Helper()
	m.cluster.handOver(t, m.To, m)
}

// FinishMigrations finishes each migration.
func (c *Cluster) FinishMigrations(t TB, migrations ...*Migration) {
	t.Helper()
	if c.anyNode(t).reports("redis_version:6.0.", "INFO", "server") != nil {
		for _, m := range migrations {
			m.Finish(t)
		}
		return
	}
	// Redis 6.0 announces a slot only with its next ping, so wait for that once for each receiver.
	for _, receiver := range c.Servers {
		c.handOver(t, receiver, slices.DeleteFunc(slices.Clone(migrations), func(m *Migration) bool { return m.To != receiver })...)
	}
}

func (c *Cluster) handOver(t TB, receiver *Server, migrations ...*Migration) {
	t.Helper()
	c.awaitOneEpoch(t)
	for _, m := range migrations {
		// One pass is enough: From takes no new key while the slot is migrating.
		m.Move(t, m.Keys(t)...)
		receiver.do(t, "CLUSTER", "SETSLOT", m.Slot, "NODE", c.ids[receiver])
	}
	for _, m := range migrations {
		c.awaitAll(t, "a slot's new owner to be known", func(s *Server) error {
			owner, err := c.owner(s, m.Slot)
			if err == nil && owner != receiver {
				return fmt.Errorf("%s still gives slot %d to %s", s.Addr, m.Slot, owner.Addr)
			}
			return err
		})
		// From is told last. If it knows before the receiver's own word reaches it, Redis
		// 7.0.15 marks the slot as unclaimed, and can lose the slot when it moves back.
		m.From.do(t, "CLUSTER", "SETSLOT", m.Slot, "NODE", c.ids[receiver])
	}
}

// awaitOneEpoch waits until every node has heard of the highest config epoch.
//
// A node that receives a slot takes the next epoch that it knows of, without a
// vote. If it hasn't heard of the last hand-over yet, it can take the same epoch
// as the slot's old owner. When Redis settles that collision in the old owner's
// favour, the other nodes ignore the new owner's claim, and Redis 6.0 stays so.
func (c *Cluster) awaitOneEpoch(t TB) {
	t.Helper()
	await(t, "the nodes to agree on the epoch", func() error {
		var epochs []string
		for _, s := range c.Servers {
			if s.up() {
				info, err := s.admin.ClusterInfo(context.Background()).Result()
				if err != nil {
					return err
				}
				epochs = append(epochs, currentEpoch.FindString(info))
			}
		}
		if len(slices.Compact(epochs)) > 1 {
			return fmt.Errorf("they report %q", epochs)
		}
		return nil
	})
}
