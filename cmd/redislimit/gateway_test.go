package main

import (
	"bufio"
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
	"time"

	"github.com/coder/websocket"

	"github.com/redislimit/redislimit/internal/testkit/redistest"
	"github.com/redislimit/redislimit/internal/testkit/spellings"
)

// shipped returns a file of deploy/gateway, with pairs of old and new text replaced.
func shipped(t *testing.T, name string, replacements ...string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join("..", "..", "deploy", "gateway", name))
	must(t, err)
	for i := 0; i < len(replacements); i += 2 {
		if !strings.Contains(string(data), replacements[i]) {
			t.Fatalf("%s has no %q", name, replacements[i])
		}
	}
	return strings.NewReplacer(replacements...).Replace(string(data))
}

// A gateway is a real server, with what a site would add to its configuration.
type gateway struct {
	name, file string
	command    func(t *testing.T, program, config string) *exec.Cmd

	files     string                    // serves the folder %s under /static/, with page.html for what is missing
	routes    string                    // routes to spellings.Handlers by the gateway's own matching
	basicAuth func(*testing.T) []string // the edits that let ann in with the password "secret", on the plan "pro"
}

var nginx = gateway{
	name: "nginx", file: "nginx.conf",
	command: func(t *testing.T, program, config string) *exec.Cmd {
		path := writeFile(t, "nginx.conf", `daemon off; master_process off; pid nginx.pid; error_log stderr;
events {}
http {
	access_log off;
	client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
`+config+"}")
		return exec.Command(program, "-p", filepath.Dir(path), "-c", path, "-e", "stderr")
	},
	files: `location /static/ { alias %s/; index page.html; try_files $uri $uri/ /static/; }`,
	routes: `add_header X-Handler $handler;
		set $backend http://127.0.0.1:3000;
		location = /login                { set $handler login;    proxy_pass $backend/any; }
		location ~ ^/search/[^/]+$       { set $handler search;   proxy_pass $backend/any; }
		location ~ ^/users/[^/]+/export$ { set $handler export;   proxy_pass $backend/any; }
		location ~ ^/items/[^/]+$        { set $handler item;     proxy_pass $backend/any; }
		location = /items/free           { proxy_pass $backend/any; }
		location /admin/                 { set $handler admin;    proxy_pass $backend/any; }
		location /admin/public/          { proxy_pass $backend/any; }
		location ~ ^/sessions(\.json)?$  { set $handler sessions; proxy_pass $backend/any; }
		uninitialized_variable_warn off;`,
	basicAuth: func(t *testing.T) []string {
		return append(addToSite("auth_basic site; auth_basic_user_file "+writeFile(t, "passwords", "ann:{PLAIN}secret\n")+";"),
			`X-Limit-Identity ""`, "X-Limit-Identity $remote_user",
			`X-Limit-Plan     ""`, "X-Limit-Plan pro")
	},
}

var caddy = gateway{
	name: "caddy", file: "Caddyfile",
	command: func(t *testing.T, program, config string) *exec.Cmd {
		path := writeFile(t, "Caddyfile", "{\n\tadmin off\n\tauto_https off\n}\n"+config)
		cmd, home := exec.Command(program, "run", "--config", path, "--adapter", "caddyfile"), filepath.Dir(path)
		cmd.Env = []string{"HOME=" + home, "XDG_CONFIG_HOME=" + home, "XDG_DATA_HOME=" + home}
		return cmd
	},
	files: `handle_path /static/* {
			root * %s
			try_files {path} /page.html
			file_server
		}`,
	routes: `header /login X-Handler login
		@term path_regexp ^/search/[^/]+$
		header @term X-Handler search
		header /users/*/export X-Handler export
		@item {
			path_regexp ^/items/[^/]+$
			not path /items/free
		}
		header @item X-Handler item
		@admin {
			path /admin/*
			not path /admin/public /admin/public/*
		}
		header @admin X-Handler admin
		@sessions path /sessions /sessions.json
		header @sessions X-Handler sessions
		respond 200`,
	basicAuth: func(*testing.T) []string {
		return []string{
			"bind 127.0.0.1\n", "bind 127.0.0.1\nbasicauth {\nann $2b$04$abcdefghijklmnopqrstuu2r9OfJnfCsdneAXAGHnS4UpFFP8WIrW\n}\n",
			"header_up -X-Limit-Plan", "header_up X-Limit-Plan pro",
		}
	},
}

