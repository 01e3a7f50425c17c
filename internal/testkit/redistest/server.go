package redistest

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

// configFile is the first argument of every server, because Sentinel needs a
// file and a file can only come first.
const configFile = "redis.conf"

// baseConfig keeps nothing on disk, and lets a replica sync without waiting
// for others to join it.
const baseConfig = `save ""
repl-diskless-sync-delay 0
repl-ping-replica-period 1
`

// A Server is one running redis-server. Stop, Start, Pause and Resume are for
// one goroutine at a time.
type Server struct {
	// Addr is the server's host and port. It stays the same across restarts.
	Addr string

	port    port
	tls     *tls.Config
	runner  runner
	admin   *redis.Client // for this package's own commands
	stopped bool
	paused  bool
}

// A config is what sets one server apart from another.
type config struct {
	text  string      // of the configuration file; baseConfig if empty
	args  []string    // these override the file
	files files       // for the text and the arguments to name
	tls   *tls.Config // a client's; if set, the server speaks only TLS
}

// Start starts an empty server for this test, with extra arguments for
// redis-server, such as "--maxmemory", "2mb".
func Start(t TB, args ...string) *Server {
	t.Helper()
	return start(t, 1, config{args: args})[0]
}

// start starts n servers at once, and ends them at once when the test is over.
func start(t TB, n int, c config) []*Server {
	t.Helper()
	b := requireBackend(t)
	servers := make([]*Server, n)
	cleanup(t, func() error {
		return inParallel(n, func(i int) error {
			if servers[i] == nil {
				return nil
			}
			return servers[i].close()
		})
	})
	must(t, "starting redis-server", inParallel(n, func(i int) (err error) {
		servers[i], err = launch(b, c)
		return err
	}))
	return servers
}

func inParallel(n int, do func(i int) error) error {
	errs := make([]error, n)
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() { errs[i] = do(i) })
	}
	wg.Wait()
	return errors.Join(errs...)
}

// launch returns a server that answers, for the caller to close.
func launch(b backend, c config) (*Server, error) {
	p, err := reservePort()
	if err != nil {
		return nil, err
	}
	listen := []string{"--port", p.String()}
	if c.tls != nil {
		listen = []string{"--port", "0", "--tls-port", p.String()}
	}
	f := files{configFile: []byte(cmp.Or(c.text, baseConfig))}
	maps.Copy(f, c.files)

	r, err := b(slices.Concat([]string{configFile, "--bind", loopback}, listen, c.args), f)
	if err != nil {
		return nil, errors.Join(err, p.release())
	}
	s := &Server{Addr: address(p.number), port: p, tls: c.tls, runner: r}
	s.admin = redis.NewClient(&redis.Options{Addr: s.Addr, Protocol: 2, DisableIdentity: true})
	if err := serve(r, s.Addr, s.tls); err != nil {
		return nil, errors.Join(err, s.close())
	}
	return s, nil
}

func (s *Server) close() error {
	return errors.Join(s.admin.Close(), s.runner.remove(), s.port.release())
}

// Client returns a new client with default options, closed when the test ends.
func (s *Server) Client(t TB) *redis.Client {
	c := redis.NewClient(&redis.Options{Addr: s.Addr})
	closeAtEnd(t, c)
	return c
}

// closeAtEnd closes a client that the test may have closed already.
func closeAtEnd(t TB, client io.Closer) {
	t.Cleanup(func() { _ = client.Close() })
}

// Stop kills the server, as a crash would.
func (s *Server) Stop(t TB) {
	t.Helper()
	must(t, "killing "+s.Addr, s.runner.kill())
	s.stopped, s.paused = true, false
}

// Start starts a stopped server again, and waits until it answers. Its data is
// kept if it was first started with "--appendonly", "yes".
func (s *Server) Start(t TB) {
	t.Helper()
	if !s.stopped {
		t.Fatalf("redistest: %s wasn't stopped", s.Addr)
	}
	must(t, "restarting "+s.Addr, serve(s.runner, s.Addr, s.tls))
	s.stopped = false
}

// Pause freezes the server. Connections are still accepted, and what is sent
// on them runs after Resume.
func (s *Server) Pause(t TB) {
	t.Helper()
	err := s.runner.pause()
	if errors.Is(err, errors.ErrUnsupported) {
		unavailable(t, fmt.Errorf("pausing a process: %w", err))
	}
	must(t, "pausing "+s.Addr, err)
	s.paused = true
}

// Resume undoes Pause.
func (s *Server) Resume(t TB) {
	t.Helper()
	must(t, "resuming "+s.Addr, s.runner.resume())
	s.paused = false
}

func (s *Server) up() bool { return !s.stopped && !s.paused }

// do runs a command that must succeed.
func (s *Server) do(t TB, args ...any) *redis.Cmd {
	t.Helper()
	cmd := s.admin.Do(context.Background(), args...)
	must(t, fmt.Sprintf("%v on %s", args, s.Addr), cmd.Err())
	return cmd
}

// reports returns an error unless the server's reply to a command holds want.
func (s *Server) reports(want string, command ...any) error {
	reply, err := s.admin.Do(context.Background(), command...).Text()
	if err == nil && !strings.Contains(reply, want) {
		return fmt.Errorf("no %q in %v of %s:\n%s", want, command, s.Addr, reply)
	}
	return err
}

func (s *Server) awaitSync(t TB) {
	t.Helper()
	await(t, "a replica to sync", func() error { return s.reports("master_link_status:up", "INFO", "replication") })
}

// serve starts a program, and waits until it answers at addr.
func serve(r runner, addr string, secure *tls.Config) error {
	if err := r.start(); err != nil {
		return err
	}
	deadline := time.Now().Add(patience)
	for {
		err := ping(addr, secure)
		if err == nil {
			return nil
		}
		if !r.running() || time.Now().After(deadline) {
			return fmt.Errorf("%w; its output:\n%s", err, r.output())
		}
		time.Sleep(pollInterval)
	}
}

// ping goes without go-redis, which would log each failed dial and back off.
// Any reply but LOADING will do: a server that wants a password is ready too.
func ping(addr string, secure *tls.Config) error {
	conn, err := net.DialTimeout("tcp", addr, time.Second)
	if err != nil {
		return err
	}
	if secure != nil {
		conn = tls.Client(conn, secure)
	}
	defer conn.Close()
	if err := conn.SetDeadline(time.Now().Add(time.Second)); err != nil {
		return err
	}
	if _, err := io.WriteString(conn, "*1\r\n$4\r\nPING\r\n"); err != nil {
		return err
	}
	reply, err := bufio.NewReader(conn).ReadString('\n')
	if strings.HasPrefix(reply, "-LOADING") {
		return errors.New("still loading its data")
	}
	return err
}
