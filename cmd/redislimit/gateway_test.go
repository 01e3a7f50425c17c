package main

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/redislimit/redislimit/internal/testkit/redistest"
)

// shipped returns a file of deploy/gateway, with pairs of old and new text replaced.
func shipped(t *testing.T, name string, replacements ...string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join("..", "..", "deploy", "gateway", name))
	must(t, err)
	return strings.NewReplacer(replacements...).Replace(string(text))
}

const (
	nginxMain = `daemon off; master_process off; pid nginx.pid; error_log stderr;
events {}
http {
	access_log off;
	client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
	%s
}`
	caddyGlobal = "{\n\tadmin off\n\tauto_https off\n}\n"
)

func TestNginx(t *testing.T) {
	nginx := redistest.Require(t, "nginx")
	testGateway(t, func(addresses ...string) *exec.Cmd {
		config := writeFile(t, "nginx.conf", fmt.Sprintf(nginxMain, shipped(t, "nginx.conf", addresses...)))
		return exec.Command(nginx, "-p", filepath.Dir(config), "-c", config, "-e", "stderr")
	})
}

func TestCaddy(t *testing.T) {
	caddy := redistest.Require(t, "caddy")
	testGateway(t, func(addresses ...string) *exec.Cmd {
		config := writeFile(t, "Caddyfile", caddyGlobal+shipped(t, "Caddyfile", addresses...))
		cmd, home := exec.Command(caddy, "run", "--config", config, "--adapter", "caddyfile"), filepath.Dir(config)
		cmd.Env = []string{"HOME=" + home, "XDG_CONFIG_HOME=" + home, "XDG_DATA_HOME=" + home}
		return cmd
	})
}

func startGateway(t *testing.T, cmd *exec.Cmd, addr string) {
	t.Helper()
	var log logBuffer
	cmd.Stdout, cmd.Stderr = &log, &log
	must(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill() // It may have ended already,
		_ = cmd.Wait()         // and being killed is an error.
		if t.Failed() {
			t.Logf("the gateway's log:\n%s", &log)
		}
	})
	eventually(t, "the gateway to listen", func() bool {
		conn, err := net.Dial("tcp", addr)
		return err == nil && conn.Close() == nil
	})
}

// testGateway runs the shipped rules behind a shipped configuration, changed only
// in its ports.
func testGateway(t *testing.T, command func(addresses ...string) *exec.Cmd) {
	var reached atomic.Int64
	backend := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		reached.Add(1)
		if r.URL.Path == "/broken" {
			w.WriteHeader(http.StatusInternalServerError)
		}
		body, _ := io.ReadAll(r.Body) // A short one fails the test.
		fmt.Fprintf(w, "%s %s %s", r.Method, r.URL.RawQuery, body)
	}))
	defer backend.Close()

	s := newShell(t, shipped(t, "rules.yaml")).on(sharedRedis(t))
	svc, addr := s.serve(), freeAddr(t)
	startGateway(t, command(
		":8000", strings.TrimPrefix(addr, "127.0.0.1"),
		defaultListen, svc.addr,
		"127.0.0.1:3000", backend.Listener.Addr().String(),
	), addr)

	for i, path := range []string{"/login", "//login", "/LOGIN", "/%6cogin", "/login/"} {
		got := send(t, addr, "POST "+path+"?a=b", "user=me")
		if got.status != 200 || got.body != "POST a=b user=me" || got.header.Get("X-RateLimit-Remaining") != strconv.Itoa(4-i) || got.header["Retry-After"] != nil {
			t.Errorf("%s: got %+v", path, got)
		}
	}
	for _, forged := range [][]string{{}, {"X-Forwarded-For", client}, {headerURI, "/health", headerMethod, "GET"}, {"Connection", headerURI + ", X-Forwarded-For"}} {
		got := send(t, addr, "POST /login", "user=me", forged...)
		if wait, _ := strconv.Atoi(got.header.Get("Retry-After")); got.status != 429 || wait < 3000 || wait > 3600 {
			t.Errorf("with %v: got %+v, want a 429 for an hour", forged, got)
		}
		wantText(t, got.header.Get("RateLimit"), `"login";r=0`)
	}
	if n := reached.Load(); n != 5 {
		t.Errorf("the back end got %d requests, want 5", n)
	}

	if got := send(t, addr, "GET /health", ""); got.status != 200 || got.body != "GET  " || got.header["Ratelimit"] != nil {
		t.Errorf("an exempt route got %+v", got)
	}
	wantStatus(t, send(t, addr, "GET /broken", ""), 500)
	wantStatus(t, send(t, addr, "GET /", "", "X-Api-Key", "a", "X-Api-Key", "b"), 400)
	s.run(exitOK, "block", "api", "stolen", "1h")
	wantStatus(t, send(t, addr, "GET /logo.png", "", "X-Api-Key", "stolen"), 429)
	wantText(t, send(t, addr, "GET /", "", "X-Api-Key", "other").header.Get("RateLimit-Policy"), `"guest"`, `"api"`)

	svc.stop()
	if got := send(t, addr, "GET /", ""); got.status != 502 && got.status != 503 {
		t.Errorf("without serve, got %+v", got)
	}
}