func TestNginx(t *testing.T) { nginx.test(t) }
func TestCaddy(t *testing.T) { caddy.test(t) }

func (g gateway) test(t *testing.T) {
	redistest.Require(t, g.name)
	t.Run("limits", g.testLimits)
	t.Run("an ordinary site", g.testSite)
	t.Run("a limiter behind it", g.testSecondLimiter)
	t.Run("identity", g.testIdentity)
	t.Run("an untrusted proxy in front", g.testUntrustedProxy)
	t.Run("spellings", g.testSpellings)
}

// A site is a gateway in front of a back end, and the serve that it asks.
type site struct {
	*shell
	addr  string
	serve *service
}

// start runs the shipped configuration, changed in its ports and by pairs of old
// and new text.
func (g gateway) start(t *testing.T, rules string, handler http.Handler, edits ...string) site {
	t.Helper()
	backend := httptest.NewServer(handler)
	t.Cleanup(backend.Close)
	s := site{shell: newShell(t, rules).on(sharedRedis(t)), addr: freeAddr(t)}
	s.serve = s.shell.serve()
	config := strings.NewReplacer(
		":8000", strings.TrimPrefix(s.addr, "127.0.0.1"),
		defaultListen, s.serve.addr,
		"127.0.0.1:3000", backend.Listener.Addr().String(),
	).Replace(shipped(t, g.file, edits...))

	var log logBuffer
	cmd := g.command(t, redistest.Require(t, g.name), config)
	cmd.Stdout, cmd.Stderr = &log, &log
	must(t, cmd.Start())
	exited := make(chan struct{}, 1)
	go func() {
		_ = cmd.Wait() // Being killed is an error.
		exited <- struct{}{}
	}()
	t.Cleanup(func() {
		_ = cmd.Process.Kill() // It may have ended already.
		<-exited
		if t.Failed() {
			t.Logf("the gateway's log:\n%.3000s", &log)
		}
	})
	eventually(t, "the gateway to listen", func() bool {
		if len(exited) > 0 {
			t.Fatal("the gateway ended")
		}
		conn, err := net.Dial("tcp", s.addr)
		return err == nil && conn.Close() == nil
	})
	return s
}

var emptyBackend = http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})

// addToSite is the edit that puts text where the configuration has the site.
func addToSite(text string) []string { return []string{"# Your site.", text + "\n#"} }

func (s site) send(line, body string, headers ...string) reply {
	s.t.Helper()
	return send(s.t, s.addr, line, body, headers...)
}

func (g gateway) testLimits(t *testing.T) {
	var reached atomic.Int64
	s := g.start(t, shipped(t, "rules.yaml"), http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		reached.Add(1)
		if r.URL.Path == "/broken" {
			w.WriteHeader(http.StatusInternalServerError)
		}
		body, _ := io.ReadAll(r.Body) // A short one fails the test.
		fmt.Fprintf(w, "%s %s %s", r.Method, r.URL.RawQuery, body)
	}))

	for i, path := range []string{"/login", "//login", "/LOGIN", "/%6cogin", "/login/"} {
		got := s.send("POST "+path+"?a=b", "user=me")
		if got.status != 200 || got.body != "POST a=b user=me" || got.header.Get("X-RateLimit-Remaining") != strconv.Itoa(4-i) || got.header["Retry-After"] != nil {
			t.Errorf("%s: got %+v", path, got)
		}
	}
	for _, forged := range [][]string{{}, {"X-Forwarded-For", client}, {headerURI, "/health", headerMethod, "GET"}, {"Connection", headerURI + ", X-Forwarded-For"}} {
		got := s.send("POST /login", "user=me", forged...)
		if wait, _ := strconv.Atoi(got.header.Get("Retry-After")); got.status != 429 || wait < 3000 || wait > 3600 || got.header.Get("X-RateLimit-Remaining") != "0" {
			t.Errorf("with %v: got %+v, want a 429 for an hour", forged, got)
		}
		wantText(t, got.header.Get("RateLimit"), `"login";r=0`)
	}
	wantStatus(t, s.send("POST /a%5cb/%2e%2e/login", ""), 400)
	if n := reached.Load(); n != 5 {
		t.Errorf("the back end got %d requests, want 5", n)
	}

	if got := s.send("GET /health", ""); got.status != 200 || got.body != "GET  " || got.header["Ratelimit"] != nil || got.header["X-Ratelimit-Limit"] != nil {
		t.Errorf("an exempt route got %+v", got)
	}
	wantStatus(t, s.send("GET /broken", ""), 500)
	wantStatus(t, s.send("GET /", "", "X-Api-Key", "a", "X-Api-Key", "b"), 400)
	s.run(exitOK, "block", "api", "stolen", "1h")
	wantStatus(t, s.send("GET /logo.png", "", "X-Api-Key", "stolen"), 429)
	wantText(t, s.send("GET /", "", "X-Api-Key", "other").header.Get("RateLimit-Policy"), `"guest"`, `"api"`)

	s.serve.stop()
	if got := s.send("GET /", ""); got.status != 502 && got.status != 503 {
		t.Errorf("without serve, got %+v", got)
	}
}

