package main

import (
	"crypto/tls"
	"encoding/pem"
	"fmt"
	"strings"
	"testing"

	"github.com/redislimit/redislimit/internal/testkit/redistest"
)

const manualsUser = redistest.ManualsUser + ":" + redistest.ManualsPassword + "@"

func TestEveryShardIsSeenUnderTheManualsACL(t *testing.T) {
	cluster := redistest.StartCluster(t, 3, 0)
	redistest.AddManualsUser(t, cluster.Servers...)
	s, addrs := newShell(t, testRules), cluster.Addrs()
	s.env["REDISLIMIT_PREFIX"] = "rl"
	service := s.startService(cluster.Client(t))
	const keys, user = 30, manualsUser
	for n := range int64(keys) {
		service.charge(fmt.Sprint("tenant", n+1), jobs, n+1)
	}
	for _, url := range []string{"redis+cluster://" + user + addrs[0], "redis://" + user + addrs[0] + "?addr=" + addrs[1], "redis://" + user + addrs[2]} {
		if all := runJSON[ranking](s.on(url), exitOK, "top", "jobs", "-n", "0").Keys; len(all) != keys {
			t.Errorf("%s: %d keys, want %d", url, len(all), keys)
		}
		if top := runJSON[ranking](s, exitOK, "top", "jobs", "-n", "2").Keys; len(top) != 2 || top[0].Key != "tenant30" || top[1].Key != "tenant29" {
			t.Errorf("%s: got %+v", url, top)
		}
	}
	wantText(t, s.run(exitOK, "ban", "tenant7"), "In force on 1 of 1 replica.")
	service.want("tenant7", jobs, false, 7)
	wantText(t, s.run(exitOK, "show", "tenant7"), "7 of 100", "banned with no end")
}

func TestOneServerUnderTheManualsACL(t *testing.T) {
	server := redistest.Start(t)
	redistest.AddManualsUser(t, server)
	s := newShell(t, testRules).on("redis://" + manualsUser + server.Addr)
	s.env["REDISLIMIT_PREFIX"] = "rl"
	s.startService(server.Client(t)).charge("acme", jobs, 7)
	wantText(t, s.run(exitOK, "override", "set", "jobs", "acme", "9"), "In force on 1 of 1")
	wantText(t, s.run(exitOK, "top", "jobs"), "acme 7 of 9")
}

func TestAProxyIsOneServer(t *testing.T) {
	proxy := redistest.StartProxy(t, redistest.Start(t).Addr, redistest.Start(t).Addr)
	s := newShell(t, testRules).on(proxy.Addr)
	service := s.startService(proxy.Client(t))
	service.charge("acme", jobs, 7)
	wantText(t, s.run(exitOK, "ban", "acme"), "In force on 1 of 1")
	wantText(t, s.run(exitOK, "reset", "jobs", "acme"), "Reset.", "refuses SCAN")
	service.want("acme", jobs, false, 0)
}

func TestSentinel(t *testing.T) {
	sentinel := redistest.StartSentinel(t)
	s := newShell(t, testRules).on("redis://" + sentinel.Addr + "?master_name=" + sentinel.MasterName)
	s.startService(sentinel.Client(t)).charge("acme", jobs, 7)
	wantText(t, s.run(exitOK, "top", "jobs"), "acme 7 of 100")
}

func TestTheManualsRuleForPasswordsIsEnough(t *testing.T) {
	encode := strings.NewReplacer("/", "%2F", "?", "%3F", "#", "%23", "@", "%40", "%", "%25", "&", "%26")
	for char := ' '; char <= 'é'; char++ {
		if char > '~' && char < 'é' {
			continue
		}
		password := "a" + string(char) + "b"
		encoded := encode.Replace(password)
		plain, err := parseTarget("redis://user:" + encoded + "@host:6379")
		if err != nil || plain.single.Password != password || plain.cluster.Password != password {
			t.Errorf("%q: got %+v, %v", password, plain.single, err)
		}
		got, err := parseTarget("redis://:" + encoded + "@host:26379?master_name=main&password=" + encoded)
		if err != nil || got.sentinel.Password != password || got.sentinel.SentinelPassword != password {
			t.Errorf("%q: got %+v, %v", password, got.sentinel, err)
		}
	}
}

func TestTLS(t *testing.T) {
	opts := redistest.StartSecure(t, "~*", "+@all")
	conn, err := tls.Dial("tcp", opts.Addr, opts.TLSConfig)
	must(t, err)
	defer conn.Close()
	ca := writeFile(t, "ca.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: conn.ConnectionState().PeerCertificates[0].Raw})))

	s := newShell(t, testRules).on(fmt.Sprintf("rediss://%s:%s@%s", opts.Username, opts.Password, opts.Addr))
	wantText(t, s.run(exitOK, "block", "jobs", "acme", "1h", "--tls-ca", ca), "blocked for")
	wantText(t, s.run(exitUnavailable, "peek", "jobs", "acme"), "certificate")
	wantText(t, s.on("rediss://limiter:wrong@"+opts.Addr).run(exitUnavailable, "peek", "jobs", "acme", "--tls-ca", ca), "WRONGPASS")
}
