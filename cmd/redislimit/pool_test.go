package main

import (
	"strings"
	"testing"
	"time"

	"github.com/redislimit/redislimit"
)

var gpus = redislimit.FairShare("gpus", 10, 24*time.Hour, 100)

func TestAPoolWithoutRules(t *testing.T) {
	s, service := newSupport(t, "")
	acme, globex := gpus.For("acme", 1), gpus.For("globex", 1)
	service.charge("cluster-1", acme, 7)
	wantText(t, s.run(exitOK, "top", "gpus"), "cluster-1 7", "fair share, per 1d; n unknown")
	wantText(t, s.run(exitOK, "show", "cluster-1"), "gpus cluster-1 7")
	wantText(t, s.run(exitUsage, "block", "gpus", "acme", "1h"), "--member")
	wantText(t, s.run(exitUsage, "unblock", "gpus", "cluster-1"), "--member")

	wantText(t, s.run(exitOK, "block", "gpus", "cluster-1", "1h", "--member", "acme"), "member acme status blocked for", "7, by the whole pool")
	service.want("cluster-1", acme, false, 7)
	service.want("cluster-1", globex, true, 7)
	wantText(t, s.run(exitOK, "unblock", "gpus", "cluster-1", "--member", "acme"), "Unblocked.")
	service.want("cluster-1", acme, true, 7)
	s.run(exitOK, "ban", "globex")
	wantText(t, s.run(exitOK, "peek", "gpus", "cluster-1", "--member", "globex"), "banned with no end")
	wantText(t, s.run(exitOK, "reset", "gpus", "cluster-1"), "Reset.")
	service.want("cluster-1", acme, true, 0)

	service.charge("acme", jobs, 1)
	wantText(t, s.run(exitUsage, "reset", "jobs", "acme", "--member", "x"), "is not one")
}

func TestAPoolInTheRules(t *testing.T) {
	s, service := newSupport(t, `limits:
  gpus: {algorithm: fair_share, rate: 10/d, burst: 100}
  api:  {algorithm: sliding_log, rate: 10/h}
routes:
  - match: /
    use: [{limit: gpus, key: identity}, {limit: api, key: "header:X-Api-Key"}]
`)
	for _, name := range []string{"acme", strings.Repeat("long", 40)} {
		member := gpus.For(name, 1)
		service.charge("global", member, 7)
		wantText(t, s.run(exitOK, "top", "gpus"), "raw:global 7 of 100")
		wantText(t, s.run(exitOK, "show", name), "no usage or block")
		s.run(exitOK, "block", "gpus", name, "1h")
		service.want("global", member, false, 7)
		wantText(t, s.run(exitOK, "show", name), "As a member of limit gpus, the key is blocked for")
		wantText(t, s.run(exitOK, "show", "identity:"+name), "7 of 100", "blocked for")
		wantText(t, s.run(exitOK, "reset", "gpus", name), "Reset.", "the pool keeps the units")
		service.want("global", member, true, 7)
		s.run(exitOK, "reset", "gpus", "raw:global")
		service.want("global", member, true, 0)
	}
	wantText(t, s.run(exitUsage, "override", "set", "gpus", "acme", "5"), "its pool is raw:global")
	wantText(t, s.run(exitOK, "override", "set", "gpus", "raw:global", "20"), "burst 200")
}