// siteRules let each key make n requests.
func siteRules(n int) string {
	return fmt.Sprintf(`trusted_proxies: [127.0.0.1]
limits: {site: {algorithm: sliding_log, rate: %d/h}}
routes:
  - {match: /, use: {limit: site, key: "header:K"}}
  - {match: /free, use: []}
`, n)
}

func (g gateway) testSite(t *testing.T) {
	firstRead := make(chan struct{})
	mux := http.NewServeMux()
	mux.HandleFunc("/upload", func(w http.ResponseWriter, r *http.Request) {
		n, _ := io.Copy(io.Discard, r.Body) // A short one fails the test.
		fmt.Fprint(w, n)
	})
	mux.HandleFunc("/stream", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-RateLimit-Remaining", "99") // as from a limiter of its own
		fmt.Fprintln(w, "first")
		_ = http.NewResponseController(w).Flush() // If it fails, so does the test.
		select {
		case <-firstRead:
		case <-r.Context().Done():
		}
	})
	mux.HandleFunc("/socket", func(w http.ResponseWriter, r *http.Request) {
		if conn, err := websocket.Accept(w, r, nil); err == nil {
			echo := websocket.NetConn(t.Context(), conn, websocket.MessageText)
			_, _ = io.Copy(echo, echo) // It ends when the client goes.
		}
	})
	mux.HandleFunc("/free", func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.Header["Upgrade"]) })
	page := writeFile(t, "page.html", "a page")
	s := g.start(t, siteRules(8), mux, addToSite(fmt.Sprintf(g.files, filepath.Dir(page)))...)

	left := 8
	wantChargedOnce := func(what string, status int, header http.Header, wantStatus int) {
		t.Helper()
		left--
		if got := header["X-Ratelimit-Remaining"]; status != wantStatus || len(got) != 1 || got[0] != strconv.Itoa(left) {
			t.Errorf("%s: got %d with %v remaining, want %d with %d", what, status, got, wantStatus, left)
		}
	}
	httpClient := &http.Client{Timeout: time.Minute, Transport: &http.Transport{DisableKeepAlives: true}}

	conn, _, err := websocket.Dial(t.Context(), "ws://"+s.addr+"/socket", nil) //nolint:bodyclose // Closing conn does.
	must(t, err)
	defer conn.CloseNow() //nolint:errcheck // Nothing depends on it.
	left--
	must(t, conn.Write(t.Context(), websocket.MessageText, []byte("hello")))
	if _, echoed, err := conn.Read(t.Context()); string(echoed) != "hello" {
		t.Errorf("the WebSocket echoed %q, %v", echoed, err)
	}

	const size = 2 << 20
	for _, body := range []io.Reader{strings.NewReader(strings.Repeat("x", size)), io.MultiReader(strings.NewReader(strings.Repeat("x", size)))} { // with a length, and chunked
		resp, err := httpClient.Post("http://"+s.addr+"/upload", "text/plain", body)
		must(t, err)
		received, _ := io.ReadAll(resp.Body)
		resp.Body.Close()
		wantChargedOnce("an upload", resp.StatusCode, resp.Header, 200)
		wantText(t, string(received), strconv.Itoa(size))
	}

	resp, err := httpClient.Get("http://" + s.addr + "/stream")
	must(t, err)
	defer resp.Body.Close()
	line, err := bufio.NewReader(resp.Body).ReadString('\n')
	must(t, err)
	close(firstRead)
	wantChargedOnce("a stream", resp.StatusCode, resp.Header, 200)
	wantText(t, line, "first")

	for _, path := range []string{"/static/page.html", "/static/", "/static/missing", "/static/missing"} {
		got := s.send("GET "+path, "")
		wantChargedOnce(path, got.status, got.header, 200)
		wantText(t, got.body, "a page")
	}
	wantStatus(t, s.send("GET /static/missing", ""), 429)

	for protocol, want := range map[string]string{"h2c": "[]", "websocket, H2C": "[]", "SPDY/3.1": "[SPDY/3.1]"} {
		if got := s.send("GET /free", "", "Connection", "Upgrade", "Upgrade", protocol); !strings.EqualFold(got.body, want) {
			t.Errorf("asked for %s, the back end was offered %s", protocol, got.body)
		}
	}
}

