package main

import (
	"strings"
	"testing"

	"github.com/redislimit/redislimit/internal/testkit/redistest"
)

func TestEveryAlgorithmAdmitsItsLimit(t *testing.T) {
	for name, url := range map[string]func(*testing.T) string{
		"embedded":  func(*testing.T) string { return "" },
		"REDIS_URL": func(t *testing.T) string { return "redis://" + redistest.Start(t).Addr },
	} {
		t.Run(name, func(t *testing.T) {
			var out strings.Builder
			if err := run(t.Context(), &out, url(t)); err != nil {
				t.Fatal(err)
			}
			if got := strings.Count(out.String(), "  50\n"); got != 5 {
				t.Errorf("%d of 5 totals are 50:\n%s", got, &out)
			}
		})
	}
}

func TestABadURLKeepsItsPasswordSecret(t *testing.T) {
	err := run(t.Context(), new(strings.Builder), "redis://user:hunter2@127.0.0.1:port")
	if err == nil || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("got error %v", err)
	}
}
