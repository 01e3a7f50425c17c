package main

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
)

// repository is where the command and the shipped configurations are, seen from this folder.
const repository = ".."

// A gateway is a reverse proxy. Its configuration has the addresses of those in deploy/gateway.
type gateway struct {
	program string
	args    []string // for a configuration in the file "config" of the working directory
	frame   string   // what goes round the configuration
	shipped string   // a file of deploy/gateway
	plain   string   // or a configuration that limits nothing
}

func (g gateway) withoutLimits(config string) *gateway {
	g.shipped, g.plain = "", config
	return &g
}

var (
	nginx = &gateway{
		program: "nginx", shipped: "nginx.conf",
		args: []string{"-p", ".", "-c", "config", "-e", "stderr"},
		frame: `daemon off; master_process off; pid nginx.pid; error_log stderr;
events { worker_connections 4096; }
http {
	access_log off;
	client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
	%s
}`,
	}
	caddy = &gateway{
		program: "caddy", shipped: "Caddyfile",
		args:  []string{"run", "--config", "config", "--adapter", "caddyfile"},
		frame: "{\n\tadmin off\n\tauto_https off\n}\n%s",
	}

	plainNginx = nginx.withoutLimits("server { listen 127.0.0.1:8000; location / { proxy_pass http://127.0.0.1:3000; } }")
	plainCaddy = caddy.withoutLimits("http://:8000 {\n\tbind 127.0.0.1\n\treverse_proxy 127.0.0.1:3000\n}\n")
)

// startGateway starts a gateway in front of an empty page, with the `redislimit serve` that it asks, and
// returns an action that requests the page. The tables don't count those processes' CPU.
func (m *match) startGateway(ctx context.Context, l load, prefix string) (action, error) {
	g := l.gateway
	program, err := exec.LookPath(g.program)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errSkipped, err)
	}
	dir, err := os.MkdirTemp("", "redislimit-bench-")
	if err != nil {
		return nil, err
	}
	m.atEnd(func() error { return os.RemoveAll(dir) })

	config, serve := []byte(g.plain), ""
	if g.shipped != "" {
		if config, err = os.ReadFile(filepath.Join(repository, "deploy", "gateway", g.shipped)); err != nil {
			return nil, err
		}
		if serve, err = m.startServe(ctx, dir, l, prefix); err != nil {
			return nil, err
		}
	}
	backend := m.listen(emptyPage)
	addr, err := freeAddr()
	if err != nil {
		return nil, err
	}
	addrs := strings.NewReplacer(":8000", addr[strings.LastIndex(addr, ":"):], "127.0.0.1:8080", serve, "127.0.0.1:3000", backend)
	if err := os.WriteFile(filepath.Join(dir, "config"), fmt.Appendf(nil, g.frame, addrs.Replace(string(config))), 0o600); err != nil {
		return nil, err
	}
	return m.requestPage(addr), m.startProgram(ctx, dir, addr, program, g.args...)
}

// startServe builds the command and runs it, and returns its address.
func (m *match) startServe(ctx context.Context, dir string, l load, prefix string) (addr string, err error) {
	program := filepath.Join(dir, "redislimit")
	build := exec.CommandContext(ctx, "go", "build", "-C", repository, "-o", program, "./cmd/redislimit")
	if output, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building the command: %w: %s", err, output)
	}
	if err := os.WriteFile(filepath.Join(dir, "rules.yaml"), l.rulesFile(), 0o600); err != nil {
		return "", err
	}
	if addr, err = freeAddr(); err != nil {
		return "", err
	}
	return addr, m.startProgram(ctx, dir, addr, program,
		"serve", "--rules", "rules.yaml", "--prefix", prefix, "--listen", addr, "--timeout", "10s")
}

// startProgram runs a program in dir until the cell ends, and waits until it listens at addr.
func (m *match) startProgram(ctx context.Context, dir, addr, program string, args ...string) error {
	const patience, pause = 30 * time.Second, 10 * time.Millisecond
	running, stop := context.WithCancel(ctx)
	var output bytes.Buffer
	cmd := exec.CommandContext(running, program, args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = dir, &output, &output
	cmd.Env = []string{"HOME=" + dir, "REDIS_URL=" + m.servers.url}
	exited := make(chan struct{})
	var exitErr error
	go func() {
		defer close(exited)
		exitErr = cmd.Run()
	}()
	m.atEnd(func() error { stop(); <-exited; return nil })

	for start := time.Now(); time.Since(start) < patience; {
		if conn, err := net.Dial("tcp", addr); err == nil {
			return conn.Close()
		}
		select {
		case <-exited:
			return fmt.Errorf("%s ended: %w: %s", program, exitErr, &output)
		case <-time.After(pause):
		}
	}
	return fmt.Errorf("%s doesn't listen at %s", program, addr)
}

func freeAddr() (string, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	return listener.Addr().String(), listener.Close()
}