func (g gateway) testSecondLimiter(t *testing.T) {
	backend := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if remaining := r.URL.RawQuery; remaining != "" {
			w.Header().Set("RateLimit", `"behind";r=`+remaining)
			w.Header().Set("X-RateLimit-Limit", "7")
			w.Header().Set("X-RateLimit-Remaining", remaining)
			w.Header().Set("X-RateLimit-Reset", "7")
		}
	})
	s := g.start(t, siteRules(256), backend)
	for target, wantBackEnds := range map[string]bool{ // The gateway's limit has 255 left.
		"/?0": true, "/?9": true, "/?99": true, "/?199": true, "/?249": true, "/?254": true, "/?255": true, "/free?999": true,
		"/?256": false, "/?260": false, "/?300": false, "/?1000": false, "/?100000": false, "/?": false,
	} {
		h := s.send("GET "+target, "", "K", target).header
		_, behind, _ := strings.Cut(target, "?")
		want := "[256] [255]"
		if wantBackEnds {
			want = "[7] [" + behind + "]"
		}
		if got := fmt.Sprint(h["X-Ratelimit-Limit"], h["X-Ratelimit-Remaining"]); got != want || len(h["X-Ratelimit-Reset"]) != 1 || (h.Get("X-RateLimit-Reset") == "7") != wantBackEnds {
			t.Errorf("%s: got %v, want %s", target, h, want)
		}
	}
	wantText(t, strings.Join(s.send("GET /?3", "").header["Ratelimit"], ", "), `"site"`, `"behind"`)
}

func (g gateway) testIdentity(t *testing.T) {
	forged := []string{"X-Limit-Identity", "bob", "X-Limit-Plan", "pro", "X-Limit-Plan", "gold", "Authorization", "Basic YW5uOnNlY3JldA=="} // ann:secret
	wantLeft := func(s site, key, remaining string, headers ...string) {
		t.Helper()
		if got := s.send("POST /exports", "", headers...); got.status != 200 || got.header.Get("X-RateLimit-Remaining") != remaining {
			t.Errorf("with %v: got %+v, want %s remaining", headers, got, remaining)
		}
		if listed := s.run(exitOK, "top", "exports"); !strings.Contains(listed, key) || strings.Contains(listed, "bob") {
			t.Errorf("want only %s in:\n%s", key, listed)
		}
	}
	// The quota becomes a limit that no midnight restarts.
	rules := shipped(t, "rules.yaml", "algorithm: quota", "algorithm: sliding_log")

	anonymous := g.start(t, rules, emptyBackend)
	wantLeft(anonymous, "127.0.0.1", "9")
	wantLeft(anonymous, "127.0.0.1", "8", forged...)

	wantLeft(g.start(t, rules, emptyBackend, g.basicAuth(t)...), "ann", "499", forged...)
}

func (g gateway) testUntrustedProxy(t *testing.T) {
	s := g.start(t, siteRules(1)+"exempt: [127.0.0.0/8]", http.NotFoundHandler())
	for _, want := range []int{404, 429} {
		wantStatus(t, s.send("GET /", "", "X-Forwarded-For", client), want)
		wantStatus(t, s.send("GET /", ""), 404)
	}
}

func (g gateway) testSpellings(t *testing.T) {
	spellings.Check(t, g.start(t, spellings.Rules, spellings.Mux()).addr, 700)
	spellings.Check(t, g.start(t, spellings.Rules, emptyBackend, addToSite(g.routes)...).addr, 700)
}
