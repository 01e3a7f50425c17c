package redistest

import (
	"context"
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

// The account that [AddManualsUser] makes.
const (
	ManualsUser     = "limiter"
	ManualsPassword = "password"
)

var aclInManual = regexp.MustCompile("(?s)`(\\+cluster.*?)`.*```text\n(.*?)```")

// ManualsACL returns the ACL rules that docs/failures.md gives for every
// topology, and its extra ones for a Cluster.
func ManualsACL(t TB) (rules, clusterRules []string) {
	t.Helper()
	dir, err := os.Getwd()
	must(t, "finding the manual", err)
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		page, _ := os.ReadFile(filepath.Join(dir, "docs", "failures.md")) // it may be further up
		if found := aclInManual.FindStringSubmatch(string(page)); found != nil {
			return strings.Fields(found[2]), strings.Fields(found[1])
		}
	}
	t.Fatalf("redistest: found no docs/failures.md with ACL rules")
	return nil, nil
}

// AddManualsUser gives each server a [ManualsUser], who may do only what
// [ManualsACL] allows on that kind of server.
func AddManualsUser(t TB, servers ...*Server) {
	t.Helper()
	rules, clusterRules := ManualsACL(t)
	for _, s := range servers {
		granted := append([]string{"on", ">" + ManualsPassword}, rules...)
		if s.reports("cluster_enabled:1", "INFO", "cluster") == nil {
			granted = append(granted, clusterRules...)
		}
		must(t, "adding a user", s.admin.ACLSetUser(context.Background(), ManualsUser, granted...).Err())
	}
}
