package redislimit_test

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redislimit/redislimit"
	"github.com/redislimit/redislimit/internal/testkit/redistest"
)

// manualsACL returns the rules that the manual gives for every topology, and its extra ones for a Cluster.
func manualsACL(t *testing.T) (rules, clusterRules []string) {
	t.Helper()
	page, err := os.ReadFile("docs/failures.md")
	noError(t, err)
	found := regexp.MustCompile("(?s)asks for: `(.*?)`.*```text\n(.*?)```").FindStringSubmatch(string(page))
	if found == nil {
		t.Fatal("docs/failures.md gives no ACL rules")
	}
	return strings.Fields(found[2]), strings.Fields(found[1])
}

func TestTheManualsACLIsEnoughForACluster(t *testing.T) {
	cluster := redistest.StartCluster(t, 3, 0)
	rules, clusterRules := manualsACL(t)
	for _, server := range cluster.Servers {
		command := []any{"ACL", "SETUSER", "limiter", "on", ">password"}
		for _, rule := range append(rules, clusterRules...) {
			command = append(command, rule)
		}
		noError(t, server.Client(t).Do(t.Context(), command...).Err())
	}
	client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: cluster.Addrs(), Username: "limiter", Password: "password"})
	defer client.Close()
	limiter, limit := onClient(t, client, redislimit.WithTimeout(10*time.Second)), redislimit.SlidingLog("a", 1, time.Hour)

	cluster.BeginMigration(t, "0") // its new keys are reached by ASK
	for key := range 20 {
		for _, want := range []bool{true, false} {
			d, err := limiter.Allow(t.Context(), fmt.Sprint(key), limit)
			noError(t, err)
			wantEqual(t, "Allowed", d.Allowed, want)
		}
	}
}
