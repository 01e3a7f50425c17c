package simulation

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/alicebob/miniredis/v2/proto"
)

// A span is the time from one instant to another, both included, on Redis's clock.
type span struct{ from, to time.Time }

func instant(t time.Time) span { return span{t, t} }

func (s span) overlaps(other span) bool { return !s.from.After(other.to) && !other.from.After(s.to) }

func (s span) before(other span) bool { return s.to.Before(other.from) }

func (s span) widen(earlier, later time.Duration) span {
	return span{s.from.Add(-earlier), s.to.Add(later)}
}

// A fault is a time in which a replica's link to a shard doesn't work.
type fault struct {
	span
	kind  faultKind
	shard int
}

type faultKind string

const (
	down        faultKind = "down"         // connections are refused and reset
	stalled     faultKind = "stalled"      // commands run when the fault ends
	slowReplies faultKind = "slow replies" // commands run, and their replies come when the fault ends
	lostReplies faultKind = "lost replies" // commands run, and then the connection is reset
)

// recovery is how long a replica may take to notice that a fault is over.
const recovery = 3 * time.Second

// A link is a replica's way to Redis. Each command and each reply has a delay of its own, so they
// overtake those on other connections.
type link struct {
	clock   clock
	seed    uint64
	longest time.Duration // of the delays, each way
	faults  []fault

	mu      sync.Mutex
	scripts []*script
}

// A script is a command that the replica sent.
type script struct {
	sent time.Time
	ran  time.Time // zero if it never did
	args string
}

// A message is a command or a reply on its way.
type message struct {
	text   string
	sent   time.Time
	script *script // if it is one
}

// healthy reports whether the replica had no reason to doubt Redis during s.
func (l *link) healthy(s span) bool {
	return !slices.ContainsFunc(l.faults, func(f fault) bool { return f.widen(0, recovery).overlaps(s) })
}

// clearOf returns the first time from t on that is at least a margin after every fault that has begun.
func (l *link) clearOf(t time.Time, margin time.Duration) time.Time {
	for _, f := range l.faults {
		if end := f.to.Add(margin); !f.from.After(t) && end.After(t) {
			return l.clearOf(end, margin)
		}
	}
	return t
}

// during returns how much longer a kind of fault lasts, or 0.
func (l *link) during(kind faultKind, shard int) (left time.Duration) {
	now := l.clock.now()
	for _, f := range l.faults {
		if f.kind == kind && f.shard == shard && f.overlaps(instant(now)) {
			left = max(left, f.to.Sub(now))
		}
	}
	return left
}

// travel sleeps until a message arrives. The delay is a hash, so that it doesn't depend on which
// goroutine draws first.
func (l *link) travel(m message) {
	hash := fnv.New64a()
	fmt.Fprint(hash, m.sent.UnixMicro(), l.seed)
	delay := time.Duration(1+hash.Sum64()%uint64(l.longest.Microseconds())) * time.Microsecond
	time.Sleep(m.sent.Add(delay).Sub(l.clock.now()))
}

func (l *link) dial(ctx context.Context, to *server) (net.Conn, error) {
	if l.during(down, to.shard) > 0 {
		return nil, &net.OpError{Op: "dial", Net: "pipe", Err: errors.New("connection refused")}
	}
	const backlog = 1024 // more than a pipeline holds
	near, far := net.Pipe()
	commands, replies := make(chan message, backlog), make(chan message, backlog)
	go l.receive(far, commands)
	go l.run(to, far, commands, replies)
	go l.deliver(to.shard, far, replies)
	return near, ctx.Err()
}

func (l *link) receive(conn net.Conn, commands chan<- message) {
	defer close(commands)
	for reader := bufio.NewReader(conn); ; {
		text, err := proto.Read(reader)
		if err != nil {
			return
		}
		command := message{text: text, sent: l.clock.now()}
		if args, _ := proto.ReadStrings(text); strings.HasPrefix(args[0], "eval") {
			command.script = &script{sent: command.sent, args: strings.Join(args[2:], " ")}
			l.mu.Lock()
			l.scripts = append(l.scripts, command.script)
			l.mu.Unlock()
		}
		commands <- command
	}
}

// run runs a connection's commands in order, even if the client has hung up since it sent them.
func (l *link) run(on *server, conn net.Conn, commands <-chan message, replies chan<- message) {
	defer close(replies)
	session := on.connect()
	defer session.Close()
	for command := range commands {
		l.travel(command)
		time.Sleep(l.during(stalled, on.shard))
		if l.during(down, on.shard) > 0 {
			conn.Close()
			return
		}
		args, _ := proto.ReadStrings(command.text) // go-redis sends nothing else
		reply := on.do(session, args)
		if command.script != nil && !strings.HasPrefix(reply, "-") {
			command.script.ran = l.clock.now()
		}
		replies <- message{text: reply, sent: l.clock.now()}
	}
}

func (l *link) deliver(shard int, conn net.Conn, replies <-chan message) {
	for reply := range replies {
		l.travel(reply)
		time.Sleep(l.during(slowReplies, shard))
		if l.during(lostReplies, shard) > 0 {
			conn.Close()
		}
		_, _ = io.WriteString(conn, reply.text) // the client may have hung up
	}
}

// ran returns when Redis ran the scripts that were sent during s and named a Redis key.
func (l *link) ran(s span, redisKey string) (times []time.Time) {
	for _, script := range l.scripts {
		if script.isFor(s, redisKey) && !script.ran.IsZero() {
			times = append(times, script.ran)
		}
	}
	return times
}

// sent reports whether there was any such script, even one that never ran.
func (l *link) sent(s span, redisKey string) bool {
	return slices.ContainsFunc(l.scripts, func(script *script) bool { return script.isFor(s, redisKey) })
}

func (s *script) isFor(sent span, redisKey string) bool {
	return sent.overlaps(instant(s.sent)) && strings.Contains(s.args, redisKey)
}
